"""Reading Megvii's `.pth` checkpoints, as tensors and numbers only."""

import hashlib
import pickle
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oxherd.errors import OxherdError
from oxherd.model.coco_classes import COCO_CATEGORY_IDS, COCO_CLASSES
from oxherd.model.download import SHA256
from oxherd.model.folder import Model, ModelInfo, checked_model
from oxherd_models.sizes import SIZES
from oxherd_runtime.description import INFO_KEY

# Megvii's trainer stores `best_ap` as a NumPy scalar, whose constructor moved between NumPy 1 and 2.
_make_scalar = np.float64().__reduce__()[0]
NUMPY_SCALARS: list[Any] = [
    _make_scalar,
    (_make_scalar, "numpy.core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float64DType,
    np.dtypes.Float32DType,
    np.dtypes.Int64DType,
]


def read_megvii_checkpoint(path: Path) -> Model:
    content = _read_content(path)
    tensors = _tensors_in(content.get("model", content))
    class_count = len(tensors.get("head.cls_preds.0.bias", ()))
    stem_channels = len(tensors.get("backbone.backbone.stem.conv.conv.weight", ()))
    size = next((name for name, size in SIZES.items() if size.channels(64) == stem_channels), None)
    if size is None or class_count == 0:
        raise OxherdError(f"{path} does not hold YOLOX weights under Megvii's names, in one of the six sizes.")

    if INFO_KEY in content:  # written by `oxherd export`
        return checked_model(ModelInfo.parse(content[INFO_KEY], path), tensors, path)
    is_coco = class_count == len(COCO_CLASSES)
    info = ModelInfo(
        size=size,
        classes=COCO_CLASSES if is_coco else numbered_classes(class_count),
        category_ids=COCO_CATEGORY_IDS if is_coco else tuple(range(class_count)),
        image_size=SIZES[size].image_size,
    )
    return replace(checked_model(info, tensors, path), has_class_names=_is_released(path))


def _is_released(path: Path) -> bool:
    """Whether it is one of Megvii's own files, whose classes are certainly COCO's."""
    return hashlib.sha256(path.read_bytes()).hexdigest() in SHA256.values()


def numbered_classes(count: int) -> tuple[str, ...]:
    return tuple(f"class {index}" for index in range(count))


def _read_content(path: Path) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals(NUMPY_SCALARS):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a file that is not a checkpoint fails in whichever way its bytes lead the unpickler
        refused = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
        if refused:
            raise OxherdError(
                f"{path} holds a Python object ({refused[1]}), and loading that could run any code. "
                "If it is a YOLOX checkpoint that you trust, save its state dict alone and pass that."
            ) from error
        raise OxherdError(f"{path} is not a PyTorch checkpoint, or is incomplete. Copy it again.") from error
    return content if isinstance(content, dict) else {}


def _tensors_in(tensors: Any) -> dict[str, torch.Tensor]:
    if not isinstance(tensors, dict):
        return {}
    return {str(key).removeprefix("module."): value for key, value in tensors.items() if torch.is_tensor(value)}

"""An exported ONNX file as a model."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from oxherd.errors import OxherdError
from oxherd.model.folder import INFO_KEY, ModelInfo, parse_info

IMAGE_INDICES = "image_indices"  # the output that only a file with NMS has


@dataclass(frozen=True)
class OnnxModel:
    info: ModelInfo
    content: bytes
    has_nms: bool = False  # then the info's score_threshold and nms_iou are built in


def require_onnx(*packages: str) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise OxherdError(f"ONNX is not set up: install Oxherd's [onnx] extra, or pip install {' '.join(missing)}")


def open_session(content: bytes) -> Any:
    require_onnx("onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()  # so that OMP_NUM_THREADS governs both backends
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def read_onnx(path: Path) -> OnnxModel:
    try:
        session = open_session(content := path.read_bytes())
    except OxherdError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise OxherdError(f"{path} is not an ONNX file, or is incomplete. Copy it again.") from error
    metadata = session.get_modelmeta().custom_metadata_map
    if INFO_KEY not in metadata:
        raise OxherdError(f"{path} was not written by `oxherd export`, so its classes and outputs are unknown.")
    has_nms = IMAGE_INDICES in [output.name for output in session.get_outputs()]
    return OnnxModel(parse_info(metadata[INFO_KEY], path), content, has_nms)

"""MODEL, in any of its forms."""

from pathlib import Path
from typing import Any

from oxherd.config.command_options import LoadOptions, ModelOptions
from oxherd.config.keys import build, flatten
from oxherd.errors import OxherdError
from oxherd.model.detector import Detector
from oxherd.model.devices import pick_device
from oxherd.model.exporting import to_onnx
from oxherd.model.folder import Model, ModelInfo
from oxherd.model.onnx_model import OnnxModel
from oxherd.model.reading import adjusted, read_export, read_weights
from oxherd.storage.folders import Storage


def load(model: str | Path, **settings: Any) -> Detector:
    """Load a model folder, a Megvii `.pth`, an exported `.onnx`, or a `models:/` or `runs:/` URI.

    The settings are `storage`, `device`, `backend`, `image_size`, `nms_iou`, `nms_across_classes`, `pixel_range` and
    `class_names`, as in `oxherd predict`.
    """
    options = build(LoadOptions, flatten(settings))
    return Detector(runnable_model(model, options), pick_device(options.device))


def runnable_model(reference: str | Path, options: LoadOptions) -> Model | OnnxModel:
    """In the form that its backend takes."""
    needs_onnx = is_export(reference) or options.backend not in ("auto", "torch")
    if options.device == "cuda" and needs_onnx:
        raise OxherdError("An ONNX model runs on the CPU only. For --device cuda, use the model's weights with torch.")
    if is_export(reference):
        return read_export(reference, options).on(options.backend)
    model = adjusted_model(reference, options)
    return to_onnx(model).on(options.backend) if needs_onnx else model


def is_export(reference: str | Path) -> bool:
    return str(reference).lower().endswith(".onnx") and not Path(reference).is_dir()


def adjusted_model(reference: str | Path, options: ModelOptions) -> Model:
    return adjusted(read_model(reference, options.storage), str(reference), options)


def pinned(reference: str, storage: str | Path | None) -> str:
    """An alias gives way to its version, as it may move."""
    if not reference.startswith("models:/"):
        return reference
    from oxherd.tracking.logged_model import pin
    from oxherd.tracking.store import open_store

    return pin(open_store(Storage.at(storage)), reference)


def read_pinned_info(reference: str, storage: Storage) -> ModelInfo:
    if pinned(reference, storage.root) != reference:
        raise OxherdError(f"{reference} is an alias, and may have moved to another version.")
    return read_model(reference, storage.root).info


def read_model(reference: str | Path, storage: str | Path | None) -> Model:
    if str(reference).startswith(("models:/", "runs:/")):
        from oxherd.tracking.logged_model import download_model
        from oxherd.tracking.store import open_store

        return download_model(open_store(Storage.at(storage)), str(reference))
    return read_weights(reference)

"""MODEL, in any of its forms."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from oxherd.config.keys import build, flatten
from oxherd.config.storage import Storage
from oxherd.config.verbs import LoadOptions, ModelOptions
from oxherd.errors import OxherdError
from oxherd.inference.detector import Detector
from oxherd.inference.devices import pick_device
from oxherd.inference.export import to_onnx
from oxherd.inference.megvii import read_megvii_checkpoint
from oxherd.inference.model import INFO_FILE, WEIGHTS_FILE, Model, read_model_folder
from oxherd.inference.onnx_model import OnnxModel, read_onnx


def load(model: str | Path, **settings: Any) -> Detector:
    """Load a model folder, a Megvii `.pth`, an exported `.onnx`, or a `models:/` or `runs:/` URI.

    The settings are `storage`, `device`, `backend`, `image_size` and `nms_iou`, as in `oxherd predict`.
    """
    options = build(LoadOptions, flatten(settings))
    return Detector(runnable_model(model, options), pick_device(options.device))


def runnable_model(reference: str | Path, options: LoadOptions) -> Model | OnnxModel:
    """In the form that its backend takes."""
    path = Path(reference).expanduser()
    is_onnx = path.suffix.lower() == ".onnx" and path.is_file()
    if options.device == "cuda" and (is_onnx or options.backend == "onnxruntime"):
        raise OxherdError(
            "ONNX Runtime is used on the CPU only. For --device cuda, use the model's weights with torch."
        )
    if not is_onnx:
        model = adjusted_model(reference, options)
        return to_onnx(model) if options.backend == "onnxruntime" else model

    exported, changes = read_onnx(path), _changes(options)
    built_in = ["image_size", *["nms_iou"] * exported.has_nms]
    for key in built_in:
        if changes.get(key, value := getattr(exported.info, key)) != value:
            raise OxherdError(f"{path} has {key} {value} built in. Leave that setting out, or export again with it.")
    if options.backend == "torch":
        raise OxherdError(f"{path} runs on ONNX Runtime, not on torch. Leave --backend out.")
    return replace(exported, info=exported.info.model_copy(update=changes))


def adjusted_model(reference: str | Path, options: ModelOptions) -> Model:
    model = read_model(reference, options.storage)
    return replace(model, info=model.info.model_copy(update=_changes(options)))


def read_model(reference: str | Path, storage: str | Path | None) -> Model:
    if str(reference).startswith(("models:/", "runs:/")):
        from oxherd.tracking.registry import download_model
        from oxherd.tracking.store import open_store

        return download_model(open_store(Storage.at(storage)), str(reference))
    path = Path(reference).expanduser()
    if not path.exists():
        raise OxherdError(f"No model at {path}. Give a model folder, a Megvii .pth, or a models:/ or runs:/ URI.")
    if path.suffix.lower() in (".onnx", ".pt2") and path.is_file():
        raise OxherdError(f"{path} is an export, and this needs the weights. Give the model that it was made from.")
    if path.name in (INFO_FILE, WEIGHTS_FILE):
        return read_model_folder(path.parent)
    return read_model_folder(path) if path.is_dir() else read_megvii_checkpoint(path)


def _changes(options: ModelOptions) -> dict[str, Any]:
    return options.model_dump(include={"image_size", "nms_iou"}, exclude_none=True)

"""MODEL, in any of its forms."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from oxherd.config.command_options import LoadOptions, ModelOptions
from oxherd.config.keys import build, flatten
from oxherd.errors import OxherdError
from oxherd.model.class_naming import say_if_names_are_assumed
from oxherd.model.detector import Detector
from oxherd.model.devices import pick_device
from oxherd.model.exporting import to_onnx
from oxherd.model.folder import INFO_FILE, WEIGHTS_FILE, Model, ModelInfo, read_model_folder
from oxherd.model.megvii import read_megvii_checkpoint
from oxherd.model.onnx_model import OnnxModel, read_onnx
from oxherd.storage import locations
from oxherd.storage.folders import Storage
from oxherd.text import counted


def load(model: str | Path, **settings: Any) -> Detector:
    """Load a model folder, a Megvii `.pth`, an exported `.onnx`, or a `models:/` or `runs:/` URI.

    The settings are `storage`, `device`, `backend`, `image_size`, `nms_iou`, `pixel_range` and `class_names`, as in
    `oxherd predict`.
    """
    options = build(LoadOptions, flatten(settings))
    return Detector(runnable_model(model, options), pick_device(options.device))


def runnable_model(reference: str | Path, options: LoadOptions) -> Model | OnnxModel:
    """In the form that its backend takes."""
    is_onnx = str(reference).lower().endswith(".onnx") and not Path(reference).is_dir()
    if options.device == "cuda" and (is_onnx or options.backend == "onnxruntime"):
        raise OxherdError(
            "ONNX Runtime is used on the CPU only. For --device cuda, use the model's weights with torch."
        )
    if not is_onnx:
        model = adjusted_model(reference, options)
        return to_onnx(model) if options.backend == "onnxruntime" else model

    with _local_file(reference) as path:
        exported = read_onnx(path)
    changes = _changes(exported.info, options)
    built_in = ["image_size", "nms_iou"] if exported.has_nms else ["image_size"]
    for key in built_in:
        if changes.get(key, value := getattr(exported.info, key)) != value:
            raise OxherdError(
                f"{reference} has {key} {value} built in. Leave that setting out, or export again with it."
            )
    if options.backend == "torch":
        raise OxherdError(f"{reference} runs on ONNX Runtime, not on torch. Leave --backend out.")
    return replace(exported, info=exported.info.model_copy(update=changes))


def adjusted_model(reference: str | Path, options: ModelOptions) -> Model:
    model = read_model(reference, options.storage)
    if not options.class_names:
        say_if_names_are_assumed(model, str(reference))
    return replace(model, info=model.info.model_copy(update=_changes(model.info, options)))


def pinned(reference: str, storage: str | Path | None) -> str:
    """An alias gives way to its version, as it may move."""
    if not reference.startswith("models:/"):
        return reference
    from oxherd.tracking.logged_model import pin
    from oxherd.tracking.store import open_store

    return pin(open_store(Storage.at(storage)), reference)


def read_model(reference: str | Path, storage: str | Path | None) -> Model:
    if str(reference).startswith(("models:/", "runs:/")):
        from oxherd.tracking.logged_model import download_model
        from oxherd.tracking.store import open_store

        return download_model(open_store(Storage.at(storage)), str(reference))
    location = _existing(reference)
    folder, _, name = location.rpartition("/")
    if name in (INFO_FILE, WEIGHTS_FILE):
        return read_model_folder(folder)
    if locations.filesystem(location).isdir(location):
        return read_model_folder(location)
    if name.lower().endswith((".onnx", ".pt2")):
        raise OxherdError(f"{location} is an export, and this needs the weights. Give the model that it was made from.")
    with _local_file(location) as path:
        return read_megvii_checkpoint(path)


def _existing(reference: str | Path) -> str:
    if not locations.exists(location := locations.absolute(reference)):
        raise OxherdError(f"No model at {location}. Give a model folder, a Megvii .pth, or a URI like models:/NAME.")
    return location


@contextmanager
def _local_file(reference: str | Path) -> Iterator[Path]:
    if not locations.is_remote(location := _existing(reference)):
        yield Path(location)
        return
    with TemporaryDirectory() as folder:
        locations.write(copy := Path(folder, locations.name_of(location)), locations.read(location), durable=False)
        yield copy


def _changes(info: ModelInfo, options: ModelOptions) -> dict[str, Any]:
    changes = options.model_dump(include={"image_size", "nms_iou"}, exclude_none=True)
    if options.pixel_range:
        changes["preprocessing"] = info.preprocessing.model_copy(update={"deep_range": options.pixel_range})
    if names := options.class_names:
        if len(set(names)) != len(names) or len(names) != len(info.classes):
            raise OxherdError(
                f"The model has {counted(len(info.classes), 'class')}, so give that many different --class-names."
            )
        changes["classes"] = names
    return changes

"""A model from a folder or a file, local or on S3, with the changes that a command asks for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from oxherd.config.command_options import ModelOptions
from oxherd.errors import OxherdError
from oxherd.model.class_naming import say_if_names_are_assumed
from oxherd.model.folder import INFO_FILE, WEIGHTS_FILE, Model, ModelInfo, read_model_folder
from oxherd.model.megvii import read_megvii_checkpoint
from oxherd.model.onnx_model import OnnxModel
from oxherd.storage import locations
from oxherd.text import counted


def read_weights(reference: str | Path) -> Model:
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


def read_export(reference: str | Path, options: ModelOptions) -> OnnxModel:
    exported = OnnxModel.parse(locations.read(_existing(reference)), str(reference))
    return exported.changed(_changes(exported.info, options))


def adjusted(model: Model, reference: str, options: ModelOptions) -> Model:
    if not options.class_names:
        say_if_names_are_assumed(model, reference)
    return model.changed(_changes(model.info, options))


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
    nms = options.model_dump(include={"nms_iou", "nms_across_classes"})
    changes = info.changes(options.image_size, options.pixel_range, **nms)
    if names := options.class_names:
        if len(set(names)) != len(names) or len(names) != len(info.classes):
            raise OxherdError(
                f"The model has {counted(len(info.classes), 'class')}, so give that many different --class-names."
            )
        changes["classes"] = names
    return changes

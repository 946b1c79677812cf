"""A model is one folder: `model.safetensors`, and `model.json` with everything else that using it takes."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field, field_serializer, model_validator
from safetensors import SafetensorError
from torch import Tensor

from oxherd.config.class_options import ClassChoice
from oxherd.errors import OxherdError
from oxherd.model.trained_on import TrainedOn
from oxherd.storage import locations
from oxherd.storage.locations import Location
from oxherd.storage.versioned import parse_versioned
from oxherd_models.deploy import Deployed
from oxherd_models.sizes import SizeName
from oxherd_models.uninitialised import Uninitialised
from oxherd_models.yolox import YOLOX
from oxherd_runtime.description import COPY_AGAIN, FORMAT_VERSION, FORMAT_WITHOUT_TILES, Description

INFO_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"


class ModelInfo(BaseModel, Description):  # type: ignore[misc]
    """What running a model needs, and where it came from."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    size: SizeName
    category_ids: tuple[int, ...]  # each class's id in the dataset that it was trained on
    step: int = 0
    metrics: dict[str, float] = Field(default_factory=dict)  # on the validation split, at that step
    lineage: dict[str, str] = Field(default_factory=dict)
    training_boxes: tuple[int, ...] | None = None  # for each class. Like the next, format 1 and Megvii's files lack it
    trained_on: TrainedOn | None = None
    class_choice: ClassChoice | None = None  # its run's --classes and --rename

    @classmethod
    def parse(cls, text: str | bytes, source: object) -> Self:
        return parse_versioned(cls, text, source, COPY_AGAIN).changed({"format_version": FORMAT_VERSION})

    def changed(self, changes: dict[str, Any]) -> Self:
        return self.model_copy(update=changes)

    @property
    def learnt_classes(self) -> list[str]:
        """A class that had no box to learn from is one in name only."""
        boxes = self.training_boxes or [1] * len(self.classes)
        return [name for name, count in zip(self.classes, boxes, strict=True) if count]

    @field_serializer("format_version")
    def _oldest_that_holds_it(self, version: int) -> int:
        return version if self.tiles else min(version, FORMAT_WITHOUT_TILES)

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        self.__post_init__()
        if len(self.category_ids) != len(self.classes):
            raise ValueError(f"{len(self.category_ids)} category_ids for {len(self.classes)} classes")
        if self.training_boxes and len(self.training_boxes) != len(self.classes):
            raise ValueError(f"{len(self.training_boxes)} training_boxes for {len(self.classes)} classes")
        return self


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    tensors: dict[str, Tensor]
    has_class_names: bool = True  # False if its file has none, and those in `info` are assumed

    def sha256(self) -> str:
        return hashlib.sha256(to_safetensors(self.tensors)).hexdigest()

    def changed(self, changes: dict[str, Any]) -> "Model":
        return replace(self, info=self.info.changed(changes))

    def network(self, device: torch.device | str = "cpu") -> YOLOX:
        with Uninitialised():
            network = YOLOX(self.info.size, len(self.info.classes))
        types = {key: tensor.dtype for key, tensor in network.state_dict().items()}
        copies = {key: tensor.to(device, types[key], copy=True).contiguous() for key, tensor in self.tensors.items()}
        network.load_state_dict(copies, assign=True)
        return network

    def deployed(self, device: torch.device | str = "cpu") -> Deployed:
        return Deployed(self.network(device), *self.info.shape)


def to_safetensors(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return safetensors.torch.save({key: tensor.cpu().contiguous() for key, tensor in tensors.items()}, metadata)


def save_model(model: Model, folder: Location) -> None:
    locations.write(f"{folder}/{WEIGHTS_FILE}", to_safetensors(model.tensors))
    locations.write(f"{folder}/{INFO_FILE}", model.info.model_dump_json(indent=2).encode())


def read_model_folder(folder: Location) -> Model:
    info = read_model_info(folder)
    try:
        tensors = safetensors.torch.load(_read_part(folder, WEIGHTS_FILE))
    except SafetensorError as error:
        raise OxherdError(f"{folder}/{WEIGHTS_FILE} is damaged ({error}). Copy it again.") from error
    return checked_model(info, tensors, folder)


def checked_model(info: ModelInfo, tensors: dict[str, Tensor], source: Location) -> Model:
    with Uninitialised():
        expected = YOLOX(info.size, len(info.classes)).state_dict()
    for key in sorted(expected.keys() | tensors.keys()):
        if key not in expected or key not in tensors or tensors[key].shape != expected[key].shape:
            raise OxherdError(
                f"{source} should hold YOLOX-{info.size} with {len(info.classes)} classes, but its weights are of "
                f"another network: it differs at {key}."
            )
    return Model(info, tensors)


def read_model_info(folder: Location) -> ModelInfo:
    return ModelInfo.parse(_read_part(folder, INFO_FILE), folder)


def _read_part(folder: Location, name: str) -> bytes:
    if not locations.exists(f"{folder}/{name}"):
        raise OxherdError(
            f"{folder} is not a model folder: it has no {name}. "
            "A run keeps its model in best/, and a sweep in trials/NAME/best/."
        )
    return locations.read(f"{folder}/{name}")

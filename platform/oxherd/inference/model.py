"""A model is one folder: `model.safetensors`, and `model.json` with everything else that using it takes."""

import json
from dataclasses import dataclass
from typing import Literal

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict
from safetensors import SafetensorError
from torch import Tensor

from oxherd import locations
from oxherd.errors import OxherdError
from oxherd.locations import Location
from oxherd_models.deploy import Deployed
from oxherd_models.sizes import SizeName
from oxherd_models.yolox import YOLOX

FORMAT_VERSION = 1
INFO_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
INFO_KEY = "oxherd"  # where an exported file keeps what model.json holds
DEFAULT_THRESHOLD = 0.3


class Preprocessing(BaseModel):
    """There is one preprocessing. It is spelt out for those who run the weights without this package."""

    channels: Literal["BGR"] = "BGR"
    pixel_range: tuple[Literal[0], Literal[255]] = (0, 255)
    resize: Literal["bilinear to fit, top left"] = "bilinear to fit, top left"
    pad_value: Literal[114] = 114


class ModelInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    size: SizeName
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]  # each class's id in the dataset that it was trained on
    image_size: int
    preprocessing: Preprocessing = Preprocessing()
    score_threshold: float = DEFAULT_THRESHOLD  # for prediction; after training, the one with the best F1
    nms_iou: float = 0.65
    step: int = 0
    metrics: dict[str, float] = {}  # on the validation split, at that step
    lineage: dict[str, str] = {}


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    tensors: dict[str, Tensor]

    def network(self) -> YOLOX:
        with torch.device("meta"):  # skips the random initialisation, which takes seconds for the large sizes
            network = YOLOX(self.info.size, len(self.info.classes))
        network.to_empty(device="cpu").load_state_dict(self.tensors)
        return network

    def deployed(self) -> Deployed:
        return Deployed(self.network(), self.info.image_size)


def to_safetensors(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return safetensors.torch.save({key: tensor.cpu().contiguous() for key, tensor in tensors.items()}, metadata)


def save_model(model: Model, folder: Location) -> None:
    locations.write(f"{folder}/{WEIGHTS_FILE}", to_safetensors(model.tensors))
    locations.write(f"{folder}/{INFO_FILE}", model.info.model_dump_json(indent=2).encode())


def read_model_folder(folder: Location) -> Model:
    try:
        return Model(read_model_info(folder), safetensors.torch.load(_read_part(folder, WEIGHTS_FILE)))
    except SafetensorError as error:
        raise _damaged(folder, error) from error


def read_model_info(folder: Location) -> ModelInfo:
    return parse_info(_read_part(folder, INFO_FILE), folder)


def _read_part(folder: Location, name: str) -> bytes:
    if not locations.exists(f"{folder}/{name}"):
        raise OxherdError(f"{folder} is not a model folder: it has no {name}. A run keeps its model in best/.")
    return locations.read(f"{folder}/{name}")


def parse_info(text: str | bytes, source: Location) -> ModelInfo:
    try:
        fields = json.loads(text)
        if fields["format_version"] > FORMAT_VERSION:
            raise OxherdError(f"{source} was saved by a newer Oxherd, in format {fields['format_version']}. Upgrade.")
        return ModelInfo.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(source, error) from error


def _damaged(source: Location, error: Exception) -> OxherdError:
    return OxherdError(f"The model in {source} is damaged: {str(error).splitlines()[0]}. Copy it again.")

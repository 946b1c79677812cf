"""From the user's settings to a job: open the weights and the data, then settle the config that depends on them."""

import secrets
from datetime import datetime

from oxherd.api.load import read_model
from oxherd.api.prepare import open_data, require_source
from oxherd.config.keys import Settings
from oxherd.config.resolve import resolve
from oxherd.config.schema import Config
from oxherd.config.storage import Storage
from oxherd.data.dataset import Dataset
from oxherd.data.demo import write_demo_dataset
from oxherd.errors import OxherdError
from oxherd.inference.download import fetch_coco_weights
from oxherd.inference.megvii import read_megvii_checkpoint
from oxherd.inference.model import Model
from oxherd.training.job import Job


def open_job(chosen: Settings) -> Job:
    """The quick checks come first, so that a typo is not found after a long download or preparation."""
    config = resolve(chosen)
    if config.data:
        require_source(config.data)
    pretrained = open_weights(chosen)

    storage = Storage.at(config.storage).create()
    dataset = open_data(config.data or str(write_demo_dataset(storage.demo_source)), storage, config.dataset)
    dataset.require_trainable()
    name = config.name or f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    return Job(settle(chosen | {"name": name}, dataset, pretrained), dataset, pretrained, storage.run(name))


def open_weights(chosen: Settings) -> Model | None:
    config = resolve(chosen)
    pretrained = _read_pretrained(config)
    if pretrained and "model" in chosen and config.model != pretrained.info.size:
        raise OxherdError(
            f"model is {config.model}, but {config.weights} is YOLOX-{pretrained.info.size}. Leave --model out."
        )
    return pretrained


def settle(chosen: Settings, dataset: Dataset, pretrained: Model | None) -> Config:
    from_weights = {"model": pretrained.info.size, "image_size": pretrained.info.image_size} if pretrained else {}
    return resolve(from_weights | chosen, len(dataset.split("train")))


def _read_pretrained(config: Config) -> Model | None:
    if config.weights == "none":
        return None
    if config.weights == "coco":
        return read_megvii_checkpoint(fetch_coco_weights(config.model, config.weights_mirror))
    return read_model(config.weights, config.storage)

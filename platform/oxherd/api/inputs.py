"""From the user's settings to a job: open the weights and the data, then settle the config that depends on them."""

import secrets
from contextlib import nullcontext
from datetime import datetime

from oxherd.api.load import read_model
from oxherd.api.prepare import open_data, require_source
from oxherd.cluster.connect import connect, will_embed
from oxherd.cluster.placement import gpu_bytes, hardware, most_workers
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
from oxherd.training.batch_size import fitting_batch
from oxherd.training.job import Job
from oxherd.training.run_record import read_record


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


def with_batch(chosen: Settings, job: Job, share_of_a_gpu: float = 1) -> Settings:
    """Settles `--batch-size auto`. A run or sweep that is continued keeps its batch, whatever hardware it finds."""
    if record := read_record(job.folder):
        return chosen | {"batch_size": record.settings["batch_size"]}
    with nullcontext() if will_embed() else connect():
        available = hardware()
        config = job.config.model_copy(update={"workers": most_workers(job.config, available)})
        memory = int(share_of_a_gpu * (gpu_bytes(config, available) or 0))
    batch = fitting_batch(config, len(job.dataset.classes), len(job.dataset.split("train")), memory)
    return chosen | {"batch_size": batch}


def _read_pretrained(config: Config) -> Model | None:
    if config.weights == "none":
        return None
    if config.weights == "coco":
        return read_megvii_checkpoint(fetch_coco_weights(config.model, config.weights_mirror))
    return read_model(config.weights, config.storage)

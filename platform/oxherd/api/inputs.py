"""From the user's settings to a job: open the weights and the data, then settle the config that depends on them."""

import secrets
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime

from oxherd.api.earlier_data import data_as_trained_on
from oxherd.api.load import with_classes_of
from oxherd.api.prepare import open_data, require_source
from oxherd.api.unseen import trained_on, without_seen
from oxherd.api.weights import open_parent
from oxherd.cluster.connect import connect, will_embed
from oxherd.cluster.placement import gpu_bytes, hardware, most_workers
from oxherd.config.keys import Settings
from oxherd.config.resolve import resolve
from oxherd.config.schema import Config
from oxherd.data.dataset import Dataset
from oxherd.data.demo import write_demo_dataset
from oxherd.errors import OxherdError
from oxherd.model.folder import Model
from oxherd.model.trained_on import TrainedOn
from oxherd.storage.folders import Storage
from oxherd.training.batch_size import auto_batch
from oxherd.training.capacity import require_enough_cells
from oxherd.training.job import Job
from oxherd.training.parent import Parent
from oxherd.training.run_record import RunRecord, read_record

TOO_FEW_TO_VALIDATE = "Add new images to the validation split, or start from weights that have not seen these."


def open_job(chosen: Settings, is_sweep: bool = False) -> Job:
    """The quick checks come first, so that a typo is not found after a long download or preparation."""
    config = resolve(chosen)
    if config.data:
        require_source(config.data)
    storage = Storage.at(config.storage)
    name = config.name or f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    folder = storage.sweep(name) if is_sweep else storage.run(name)
    record = read_record(folder) if config.name else None
    parent, pretrained = open_weights(chosen, record, folder)

    storage.create()
    data = config.data or str(write_demo_dataset(storage.demo_source))
    if record:
        dataset = data_as_trained_on(data, storage, config.dataset, record.fingerprint, record.settings.get("data"))
    else:
        dataset = open_data(data, storage, config.dataset)
    dataset.require_trainable()
    if parent and pretrained:
        parent, pretrained = meet_dataset(parent, pretrained, dataset, storage)
    if parent and record and record.parent and record.parent.sha256 == parent.sha256:
        parent = record.parent
    config = settle(chosen | {"name": name}, dataset, parent, record)
    job = Job(config, dataset, pretrained, folder, parent=parent, trained_on=record_of_training(dataset, parent))
    if parent and not is_sweep and not (record and record.is_from_first_release):
        unseen = without_seen(dataset, "val", parent.trained_on, parent.reference, TOO_FEW_TO_VALIDATE)
        job = replace(job, dataset=unseen)
    return job


def open_weights(
    chosen: Settings, record: RunRecord | None = None, folder: str = ""
) -> tuple[Parent | None, Model | None]:
    config = resolve(chosen)
    parent, pretrained = open_parent(config, record, folder)
    if parent and "model" in chosen and config.model != parent.size:
        raise OxherdError(f"model is {config.model}, but {config.weights} is YOLOX-{parent.size}. Leave --model out.")
    return parent, pretrained


def meet_dataset(parent: Parent, pretrained: Model, dataset: Dataset, storage: Storage) -> tuple[Parent, Model]:
    """Finds which images the parent saw, and names its classes if it has no names."""
    seen = trained_on(pretrained.info, parent.reference, storage, dataset)
    return parent.model_copy(update={"trained_on": seen}), with_classes_of(pretrained, parent.reference, dataset)


def record_of_training(dataset: Dataset, parent: Parent | None) -> TrainedOn:
    own = TrainedOn.of(dataset.identities("train"))
    return TrainedOn.union([own, parent.trained_on]) if parent else own


def settle(chosen: Settings, dataset: Dataset, parent: Parent | None, record: RunRecord | None = None) -> Config:
    from_weights = {"model": parent.size, "image_size": parent.image_size} if parent else {}
    if record and record.is_from_first_release:  # which flipped whatever the classes, and allowed any number of boxes
        as_begun = {"augment.flip_prob": record.settings["augment.flip_prob"]}
        return resolve(from_weights | as_begun | chosen, len(dataset.split("train")))
    names = dataset.classes if dataset.manifest.has_class_names else ()
    config = resolve(from_weights | chosen, len(dataset.split("train")), names)
    require_enough_cells(dataset, config.image_size)
    return config


def with_batch(chosen: Settings, job: Job, share_of_a_gpu: float = 1) -> Settings:
    """Settles `--batch-size auto`. A run or sweep that is continued keeps its batch, whatever hardware it finds."""
    if record := read_record(job.folder):
        passes = {"optim.accumulate": record.settings.get("optim.accumulate", 1)}
        return passes | chosen | {"batch_size": record.settings["batch_size"]}
    with nullcontext() if will_embed() else connect():
        available = hardware()
        memory = int(share_of_a_gpu * (gpu_bytes(job.config, available) or 0))
    classes, images = len(job.dataset.classes), len(job.dataset.split("train"))
    return chosen | auto_batch(job.config, classes, images, memory, most_workers(job.config, available))

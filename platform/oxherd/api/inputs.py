"""From the user's settings to a job: open the weights and the data, then resolve the config, which depends on them."""

import secrets
from datetime import datetime

from oxherd import machine
from oxherd.api.budgets import for_latency, for_minutes
from oxherd.api.load import read_pinned_info
from oxherd.api.prepare import open_data, require_source
from oxherd.api.weights import open_parent
from oxherd.cluster import has_own_cluster
from oxherd.config.keys import Settings
from oxherd.config.resolve import checked
from oxherd.config.schema import Config
from oxherd.data.dataset import Dataset
from oxherd.data.demo import write_demo_dataset
from oxherd.model.class_naming import say_if_assumed_names_match, with_classes_of
from oxherd.model.trained_on import TrainedOn
from oxherd.storage.folders import Storage
from oxherd.training.earlier_data import data_as_trained_on
from oxherd.training.job import Job
from oxherd.training.job_inputs import JobInputs
from oxherd.training.placement import Hardware
from oxherd.training.run_record import RunRecord, read_record
from oxherd.training.seen_images import trained_on
from oxherd_models.sizes import SIZES


def open_job(chosen: Settings) -> Job:
    asked = checked(chosen)
    name = asked.name or f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    folder = Storage.at(asked.storage).run(name)
    continued, dataset = folder if asked.name else None, None
    if asked.latency_ms and asked.weights in ("coco", "none") and "model" not in chosen:
        chosen, dataset = _with_a_model_for_its_latency(chosen, continued)
    inputs = open_inputs(chosen, continued, dataset)
    inputs = inputs.scored_on_unseen([inputs.parent] if inputs.parent else [], ["val"])
    if "image_size" not in chosen:
        kept = {"image_size": inputs.record.settings["image_size"]} if inputs.record else None
        chosen = chosen | (kept or for_latency(inputs, chosen))
    chosen = inputs.with_batch(chosen, gpus_for)
    return inputs.job(chosen | for_minutes(inputs, chosen) | {"name": name}, folder)


def _with_a_model_for_its_latency(chosen: Settings, folder: str | None) -> tuple[Settings, Dataset]:
    """The model decides which weights are fetched, so it is chosen before they are opened."""
    inputs = open_inputs(without_weights := chosen | {"weights": "none"}, folder)
    return chosen | for_latency(inputs, without_weights, list(SIZES)), inputs.dataset


def open_inputs(chosen: Settings, folder: str | None, dataset: Dataset | None = None) -> JobInputs:
    """The quick checks come first, so that a typo is not found after a long download or preparation."""
    asked = checked(chosen)
    if asked.data:
        require_source(asked.data)
    record = read_record(folder) if folder else None
    parent, pretrained = open_parent(asked, record, folder or "")
    storage = Storage.at(asked.storage).create()
    dataset = dataset or _open_dataset(asked, storage, record)
    if parent and pretrained:
        if record and record.parent and record.parent.sha256 == parent.sha256:
            parent = record.parent
        else:
            seen = trained_on(pretrained.info, parent.reference, storage, dataset, read_pinned_info)
            parent = parent.model_copy(update={"trained_on": seen})
        if asked.weights != "coco":
            say_if_assumed_names_match(pretrained, parent.reference, dataset.classes)
        pretrained = with_classes_of(pretrained, parent.reference, dataset.classes)
    own = TrainedOn.of(dataset.identities("train"))
    seen = TrainedOn.union([own, parent.trained_on]) if parent else own
    return JobInputs(dataset, parent, pretrained, seen, record, storage)


def _open_dataset(asked: Config, storage: Storage, record: RunRecord | None) -> Dataset:
    data = asked.data or str(write_demo_dataset(storage.demo_source))
    dataset = record and data_as_trained_on(
        data, storage, asked.dataset, record.fingerprint, record.settings.get("data"), open_data
    )
    if not dataset or not record or dataset.fingerprint != record.fingerprint:
        dataset = open_data(data, storage, asked.dataset, to_train_on=True)
    dataset.require_trainable()
    return dataset


def gpus_for(config: Config) -> tuple[int, int]:
    """How many GPUs the run could take, and the memory of one. On a cluster, asking may start a node."""
    if not has_own_cluster():
        hardware = Hardware.of_this_machine()
        return (hardware.gpus, machine.smallest_gpu_bytes()) if hardware.uses_gpus(config) else (0, 0)
    from oxherd.cluster.connect import connect
    from oxherd.cluster.readiness import gpu_bytes_on_a_node, hardware_for

    with connect() as cluster:
        hardware = hardware_for(cluster, config)
        return (hardware.gpus, gpu_bytes_on_a_node()) if hardware.uses_gpus(config) else (0, 0)

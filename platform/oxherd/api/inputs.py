"""From the user's settings to a job: open the weights and the data, then resolve the config, which depends on them."""

import secrets
from dataclasses import dataclass, replace
from datetime import datetime

from oxherd import machine
from oxherd.api.prepare import open_data, require_source
from oxherd.api.weights import open_parent
from oxherd.cluster import has_own_cluster
from oxherd.config.keys import Settings
from oxherd.config.resolve import checked, resolve, wants_auto_batch
from oxherd.config.schema import Config
from oxherd.data.dataset import Dataset
from oxherd.data.demo import write_demo_dataset
from oxherd.model.class_naming import with_classes_of
from oxherd.model.folder import Model
from oxherd.model.trained_on import TrainedOn
from oxherd.storage.folders import Storage
from oxherd.training.batch_size import auto_batch
from oxherd.training.capacity import require_enough_cells
from oxherd.training.earlier_data import data_as_trained_on
from oxherd.training.job import Job
from oxherd.training.parent import Parent
from oxherd.training.placement import Hardware
from oxherd.training.run_record import RunRecord, read_record
from oxherd.training.unseen import trained_on, unseen_by


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    parent: Parent | None
    pretrained: Model | None
    trained_on: TrainedOn
    record: RunRecord | None  # of the run or sweep that is being continued

    def config(self, chosen: Settings) -> Config:
        images = len(self.dataset.split("train"))
        implied: Settings = {"model": self.parent.size, "image_size": self.parent.image_size} if self.parent else {}
        if self.record and self.record.is_from_first_release:  # which flipped any class, and took any number of boxes
            return resolve(implied | {"augment.flip_prob": self.record.settings["augment.flip_prob"]} | chosen, images)
        config = resolve(
            implied | chosen, images, self.dataset.classes if self.dataset.manifest.has_class_names else ()
        )
        require_enough_cells(self.dataset, config.image_size)
        return config

    def job(self, chosen: Settings, folder: str) -> Job:
        config = self.config(chosen)
        return Job(config, self.dataset, self.pretrained, folder, parent=self.parent, trained_on=self.trained_on)

    def with_batch(self, chosen: Settings, share_of_a_gpu: float = 1, workers: int | None = None) -> Settings:
        """Decides `--batch-size auto`. A run or sweep that is continued keeps its batch, whatever hardware it finds."""
        if not wants_auto_batch(chosen):
            return chosen
        if self.record:
            passes = {"optim.accumulate": self.record.settings.get("optim.accumulate", 1)}
            return passes | chosen | {"batch_size": self.record.settings["batch_size"]}
        config = self.config(({"workers": workers} if workers else {}) | chosen)  # with the least batch that divides
        gpus, gpu_bytes = _gpus_for(config)
        classes, images = len(self.dataset.classes), len(self.dataset.split("train"))
        return chosen | auto_batch(config, classes, images, int(share_of_a_gpu * gpu_bytes), max(gpus, 1))

    def scored_on_unseen(self, parents: list[Parent], splits: list[str]) -> "Inputs":
        if self.record and self.record.is_from_first_release:  # whose earlier scores are of the whole split
            return self
        return replace(self, dataset=unseen_by(parents, self.dataset, splits))


def open_job(chosen: Settings) -> Job:
    asked = checked(chosen)
    name = asked.name or f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    folder = Storage.at(asked.storage).run(name)
    inputs = open_inputs(chosen, folder if asked.name else None)
    inputs = inputs.scored_on_unseen([inputs.parent] if inputs.parent else [], ["val"])
    return inputs.job(inputs.with_batch(chosen) | {"name": name}, folder)


def open_inputs(chosen: Settings, folder: str | None, dataset: Dataset | None = None) -> Inputs:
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
            seen = trained_on(pretrained.info, parent.reference, storage, dataset)
            parent = parent.model_copy(update={"trained_on": seen})
        pretrained = with_classes_of(pretrained, parent.reference, dataset.classes)
    own = TrainedOn.of(dataset.identities("train"))
    return Inputs(dataset, parent, pretrained, TrainedOn.union([own, parent.trained_on]) if parent else own, record)


def _open_dataset(asked: Config, storage: Storage, record: RunRecord | None) -> Dataset:
    data = asked.data or str(write_demo_dataset(storage.demo_source))
    if record:
        dataset = data_as_trained_on(
            data, storage, asked.dataset, record.fingerprint, record.settings.get("data"), open_data
        )
    else:
        dataset = open_data(data, storage, asked.dataset)
    dataset.require_trainable()
    return dataset


def _gpus_for(config: Config) -> tuple[int, int]:
    """How many GPUs the run could take, and the memory of one. On a cluster, asking may start a node."""
    if not has_own_cluster():
        hardware = Hardware.of_this_machine()
        return (hardware.gpus, machine.smallest_gpu_bytes()) if hardware.uses_gpus(config) else (0, 0)
    from oxherd.cluster.connect import connect
    from oxherd.cluster.readiness import gpu_bytes_on_a_node, hardware_for

    with connect() as cluster:
        hardware = hardware_for(cluster, config)
        return (hardware.gpus, gpu_bytes_on_a_node()) if hardware.uses_gpus(config) else (0, 0)

"""The data and the weights that a job starts from, and the config that follows from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from oxherd.config.keys import Settings
from oxherd.config.resolve import checked, resolve, wants_auto_batch
from oxherd.config.schema import Config
from oxherd.data.dataset import Dataset
from oxherd.model.folder import Model
from oxherd.model.trained_on import TrainedOn
from oxherd.training.batch_size import auto_batch
from oxherd.training.capacity import require_enough_cells
from oxherd.training.input_size import InputSize, input_size_for
from oxherd.training.job import Job
from oxherd.training.parent import Parent
from oxherd.training.run_record import RunRecord
from oxherd.training.unseen import unseen_by

GpusFor = Callable[[Config], tuple[int, int]]
"""How many GPUs a run could take, and the memory of one, in bytes."""


@dataclass(frozen=True)
class JobInputs:
    dataset: Dataset
    parent: Parent | None
    pretrained: Model | None
    trained_on: TrainedOn
    record: RunRecord | None  # of the run or sweep that is being continued

    def config(self, chosen: Settings) -> Config:
        images = len(self.dataset.split("train"))
        implied: Settings = {"model": self.parent.size, "image_size": self.parent.image_size} if self.parent else {}
        if fitted := self._fitted_input(chosen):
            implied["image_size"] = fitted.side
        if self.record and self.record.is_from_first_release:  # which flipped any class, and took any number of boxes
            return resolve(implied | {"augment.flip_prob": self.record.settings["augment.flip_prob"]} | chosen, images)
        config = resolve(
            implied | chosen, images, self.dataset.classes if self.dataset.manifest.has_class_names else ()
        )
        require_enough_cells(self.dataset, config.image_size)
        return config

    def job(self, chosen: Settings, folder: str) -> Job:
        config = self.config(chosen)
        if config.augment.custom:
            config.augment.custom.require_sendable()
        fitted = self._fitted_input(chosen)
        return Job(
            config,
            self.dataset,
            self.pretrained,
            folder,
            parent=self.parent,
            trained_on=self.trained_on,
            why_this_input=fitted.reason if fitted and fitted.side == config.image_size else None,
        )

    def with_batch(
        self, chosen: Settings, gpus_for: GpusFor, share_of_a_gpu: float = 1, workers: int | None = None
    ) -> Settings:
        """Decides `--batch-size auto`. A run or sweep that is continued keeps its batch, whatever hardware it finds."""
        if not wants_auto_batch(chosen):
            return chosen
        if self.record:
            passes = {"optim.accumulate": self.record.settings.get("optim.accumulate", 1)}
            return passes | chosen | {"batch_size": self.record.settings["batch_size"]}
        config = self.config(({"workers": workers} if workers else {}) | chosen)  # with the least batch that divides
        gpus, gpu_bytes = gpus_for(config)
        classes, images = len(self.dataset.classes), len(self.dataset.split("train"))
        return chosen | auto_batch(config, classes, images, int(share_of_a_gpu * gpu_bytes), max(gpus, 1))

    def scored_on_unseen(self, parents: list[Parent], splits: list[str]) -> "JobInputs":
        if self.record and self.record.is_from_first_release:  # whose earlier scores are of the whole split
            return self
        return replace(self, dataset=unseen_by(parents, self.dataset, splits))

    def _fitted_input(self, chosen: Settings) -> InputSize | None:
        """None where the size is the user's, the paper's, release 0.1.0's, or that of a model trained here."""
        is_from_first_release = self.record and self.record.is_from_first_release
        if "image_size" in chosen or (self.parent and self.parent.run_id) or is_from_first_release:
            return None
        asked = checked(chosen)
        usual = self.parent.image_size if self.parent else asked.image_size
        return None if asked.recipe == "paper" else input_size_for(self.dataset, usual)

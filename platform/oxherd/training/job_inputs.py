"""The data and the weights that a job starts from, and the config that follows from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from oxherd.config.keys import Settings
from oxherd.config.resolve import checked, resolve, wants_auto_batch
from oxherd.config.schema import Config
from oxherd.data.dataset import Dataset
from oxherd.errors import OxherdError
from oxherd.model.folder import Model
from oxherd.model.trained_on import TrainedOn
from oxherd.storage.folders import Storage
from oxherd.training.batch_size import auto_batch
from oxherd.training.capacity import require_enough_cells
from oxherd.training.input_size import InputSize, input_size_for, tile_for, why_tiles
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
    storage: Storage

    def config(self, chosen: Settings) -> Config:
        implied: Settings = {"model": self.parent.size, "image_size": self.parent.image_size} if self.parent else {}
        implied["tile"] = self._tile(chosen)
        if fitted := self._fitted_input(chosen):
            implied["image_size"] = fitted.side
        images = self._epoch_samples(checked(implied | chosen))
        names = self.dataset.classes if self.dataset.manifest.has_class_names else ()
        config = resolve(implied | chosen, images, names, self.record.earlier_defaults if self.record else None)
        if not (self.record and self.record.is_from_first_release):  # which took any number of boxes
            require_enough_cells(self.dataset, config.image_size, config.tile)
        return config

    def job(self, chosen: Settings, folder: str) -> Job:
        config = self.config(chosen)
        if config.augment.custom:
            config.augment.custom.require_sendable()
        fitted = self._fitted_input(chosen)
        has_default_tiles = config.tile and "tile" not in chosen and not self.record
        return Job(
            config,
            self.dataset,
            self.pretrained,
            folder,
            parent=self.parent,
            trained_on=self.trained_on,
            why_this_input=fitted.reason if fitted and fitted.side == config.image_size else None,
            why_tiles=why_tiles(self.dataset, config.image_size, config.tile) if has_default_tiles else None,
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
        classes, images = len(self.dataset.classes), self._epoch_samples(config)
        return chosen | auto_batch(config, classes, images, int(share_of_a_gpu * gpu_bytes), max(gpus, 1))

    def scored_on_unseen(self, parents: list[Parent], splits: list[str]) -> "JobInputs":
        if self.record and self.record.is_from_first_release:  # whose earlier scores are of the whole split
            return self
        if not self.record or self.record.left_out is None or self.record.fingerprint != self.dataset.fingerprint:
            return replace(self, dataset=unseen_by(parents, self.dataset, splits, self.storage))
        dataset = self.dataset  # what the weights have seen is partly told from other runs, which may be gone by now
        for split, rows in self.record.left_out.items():
            dataset = dataset.without(split, np.isin(np.arange(dataset.manifest.splits[split].images), rows))
        return replace(self, dataset=dataset)

    def _fitted_input(self, chosen: Settings) -> InputSize | None:
        """None where the size is the user's, the paper's, release 0.1.0's, or that of a model trained here."""
        is_from_first_release = self.record and self.record.is_from_first_release
        if "image_size" in chosen or (self.parent and self.parent.run_id) or is_from_first_release:
            return None
        asked = checked(chosen)
        usual = self.parent.image_size if self.parent else asked.image_size
        return None if asked.recipe == "paper" else input_size_for(self.dataset, usual, self._tile(chosen))

    def _tile(self, chosen: Settings) -> int:
        """A run that is continued keeps its own. A size that is the user's or the paper's is for whole images."""
        asked = checked(chosen)
        if asked.tile and not self.dataset.manifest.splits["train"].images_by_side:
            raise OxherdError(
                "--tile needs the images' sizes, which release 0.1.0 did not note. Prepare the data again."
            )
        if "tile" in chosen:
            return asked.tile
        if self.record:
            return int(self.record.settings.get("tile", 0))
        own = self.parent if self.parent and (self.parent.run_id or self.parent.tile) else None
        if "image_size" in chosen or asked.recipe == "paper":
            return tile_for(self.dataset, asked.image_size, own.tile) if own and own.tile else 0
        return tile_for(self.dataset, own.image_size, own.tile) if own else tile_for(self.dataset)

    def _epoch_samples(self, config: Config) -> int:
        return Job(config, self.dataset, None, folder="").epoch_samples

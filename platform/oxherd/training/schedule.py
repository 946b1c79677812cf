"""Everything that changes over a run, as a function of the step. Steps count from 0; `done` counts finished ones."""

import math
import sys
from dataclasses import dataclass

import numpy as np

from oxherd.config.schema import Config
from oxherd.data.sampling.loader import BatchRequest

STEPS_AT_ONE_SIZE = 10
RANDOM_STREAM = 0x512E  # keeps these draws apart from the samples'


@dataclass(frozen=True)
class Schedule:
    config: Config
    images: int  # in the training split
    passes: int = 1  # that each worker splits its share of a batch into
    planned_steps: int | None = None  # by the clock. The epochs are then stretched to this many steps

    @property
    def steps(self) -> int:
        return self.planned_steps or self._steps_in(self.config.epochs)

    @property
    def epochs(self) -> int:
        """The last may be cut short."""
        return (
            math.ceil(self.steps * self.config.batch_size / self.images) if self.planned_steps else self.config.epochs
        )

    @property
    def first_plain_step(self) -> int:
        augmented_epochs = max(self.config.epochs - self.config.augment.plain_epochs, 0)
        if self.planned_steps:
            return math.ceil(self.planned_steps * augmented_epochs / self.config.epochs)
        return self._steps_in(augmented_epochs)

    def longest_that_is_plain_at(self, step: int) -> int:
        """A run that has reached its plain phase must not leave it again."""
        augmented_share = 1 - self.config.augment.plain_epochs / self.config.epochs
        return math.floor(step / augmented_share) if augmented_share > 0 else sys.maxsize

    def epochs_after(self, done: int) -> int:
        """A step may straddle two epochs, so no image is dropped and every batch is full."""
        return self.epochs if done >= self.steps else min(done * self.config.batch_size // self.images, self.epochs)

    def ends_epoch(self, done: int, every: int = 1) -> bool:
        return done == self.steps or self.epochs_after(done) // every > self.epochs_after(done - 1) // every

    def lr_scale(self, step: int) -> float:
        """The rate as a share of the peak."""
        optim = self.config.optim
        warmed = min((step + 1) / max(optim.warmup_steps, 1), 1)
        if optim.schedule == "cosine":
            decayed = _progress(step, optim.warmup_steps, self.first_plain_step)
            remaining, warmed = (1 + math.cos(math.pi * decayed)) / 2, warmed**2
        else:
            remaining = 1 - _progress(step, self.steps // 2, self.steps)
        return warmed * (optim.final_lr_scale + (1 - optim.final_lr_scale) * remaining)

    def input_size(self, step: int) -> int:
        augment = self.config.augment
        rng = np.random.default_rng([RANDOM_STREAM, self.config.seed, step // STEPS_AT_ONE_SIZE])
        smallest = max(self.config.image_size // 32 - augment.multiscale_down, 2)
        return 32 * int(rng.integers(smallest, self.config.image_size // 32 + augment.multiscale_up + 1))

    def is_plain(self, step: int) -> bool:
        return step >= self.first_plain_step

    def requests(self, step: int, rank: int, workers: int) -> list[BatchRequest]:
        """One worker's share of the step's batch, as one request for each accumulated pass."""
        passes = self.passes
        size = self.config.batch_size // (workers * passes)
        first = step * self.config.batch_size + rank * passes * size
        side, plain = self.input_size(step), self.is_plain(step)
        return [BatchRequest(range(first + n * size, first + (n + 1) * size), side, plain) for n in range(passes)]

    def largest_request(self, workers: int) -> BatchRequest:
        side = self.config.image_size + 32 * self.config.augment.multiscale_up
        return self.requests(0, 0, workers)[0]._replace(side=side)

    def _steps_in(self, epochs: float) -> int:
        return math.ceil(epochs * self.images / self.config.batch_size)


def _progress(step: int, start: int, end: int) -> float:
    return min(max((step - start) / max(end - start, 1), 0), 1)

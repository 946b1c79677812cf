"""What the loop reports. Every worker sees the same events at the same steps; only the timings in them differ."""

from dataclasses import dataclass

from oxherd.inference.metrics import Scores


@dataclass(frozen=True)
class Started:
    step: int  # above 0 when the run is resumed
    total_steps: int


@dataclass(frozen=True)
class Stepped:
    step: int  # steps done
    epoch: int  # the one under way, from 1
    ends_epoch: bool  # then an evaluation may follow, and a checkpoint will
    metrics: dict[str, float]  # since the last step that had any; empty on most, as reading them waits for the device


@dataclass(frozen=True)
class Evaluated:
    step: int
    epoch: int
    scores: Scores
    is_best: bool


@dataclass(frozen=True)
class Saved:
    step: int


@dataclass(frozen=True)
class Finished:
    step: int
    train_seconds: float
    stopped_early: bool


Event = Started | Stepped | Evaluated | Saved | Finished

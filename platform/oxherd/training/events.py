"""What the loop reports. `Saved` and `Notice` come from the leader; all workers see the rest at the same steps."""

from dataclasses import dataclass, field

from oxherd.evaluation.metrics import Scores


@dataclass(frozen=True)
class Stepped:
    step: int  # steps done
    epoch: int  # the one under way, from 1
    metrics: dict[str, float]  # since the last step that had any; empty on most, as reading them waits for the device


@dataclass(frozen=True)
class Evaluated:
    step: int
    epoch: int
    scores: Scores
    is_best: bool


Measured = Stepped | Evaluated


@dataclass(frozen=True)
class Started:
    step: int  # above 0 when the run is resumed
    total_steps: int
    history: tuple[Measured, ...] = field(default=(), compare=False, repr=False)  # all metrics up to that step


@dataclass(frozen=True)
class Replanned:
    """A run by the clock has a new length."""

    total_steps: int
    epochs: int


@dataclass(frozen=True)
class Saved:
    """The checkpoint of this step is safely stored. Training has usually moved on by then."""

    step: int


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Finished:
    step: int
    train_seconds: float
    stopped_early: bool


Event = Started | Stepped | Evaluated | Replanned | Saved | Notice | Finished

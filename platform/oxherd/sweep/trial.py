"""A trial, as the study knows it."""

from dataclasses import dataclass, field
from typing import Literal

from oxherd.config.keys import Settings
from oxherd.config.space import Point

State = Literal["unfinished", "finished", "pruned", "failed"]
Origin = Literal["baseline", "informed", "random", "combined", "further", "nearby", "TPE"]

BASELINE = 0


@dataclass(frozen=True)
class Trial:
    number: int
    state: State
    params: Settings  # the searched settings, as `train` takes them
    metrics: dict[str, float]  # of its best evaluation
    curve: dict[int, float]  # epoch -> the best fitness up to then
    steps: int
    error: str | None
    run_id: str | None = None  # in MLflow, which the study knows nothing of
    code_versions: list[str] = field(default_factory=list)  # of the code that ran it, the oldest first
    point: Point = field(default_factory=dict)  # as `params`, but with a preset's name in place of its settings
    origin: Origin | None = None  # how its values were chosen; None if that was not recorded
    size: str | None = None  # of its model and input; with the latency, only for finished trials under a limit
    latency_ms: float | None = None

    @property
    def fitness(self) -> float:
        return max(self.curve.values(), default=0.0)

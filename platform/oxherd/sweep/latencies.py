"""The latency of each finished trial, for a sweep that has a limit."""

from dataclasses import replace

from oxherd.sweep.context import Sweep
from oxherd.sweep.trial import Trial
from oxherd.training.budgets import Latency

KEY = "latencies"  # in the study


def size_name(model: str, side: int) -> str:
    return f"{model} {side} px"


def with_latencies(sweep: Sweep, trials: list[Trial], latency: Latency) -> list[Trial]:
    """Weights do not change a network's speed, so each size is timed once, and keeps its figure."""
    known: dict[str, float] = sweep.study.recall(KEY) or {}

    def timed(trial: Trial) -> Trial:
        config = sweep.job(trial.number).config
        if (size := size_name(config.model, config.image_size)) not in known:
            known[size] = latency(config.model, config.image_size)
        return replace(trial, size=size, latency_ms=known[size])

    trials = [timed(trial) if trial.state == "finished" else trial for trial in trials]
    sweep.study.remember(KEY, known)
    sweep.study.save()
    return trials

"""The best of many noisy trials looks better than it is. Rerunning on fresh seeds measures what is really there."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

from oxherd.code_version import code_version
from oxherd.evaluation.gains import Gain, paired_gain
from oxherd.evaluation.metrics import Scores
from oxherd.sweep.code_history import UNKNOWN_CODE, code_history
from oxherd.sweep.context import Sweep, run_name
from oxherd.sweep.trial import BASELINE
from oxherd.sweep.trial_run import RunQueue, SweepRun, Turn
from oxherd.training.ending import Ending

SPLITS = ("val", "test")

Fitness = dict[str, float]  # by split; empty if the run diverged


class Confirmation(RunQueue):
    def __init__(self, sweep: Sweep, interrupted: threading.Event, on_end: Callable[[str, Fitness], None]) -> None:
        turns = (Turn(number, partial(Rerun, self, number, seed)) for seed, number in missing_reruns(sweep))
        super().__init__(sweep, interrupted, turns)
        self.on_end = on_end


class Rerun(SweepRun):
    def __init__(self, confirmation: Confirmation, number: int, seed: int) -> None:
        super().__init__(confirmation, number, seed, _rerun_name(confirmation.sweep, number, seed, code_version()))
        self._on_end, dataset = confirmation.on_end, self.job.dataset
        if test := dataset.manifest.splits.get("test"):
            self.scores_test_split = test.boxes > test.ignored_boxes and len(dataset.split("test")) > 0

    def enter_in_study(self, ending: Ending) -> None:
        scored = zip(SPLITS, (ending.best, ending.test), strict=True) if ending.state == "finished" else ()
        fitness = {split: Scores(metrics, {}).fitness for split, metrics in scored if metrics is not None}
        self.sweep.study.remember(self.name, fitness)
        self._on_end(self.name, fitness)


def missing_reruns(sweep: Sweep) -> list[tuple[int, int]]:
    """Seed and trial number."""
    return _missing_under(sweep, _confirming_code(sweep))


def confirmed_gains(sweep: Sweep) -> list[Gain]:
    """Each leader against the baseline, on each split that was scored."""
    leaders, seeds, code = sweep.leaders(sweep.options.leaders), _seeds(sweep), _confirming_code(sweep)

    def scores(number: int, split: str) -> list[float | None]:
        return [(_fitness(sweep, number, seed, code) or {}).get(split) for seed in seeds]

    gains = [
        paired_gain(trial.number, split, scores(trial.number, split), scores(BASELINE, split), len(leaders))
        for trial, split in product(leaders, SPLITS)
    ]
    return [replace(gain, code_version=code) for gain in gains if gain]


def _confirming_code(sweep: Sweep) -> str:
    """All reruns must come from one code, or a gain could be the code's. Other code's stand only if none is missing."""
    known = [code for versions in code_history(sweep).values() for code in versions if code != UNKNOWN_CODE]
    candidates = dict.fromkeys([code_version(), *reversed(known)])
    return next((code for code in candidates if not _missing_under(sweep, code)), code_version())


def _missing_under(sweep: Sweep, code: str) -> list[tuple[int, int]]:
    leaders = [trial.number for trial in sweep.leaders(sweep.options.leaders)]
    reruns = product(_seeds(sweep), [BASELINE, *leaders] if leaders else [])
    return [(seed, number) for seed, number in reruns if _fitness(sweep, number, seed, code) is None]


def _fitness(sweep: Sweep, number: int, seed: int, code: str) -> Fitness | None:
    fitness: Fitness | None = sweep.study.recall(_rerun_name(sweep, number, seed, code))
    return fitness


def _rerun_name(sweep: Sweep, number: int, seed: int, code: str) -> str:
    """The plain name belongs to the code that took it first, so no rerun continues or replaces another code's."""
    name = run_name(number, seed)
    return name if code_history(sweep).get(name, [code]) == [code] else f"{name}-{code.replace('+', '-')}"


def _seeds(sweep: Sweep) -> range:
    first = sweep.make_job({}).config.seed + 1
    return range(first, first + sweep.options.confirm)

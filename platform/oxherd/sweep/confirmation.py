"""The best of many noisy trials looks better than it is. Rerunning on fresh seeds measures what is really there."""

import threading
from collections.abc import Callable
from itertools import product

from oxherd.cluster.study import BASELINE
from oxherd.cluster.trial import Report
from oxherd.sweep.child_run import ChildRun
from oxherd.sweep.context import Sweep, best_scores, needed_run_failed, run_name
from oxherd.sweep.gains import Gain, paired_gain

SPLITS = ("val", "test")

Outcome = dict[str, float]  # fitness by split; empty if the run diverged


class Confirmation:
    def __init__(self, sweep: Sweep, interrupted: threading.Event, on_end: Callable[[str, Outcome], None]) -> None:
        self.sweep, self.interrupted, self.on_end = sweep, interrupted, on_end
        self.waiting = missing_reruns(sweep)

    def has_work(self) -> bool:
        return bool(self.waiting) and not self.interrupted.is_set()

    def pauses(self, work: "Rerun") -> bool:
        return self.interrupted.is_set()

    def next_work(self) -> "Rerun":
        return Rerun(self, *self.waiting.pop(0))


class Rerun:
    def __init__(self, plan: Confirmation, seed: int, number: int) -> None:
        self._plan, self._key = plan, (seed, number)
        self._run = ChildRun(plan.sweep, number, seed)
        self.job = self._run.job
        test = self.job.dataset.manifest.splits.get("test")
        self.score_test_split = test is not None and test.boxes > test.ignored_boxes

    def goes_on(self, report: Report) -> bool:
        self._run.record(report.events)
        sweep, stopping = self._plan.sweep, self._plan.interrupted.is_set()
        restarts = sweep.restarts(self.job, report)
        if not report.ended and not stopping:
            return True
        if not report.ended or (report.error and not report.diverged):
            self._run.pause()
            if restarts:
                self._plan.waiting.insert(0, self._key)
            elif report.error and not stopping:
                raise needed_run_failed(self.job, report.error)
            return False

        outcome: Outcome = {}
        if report.error:
            self._run.end("failed", report.error, {})
        else:
            best, test = best_scores(self.job), report.test_scores
            self._run.end("finished", None, best.metrics, test.metrics if test else None)
            outcome = {"val": best.fitness} | ({"test": test.fitness} if test else {})
        sweep.study.remember(self._run.name, outcome)
        sweep.study.save()
        sweep.tidy()
        self._plan.on_end(self._run.name, outcome)
        return False


def missing_reruns(sweep: Sweep) -> list[tuple[int, int]]:
    """Seed and trial number."""
    leaders = [trial.number for trial in sweep.leaders(sweep.options.leaders)]
    reruns = product(_seeds(sweep), [BASELINE, *leaders] if leaders else [])
    return [(seed, number) for seed, number in reruns if sweep.study.recall(run_name(number, seed)) is None]


def confirmed_gains(sweep: Sweep) -> list[Gain]:
    """Each leader against the baseline, on each split that was scored."""
    leaders, seeds = sweep.leaders(sweep.options.leaders), _seeds(sweep)

    def scores(number: int, split: str) -> list[float | None]:
        return [(sweep.study.recall(run_name(number, seed)) or {}).get(split) for seed in seeds]

    gains = [
        paired_gain(trial.number, split, scores(trial.number, split), scores(BASELINE, split), len(leaders))
        for trial, split in product(leaders, SPLITS)
    ]
    return [gain for gain in gains if gain]


def _seeds(sweep: Sweep) -> range:
    first = sweep.make_job({}).config.seed + 1
    return range(first, first + sweep.options.confirm)

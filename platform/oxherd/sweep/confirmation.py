"""The best of many noisy trials looks better than it is. Rerunning on fresh seeds measures what is really there."""

import threading
from collections.abc import Callable
from dataclasses import replace
from itertools import product

from oxherd.cluster.trial_actor import Report
from oxherd.sweep.child_run import ChildRun
from oxherd.sweep.code_history import UNKNOWN_CODE, code_history, record_start
from oxherd.sweep.context import Sweep, best_scores, needed_run_failed, run_name
from oxherd.sweep.gains import Gain, paired_gain
from oxherd.sweep.study import BASELINE
from oxherd.tracking.code_version import code_version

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
        self._run = ChildRun(plan.sweep, number, seed, _rerun_name(plan.sweep, number, seed, code_version()))
        self.job = self._run.job
        record_start(plan.sweep, self._run.name, self.job)
        test = self.job.dataset.manifest.splits.get("test")
        has_boxes = test is not None and test.boxes > test.ignored_boxes
        self.score_test_split = has_boxes and len(self.job.dataset.split("test")) > 0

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
    return _missing_under(sweep, _confirming_code(sweep))


def confirmed_gains(sweep: Sweep) -> list[Gain]:
    """Each leader against the baseline, on each split that was scored."""
    leaders, seeds, code = sweep.leaders(sweep.options.leaders), _seeds(sweep), _confirming_code(sweep)

    def scores(number: int, split: str) -> list[float | None]:
        return [(_outcome(sweep, number, seed, code) or {}).get(split) for seed in seeds]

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
    return [(seed, number) for seed, number in reruns if _outcome(sweep, number, seed, code) is None]


def _outcome(sweep: Sweep, number: int, seed: int, code: str) -> Outcome | None:
    outcome: Outcome | None = sweep.study.recall(_rerun_name(sweep, number, seed, code))
    return outcome


def _rerun_name(sweep: Sweep, number: int, seed: int, code: str) -> str:
    """The plain name belongs to the code that took it first, so no rerun continues or replaces another code's."""
    name = run_name(number, seed)
    return name if code_history(sweep).get(name, [code]) == [code] else f"{name}-{code.replace('+', '-')}"


def _seeds(sweep: Sweep) -> range:
    first = sweep.make_job({}).config.seed + 1
    return range(first, first + sweep.options.confirm)

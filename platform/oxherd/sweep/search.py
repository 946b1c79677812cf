"""The search: unfinished trials first, then new ones, until the trials or the time run out."""

import math
import threading
import time
from collections.abc import Callable

from oxherd.cluster.trial_actor import Report
from oxherd.sweep.child_run import ChildRun
from oxherd.sweep.code_history import record_start
from oxherd.sweep.context import Sweep, best_scores, needed_run_failed
from oxherd.sweep.study import BASELINE, State, Trial
from oxherd.training.events import Evaluated

LAST_SHARE_PRUNED = 2 / 3  # later, stopping saves little and forgoes the gain from the decaying rate


class Search:
    def __init__(self, sweep: Sweep, interrupted: threading.Event, on_change: Callable[[list[Trial]], None]) -> None:
        self.sweep, self.on_change, self.interrupted = sweep, on_change, interrupted
        self._deadline = time.monotonic() + 60 * (sweep.options.minutes or math.inf)
        self.waiting = unfinished_trials(sweep)
        self._unstarted = sweep.options.trials - len(sweep.study.trials())

    def must_pause(self, number: int | None) -> bool:
        """The baseline ignores the clock: without it there would be no model, and nothing to compare with."""
        return self.interrupted.is_set() or (time.monotonic() > self._deadline and number != BASELINE)

    def has_work(self) -> bool:
        if self.waiting:
            return not self.must_pause(self.waiting[0])
        return self._unstarted > 0 and not self.must_pause(None)

    def pauses(self, work: "TrialRun") -> bool:
        return self.must_pause(work.number)

    def next_work(self) -> "TrialRun":
        if self.waiting:
            return TrialRun(self, self.waiting.pop(0))
        self._unstarted -= 1
        return TrialRun(self, self.sweep.study.add_trial())


class TrialRun:
    score_test_split = False  # choosing by it would spend it

    def __init__(self, search: Search, number: int) -> None:
        self._search, self.number, self._study = search, number, search.sweep.study
        self._run = ChildRun(search.sweep, number)
        self.job = self._run.job
        record_start(search.sweep, self._run.name, self.job)  # saves its values too, before a checkpoint needs them
        search.on_change(self._study.trials())

    def goes_on(self, report: Report) -> bool:
        self._run.record(report.events)
        state = self._judge(report)
        if state == "unfinished":
            self._run.pause()
        elif state:
            self._end(state, report.error)
        if state or any(isinstance(event, Evaluated) for event in report.events):
            self._study.save()
        if state:
            self._search.sweep.tidy()
        self._search.on_change(self._study.trials())
        return state is None

    def _judge(self, report: Report) -> State | None:
        """What the trial becomes, or None while it goes on."""
        for event in report.events:
            if isinstance(event, Evaluated):
                if event.is_best:
                    self._study.note(self.number, metrics=event.scores.metrics)
                survives = self._study.survives(self.number, event.epoch, event.scores.fitness)
                if not survives and event.epoch <= LAST_SHARE_PRUNED * self.job.config.epochs:
                    return "pruned"
        if self._search.sweep.restarts(self.job, report):
            self._search.waiting.insert(0, self.number)
            return "unfinished"
        if report.error and not report.diverged:
            if self._search.interrupted.is_set():  # the signal reached the actors too
                return "unfinished"
            if self.number == BASELINE or report.is_the_machines:
                raise needed_run_failed(self.job, report.error)
        if report.ended:
            return "failed" if report.error else "finished"
        return "unfinished" if self._search.must_pause(self.number) else None

    def _end(self, state: State, error: str | None) -> None:
        study, number = self._study, self.number
        if state == "finished":  # from the folder, in case a killed driver missed the last evaluation
            best = best_scores(self.job)
            study.note(number, metrics=best.metrics)
            if best.fitness > study.trials()[number].fitness or not study.trials()[number].curve:
                study.survives(number, self.job.config.epochs, best.fitness)
        study.note(number, steps=self._run.steps, error=error)
        self._run.end(state, error, study.trials()[number].metrics)
        study.end(number, state)


def unfinished_trials(sweep: Sweep) -> list[int]:
    return [trial.number for trial in sweep.study.trials()[: sweep.options.trials] if trial.state == "unfinished"]

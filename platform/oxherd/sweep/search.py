"""The search: unfinished trials first, then new ones, until the trials or the time run out."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial

from oxherd.cluster.trial_actor import Report
from oxherd.evaluation.metrics import Scores
from oxherd.sweep.context import Sweep
from oxherd.sweep.trial import BASELINE, Trial
from oxherd.sweep.trial_run import RunQueue, SweepRun, Turn
from oxherd.training.ending import Ending
from oxherd.training.events import Evaluated, Event

LAST_SHARE_PRUNED = 2 / 3  # later, stopping saves little and forgoes the gain from the decaying rate


class Search(RunQueue):
    def __init__(self, sweep: Sweep, interrupted: threading.Event, on_change: Callable[[list[Trial]], None]) -> None:
        numbers = [*unfinished_trials(sweep), *[None] * (sweep.options.trials - len(sweep.study.trials()))]
        super().__init__(sweep, interrupted, (Turn(number, partial(TrialRun, self, number)) for number in numbers))
        self.on_change = on_change
        self._deadline = time.monotonic() + 60 * (sweep.options.minutes or math.inf)

    def pauses(self, number: int | None) -> bool:
        """The baseline ignores the clock: without it there would be no model, and nothing to compare with."""
        return super().pauses(number) or (time.monotonic() > self._deadline and number != BASELINE)


class TrialRun(SweepRun):
    """It never scores the test split: choosing by that would spend it."""

    def __init__(self, search: Search, number: int | None) -> None:
        """Without a number, it is a new trial."""
        super().__init__(search, search.sweep.study.add_trial() if number is None else number)
        self._search, self._study, self.is_needed = search, search.sweep.study, self.number == BASELINE
        search.on_change(self._study.trials())

    def take(self, report: Report) -> None:
        super().take(report)
        self._search.on_change(self._study.trials())

    def record(self, event: Event) -> None:
        super().record(event)
        if isinstance(event, Evaluated):
            if event.is_best:
                self._study.note(self.number, metrics=event.scores.metrics)
            survives = self._study.survives(self.number, event.epoch, event.scores.fitness)
            self.is_pruned = not survives and event.epoch <= LAST_SHARE_PRUNED * self.job.config.epochs
            self._study.save()

    def enter_in_study(self, ending: Ending) -> None:
        study, trial, fitness = self._study, self._study.trials()[self.number], Scores(ending.best, {}).fitness
        if ending.state == "finished" and (fitness > trial.fitness or not trial.curve):
            study.survives(self.number, self.job.config.epochs, fitness)  # a killed driver missed that evaluation
        study.note(self.number, metrics=ending.best, steps=ending.steps, error=ending.error)
        study.end(self.number, ending.state)


def unfinished_trials(sweep: Sweep) -> list[int]:
    return [trial.number for trial in sweep.study.trials()[: sweep.options.trials] if trial.state == "unfinished"]

"""A trial or a rerun: a `Run` that Tune's reports drive, and that takes its turn among the others."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from oxherd.cluster.nodes import DRAINED
from oxherd.cluster.trial_actor import Report
from oxherd.errors import OxherdError
from oxherd.lifecycle.run import Run
from oxherd.notices import notify
from oxherd.sweep.code_history import code_history, record_start
from oxherd.sweep.context import Sweep, run_name
from oxherd.tracking.tracked_run import TrackedRun, set_state
from oxherd.training.ending import Ending, FinalState, read_ending
from oxherd.training.outcome import End, Outcome


class Turn(NamedTuple):
    number: int | None  # of the trial; None for one that has yet to be drawn
    start: Callable[[], "SweepRun"]


class RunQueue:
    """A plan for Tune. A run is made only when its turn comes, so a trial's values follow from the latest results."""

    def __init__(self, sweep: Sweep, interrupted: threading.Event, turns: Iterable[Turn]) -> None:
        self.sweep, self.waiting, self._interrupted = sweep, list(turns), interrupted

    def pauses(self, number: int | None) -> bool:
        return self._interrupted.is_set()

    def has_work(self) -> bool:
        return not all(self.pauses(turn.number) for turn in self.waiting)

    def next_work(self) -> "SweepRun":
        self.waiting.remove(turn := min(self.waiting, key=lambda turn: self.pauses(turn.number)))
        run = turn.start()
        self.sweep.running[run.name] = run
        return run


class SweepRun(Run, ABC):
    scores_test_split = False
    is_needed = True  # for the comparison, so that its failure stops the sweep
    is_pruned = False

    def __init__(self, queue: RunQueue, number: int, seed: int | None = None, name: str | None = None) -> None:
        """With a seed and a name, it is a rerun of the trial."""
        self.queue, self.sweep, self.number, self.seed = queue, queue.sweep, number, seed
        self.name, job = name or run_name(number), self.sweep.job(number, seed, name)
        open_run = partial(self.sweep.open_child, number, self.name)
        super().__init__(self.sweep.session, job, open_run, job.placement.settings())
        record_start(self.sweep, self.name, self.job)  # saves a trial's values too, before a checkpoint needs them
        self.tracked.set_tags(code_version=" ".join(code_history(self.sweep)[self.name]))

    def must_stop(self) -> bool:
        return self.is_pruned or self.queue.pauses(self.number)

    def take(self, report: Report) -> None:
        for event in report.events:
            if not self.is_pruned:  # DDP workers get a little further before they hear of it
                self.record(event)
        if not (outcome := report.outcome):
            return
        del self.sweep.running[self.name]
        if not self.must_stop() and self.restarts_after(outcome):
            if outcome.end is End.DRAINED:
                notify(f"{self.name}: {DRAINED.format(step=self.steps)}")
            self.queue.waiting.insert(0, Turn(self.number, lambda: self))
        elif self.is_pruned:
            self._end("pruned", Outcome(End.STOPPED))
        elif outcome.end in (End.FINISHED, End.DIVERGED):
            self._end("finished" if outcome.end is End.FINISHED else "failed", outcome)
        elif self.must_stop():  # a signal reaches the actors too, so an error now means nothing
            self.tracked.close("paused")
        elif self.is_needed or outcome.end is End.STORAGE_FAILED:
            self.tracked.close("paused")
            raise OxherdError(f"{self.name} failed, so the sweep has stopped; repeating it continues. {outcome.error}")
        else:
            self._end("failed", outcome)

    @abstractmethod
    def enter_in_study(self, ending: Ending) -> None: ...

    def _end(self, state: FinalState, outcome: Outcome) -> None:
        self.enter_in_study(self.end(state, outcome, number=self.number, seed=self.seed))
        self.sweep.study.save()
        self.sweep.tidy()


def resend_child_runs(sweep: Sweep) -> dict[str, str]:
    """Give MLflow whatever an outage or a killed driver kept from it. Returns the runs' ids, by name."""
    store, outbox = sweep.session.store, sweep.session.outbox
    known, ended = sweep.children(), sweep.ended_runs()
    for name in sorted(ended):
        if name not in known or known[name].state in ("running", "paused"):
            ending = read_ending(f"{sweep.endings}/{name}.json")
            assert ending.number is not None
            job, open_run = sweep.job(ending.number, ending.seed, name), partial(sweep.open_child, ending.number, name)
            tracked = TrackedRun(store, outbox, open_run, job, ending.placement)
            tracked.set_tags(code_version=" ".join(code_history(sweep)[name]))
            tracked.end(ending)
    for name, child in known.items():
        if child.state == "running" and name not in ended:
            outbox.put(set_state, store, child.run_id, "paused")
    return {name: child.run_id for name, child in (known if ended <= known.keys() else sweep.children()).items()}

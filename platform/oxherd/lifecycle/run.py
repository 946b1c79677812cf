"""One run as its driver sees it, from the first event to the stored ending."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from oxherd.config.keys import Settings
from oxherd.lifecycle.session import Session
from oxherd.model.folder import read_model_info
from oxherd.storage import locations
from oxherd.tracking.tracked_run import TrackedRun
from oxherd.training.ending import Ending, FinalState
from oxherd.training.events import Evaluated, Event, Finished, Measured, Saved, Started, Stepped
from oxherd.training.job import Job
from oxherd.training.outcome import End, Outcome


class Run:
    def __init__(self, session: Session, job: Job, open_run: Callable[[], str], placement: Settings) -> None:
        """`open_run` finds or creates the run in MLflow. It is called in the background, and again in an outage."""
        self._session, self._placement = session, placement
        self.tracked = TrackedRun(session.store, session.outbox, open_run, job, placement)
        self.job = replace(job, lineage=self.tracked.lineage())
        self.steps = self.total_steps = self.saved_step = 0
        self._losses = 0  # of a worker, since that step was saved
        self._train_seconds: float | None = None
        self._history: list[Measured] = []

    def record(self, event: Event) -> None:
        self._session.still_held()
        self.tracked.metrics.record(event)
        if isinstance(event, Started):
            self.total_steps, self._history = event.total_steps, list(event.history)
        if isinstance(event, Started | Stepped):
            self.steps = event.step
        if isinstance(event, Started | Saved) and event.step > self.saved_step:
            self.saved_step, self._losses = event.step, 0
        if isinstance(event, Evaluated) or (isinstance(event, Stepped) and event.metrics):
            self._history.append(event)
        if isinstance(event, Finished):
            self._train_seconds = event.train_seconds

    def restarts_after(self, outcome: Outcome) -> bool:
        """Any number of losses is fine while the run gets further. `max_restarts` limits those in a row that do not."""
        if outcome.end is not End.LOST:
            return outcome.end is End.DRAINED
        self._losses += 1
        return self._losses <= self.job.config.max_restarts

    def end(self, state: FinalState, outcome: Outcome, **place_in_sweep: Any) -> Ending:
        """Stores the ending before MLflow is told, so that MLflow can later be given whatever it missed."""
        evaluations = [event for event in self._history if isinstance(event, Evaluated) and event.is_best]
        best = evaluations[-1].scores.metrics if evaluations else {}
        ending = Ending(
            state=state,
            error=outcome.error,
            steps=self.steps,
            train_seconds=self._train_seconds,
            best=read_model_info(self.job.best).metrics if state == "finished" else best,
            test=outcome.test_scores.metrics if outcome.test_scores else None,
            history=self._history,
            placement=self._placement,
            **place_in_sweep,
        )
        locations.write(self.job.ending_file, ending.model_dump_json().encode())
        self.tracked.end(ending)
        return ending

"""A trial's MLflow run. Every call goes through the outbox, so no trial waits for MLflow."""

from concurrent.futures import wait
from dataclasses import replace
from functools import partial

from pydantic import BaseModel

from oxherd.storage import locations
from oxherd.storage.versioned import parse_versioned
from oxherd.sweep.code_history import code_history
from oxherd.sweep.context import Sweep, run_name
from oxherd.tracking.child_runs import child_run, children, set_state
from oxherd.tracking.metric_log import MetricLog
from oxherd.tracking.tracked_run import describe_run, lineage
from oxherd.training.events import Evaluated, Event, Finished, Measured, Started, Stepped
from oxherd.training.run_record import FORMAT_VERSION

SECONDS_FOR_A_RUN_ID = 5  # after that the trial starts, and its model does not name its run


class Ending(BaseModel):
    """All that MLflow is told of a run that has ended. It is stored, in case MLflow misses some."""

    format_version: int = FORMAT_VERSION  # the sweep folder's
    number: int
    seed: int | None
    state: str
    error: str | None
    steps: int
    train_seconds: float | None
    best: dict[str, float]
    test: dict[str, float] | None
    history: list[Measured]


class ChildRun:
    def __init__(self, sweep: Sweep, number: int, seed: int | None = None, name: str | None = None) -> None:
        """With a seed and a name, it is a rerun of the trial."""
        self._sweep, self._number, self._seed, self.name = sweep, number, seed, name or run_name(number)
        self.job = sweep.job(number, seed, name)
        self.steps = self._total_steps = 0
        self._seconds: float | None = None
        self._history: list[Measured] = []
        self._run_id = sweep.outbox.put(self._open)
        self._log = MetricLog(sweep.store, sweep.outbox, self._run_id.result, self.job.dataset.classes)
        opened = wait([self._run_id], 0 if sweep.outbox.outage else SECONDS_FOR_A_RUN_ID).done
        self.job = replace(self.job, lineage=lineage(self._run_id.result() if opened else None, self.job.dataset))
        sweep.progress[self.name] = (0, 0)

    def record(self, events: list[Event]) -> None:
        self._sweep.still_held()
        for event in events:
            self._log.record(event)
            if isinstance(event, Started):
                self._total_steps, self._history = event.total_steps, list(event.history)
            if isinstance(event, Started | Stepped):
                self.steps = event.step
            if isinstance(event, Evaluated) or (isinstance(event, Stepped) and event.metrics):
                self._history.append(event)
            if isinstance(event, Finished):
                self._seconds = event.train_seconds
        self._sweep.progress[self.name] = (self.steps, self._total_steps)

    def pause(self) -> None:
        self._close("paused", None)

    def end(self, state: str, error: str | None, best: dict[str, float], test: dict[str, float] | None = None) -> None:
        ending = Ending(
            number=self._number,
            seed=self._seed,
            state=state,
            error=error,
            steps=self.steps,
            train_seconds=self._seconds,
            best=best,
            test=test,
            history=self._history,
        )
        file, content = f"{self._sweep.endings}/{self.name}.json", ending.model_dump_json().encode()
        locations.write(file, content)
        self._log_ending(ending)

    def replay(self, ending: Ending) -> None:
        self._log.record(Started(ending.steps, ending.steps, tuple(ending.history)))
        self._log_ending(ending)

    def _log_ending(self, ending: Ending) -> None:
        self._log.add_summary(ending.steps, ending.best, ending.train_seconds, ending.test)
        self._close(ending.state, ending.error)

    def _open(self) -> str:
        sweep = self._sweep
        run_id = parent = child_run(
            sweep.store, sweep.experiment_id, sweep.run_id, sweep.run_id, run_name(self._number)
        )
        if self._seed is not None:
            run_id = child_run(sweep.store, sweep.experiment_id, sweep.run_id, parent, self.name)
        set_state(sweep.store, run_id, "running")
        describe_run(sweep.store, run_id, self.job.config, self.job.dataset, {}, self.job.parent)
        return run_id

    def _close(self, state: str, error: str | None) -> None:
        del self._sweep.progress[self.name]
        self._log.flush()
        tags = {"code_version": " ".join(code_history(self._sweep)[self.name])} | ({"error": error} if error else {})
        self._sweep.outbox.put(lambda: set_state(self._sweep.store, self._run_id.result(), state, **tags))


def settle_child_runs(sweep: Sweep) -> dict[str, str]:
    """Give MLflow whatever an outage or a killed driver kept from it. Returns the runs' ids, by name."""
    list_children = partial(sweep.outbox.ask, children, sweep.store, sweep.experiment_id, sweep.run_id)
    known = list_children()
    ended = sweep.ended_runs()
    for name in sorted(ended):
        if name not in known or known[name].state in ("running", "paused"):
            file = f"{sweep.endings}/{name}.json"
            ending = parse_versioned(Ending, locations.read(file), file, "Delete it, and repeat the command.")
            ChildRun(sweep, ending.number, ending.seed, name).replay(ending)
    for name, child in known.items():
        if child.state == "running" and name not in ended:
            sweep.outbox.put(set_state, sweep.store, child.run_id, "paused")
    return {name: child.run_id for name, child in (known if ended <= known.keys() else list_children()).items()}

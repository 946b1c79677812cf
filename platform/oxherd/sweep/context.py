"""What every part of a sweep works with."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from oxherd.cluster.study import BASELINE, Study, Trial
from oxherd.config.keys import Settings
from oxherd.config.space import Space
from oxherd.config.sweep import SweepOptions
from oxherd.errors import OxherdError
from oxherd.inference.metrics import Scores
from oxherd.inference.model import read_model_folder
from oxherd.tracking.run import MetricLog, describe_run, lineage
from oxherd.tracking.store import Store
from oxherd.tracking.sweep import child_run, set_state
from oxherd.training.events import Event, Finished, Started, Stepped
from oxherd.training.job import Job


@dataclass(frozen=True)
class Sweep:
    folder: Path
    options: SweepOptions
    space: Space
    study: Study
    store: Store
    experiment_id: str
    run_id: str  # the parent of every trial's run
    make_job: Callable[[Settings], Job]  # from the changes to the baseline
    progress: dict[str, tuple[int, int]] = field(default_factory=dict)  # steps done and in all, of the runs under way
    retried: set[str] = field(default_factory=set)

    def allow_retry(self, job: Job, error: str) -> None:
        """For runs that the comparison needs. They get a second try, and stay unfinished if that fails too."""
        if job.folder.name in self.retried:
            raise OxherdError(
                f"{job.folder.name} failed twice, so the sweep has stopped; repeating it continues. {error}"
            )
        self.retried.add(job.folder.name)

    def job(self, number: int, seed: int | None = None) -> Job:
        """A trial's job, or with a seed, its rerun."""
        changes = (
            self.study.params(number) | {"name": run_name(number, seed)} | ({} if seed is None else {"seed": seed})
        )
        return replace(self.make_job(changes), folder=self.trial_folder(number, seed))

    def trial_folder(self, number: int, seed: int | None = None) -> Path:
        return self.folder / "trials" / run_name(number, seed)

    def leaders(self, count: int) -> list[Trial]:
        """The best finished trials, other than the baseline, whose models are still there."""
        finished = [trial for trial in self.study.trials() if trial.state == "finished" and trial.number != BASELINE]
        kept = [trial for trial in finished if self.trial_folder(trial.number).exists()]
        return sorted(kept, key=lambda trial: -trial.fitness)[:count]

    def tidy(self) -> None:
        """Of the trials that have ended, only the baseline and the top few keep a model, and none a training state."""
        kept = {BASELINE, *(trial.number for trial in self.leaders(max(self.options.keep, self.options.leaders)))}
        for trial in self.study.trials():
            if trial.state != "unfinished":
                folder = self.trial_folder(trial.number)
                shutil.rmtree(folder / "last" if trial.number in kept else folder, ignore_errors=True)


class ChildRun:
    """A job, and the MLflow run that follows it."""

    def __init__(self, sweep: Sweep, job: Job, parent: str) -> None:
        self._sweep, self._name = sweep, job.folder.name
        self.run_id = child_run(sweep.store, sweep.experiment_id, sweep.run_id, parent, self._name)
        self.job = replace(job, lineage=lineage(self.run_id, job.dataset))
        self.steps = self._total_steps = 0
        self._seconds: float | None = None
        set_state(sweep.store, self.run_id, "running")
        describe_run(sweep.store, self.run_id, job.config, job.dataset, {})
        self._log = MetricLog(sweep.store, self.run_id, job.dataset.classes)
        sweep.progress[self._name] = (0, 0)

    def record(self, events: list[Event]) -> None:
        for event in events:
            self._log.record(event)
            if isinstance(event, Started):
                self._total_steps = event.total_steps
            if isinstance(event, Started | Stepped):
                self.steps = event.step
            if isinstance(event, Finished):
                self._seconds = event.train_seconds
        self._sweep.progress[self._name] = (self.steps, self._total_steps)

    def best_scores(self) -> Scores:
        return Scores(read_model_folder(self.job.best).info.metrics, {})

    def summarise(self, best: dict[str, float], test: dict[str, float] | None = None) -> None:
        self._log.add_summary(self.steps, best, self._seconds, test)
        self._log.flush()

    def end(self, state: str, error: str | None = None) -> None:
        del self._sweep.progress[self._name]
        self._log.flush()
        set_state(self._sweep.store, self.run_id, state, **({"error": error} if error else {}))


def run_name(number: int, seed: int | None = None) -> str:
    return f"trial-{number:03}" + ("" if seed is None else f"-seed-{seed}")

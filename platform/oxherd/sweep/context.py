"""What every part of a sweep works with."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice

from oxherd.config.keys import Settings
from oxherd.config.space import Space
from oxherd.config.sweep_options import SweepOptions
from oxherd.errors import OxherdError
from oxherd.lifecycle.run import Run
from oxherd.lifecycle.session import Session
from oxherd.model.folder import INFO_FILE
from oxherd.storage import locations
from oxherd.sweep.findings import first_role
from oxherd.sweep.study import Study
from oxherd.sweep.trial import BASELINE, Trial
from oxherd.tracking import child_runs
from oxherd.training.job import BEST, CHECKPOINTS, ENDINGS, LAST, Job
from oxherd.training.placement import Placement


@dataclass
class Sweep:
    session: Session  # its MLflow run is the parent of every trial's
    options: SweepOptions
    space: Space
    study: Study
    make_job: Callable[[Settings], Job]  # from the changes to the baseline
    placement: Placement = field(default_factory=Placement)  # of each trial, once the hardware is known
    running: dict[str, Run] = field(default_factory=dict)  # by name

    @property
    def folder(self) -> str:
        return self.session.folder

    @property
    def name(self) -> str:
        return locations.name_of(self.folder)

    @property
    def endings(self) -> str:
        return f"{self.folder}/{ENDINGS}"

    def ended_runs(self) -> set[str]:
        """The names of those that have a stored ending."""
        return {file.removesuffix(".json") for file in locations.contents_of(self.endings) if file.endswith(".json")}

    def job(self, number: int, seed: int | None = None, name: str | None = None) -> Job:
        """A trial's job, or with a seed and a name, its rerun."""
        changes = self.study.params(number) | {"name": name or run_name(number)}
        if seed is not None:
            changes["seed"] = seed
        folder = f"{self.folder}/trials/{changes['name']}"
        return replace(self.make_job(changes), folder=folder, sweep=self.folder, placement=self.placement)

    def open_child(self, number: int, name: str) -> str:
        """The id of a trial's run in MLflow, or of a rerun's, which lies under its trial's."""
        store, experiment, parent = self.session.store, self.session.experiment_id, self.session.run_id()
        trial = child_runs.child_run(store, experiment, parent, parent, run_name(number), first_role(number))
        if name == run_name(number):
            return trial
        return child_runs.child_run(store, experiment, parent, trial, name, "rerun")

    def children(self) -> dict[str, child_runs.Child]:
        session = self.session
        return session.outbox.ask(child_runs.children, session.store, session.experiment_id, session.run_id())

    def leaders(self, count: int) -> list[Trial]:
        """The best finished trials, other than the baseline, whose models are still there."""
        finished = [trial for trial in self.study.trials() if trial.state == "finished" and trial.number != BASELINE]
        kept = filter(self._has_model, sorted(finished, key=lambda trial: -trial.fitness))
        return list(islice(kept, count))

    def tidy(self) -> None:
        """Of the runs that have ended, only the baseline and the top few trials keep a model, and none a checkpoint."""
        leaders = self.leaders(max(self.options.keep, self.options.leaders))
        kept = {run_name(BASELINE), *(run_name(trial.number) for trial in leaders)}
        ended = {run_name(trial.number) for trial in self.study.trials() if trial.state != "unfinished"}
        with suppress(OxherdError):  # the next call tries again
            for name in locations.contents_of(f"{self.folder}/trials"):
                if name in ended or self.study.recall(name) is not None:
                    for part in (f"/{CHECKPOINTS}", f"/{LAST}") if name in kept else ("",):
                        locations.remove(f"{self.folder}/trials/{name}{part}")

    def _has_model(self, trial: Trial) -> bool:
        return locations.exists(f"{self.folder}/trials/{run_name(trial.number)}/{BEST}/{INFO_FILE}")


def run_name(number: int, seed: int | None = None) -> str:
    return f"trial-{number:03}" + ("" if seed is None else f"-seed-{seed}")

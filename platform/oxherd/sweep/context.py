"""What every part of a sweep works with."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice

from oxherd.cluster.restarts import Restarts
from oxherd.cluster.trial_actor import Report
from oxherd.config.keys import Settings
from oxherd.config.space import Space
from oxherd.config.sweep_options import SweepOptions
from oxherd.errors import OxherdError
from oxherd.evaluation.metrics import Scores
from oxherd.model.folder import INFO_FILE, read_model_info
from oxherd.storage import locations
from oxherd.storage.claim import StillHeld
from oxherd.sweep.study import BASELINE, Study, Trial
from oxherd.tracking.outbox import Outbox
from oxherd.tracking.store import Store
from oxherd.training.job import Job


@dataclass(frozen=True)
class Sweep:
    folder: str
    options: SweepOptions
    space: Space
    study: Study
    store: Store
    outbox: Outbox
    experiment_id: str
    run_id: str  # the parent of every trial's run
    make_job: Callable[[Settings], Job]  # from the changes to the baseline
    still_held: StillHeld
    progress: dict[str, tuple[int, int]] = field(default_factory=dict)  # steps done and in all, of the runs under way
    _restarts: dict[str, Restarts] = field(default_factory=dict)  # by job folder

    @property
    def name(self) -> str:
        return locations.name_of(self.folder)

    @property
    def endings(self) -> str:
        return f"{self.folder}/ended"

    def ended_runs(self) -> set[str]:
        """The names of those that have a stored ending."""
        return {file.removesuffix(".json") for file in locations.contents_of(self.endings) if file.endswith(".json")}

    def restarts(self, job: Job, report: Report) -> bool:
        """Take a report, and say whether the job was lost and should go on from its last checkpoint."""
        restarts = self._restarts.setdefault(job.folder, Restarts())
        for event in report.events:
            restarts.note(event)
        return report.lost and restarts.allow_one_more(job.config.max_restarts)

    def job(self, number: int, seed: int | None = None, name: str | None = None) -> Job:
        """A trial's job, or with a seed and a name, its rerun."""
        changes = self.study.params(number) | {"name": name or run_name(number)}
        if seed is not None:
            changes["seed"] = seed
        return replace(self.make_job(changes), folder=f"{self.folder}/trials/{changes['name']}", sweep=self.folder)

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
                    for part in ("/checkpoints", "/last") if name in kept else ("",):
                        locations.remove(f"{self.folder}/trials/{name}{part}")

    def _has_model(self, trial: Trial) -> bool:
        file = f"{self.folder}/trials/{run_name(trial.number)}/best/{INFO_FILE}"
        return locations.exists(file)


def needed_run_failed(job: Job, error: str) -> OxherdError:
    """The run stays unfinished: the comparison needs it, or the fault was not its own."""
    return OxherdError(f"{job.config.name} failed, so the sweep has stopped; repeating it continues. {error}")


def best_scores(job: Job) -> Scores:
    return Scores(read_model_info(job.best).metrics, {})


def run_name(number: int, seed: int | None = None) -> str:
    return f"trial-{number:03}" + ("" if seed is None else f"-seed-{seed}")

"""Running a plan's jobs as Ray Tune trials. Tune places, reuses and stops the actors; the plan makes every decision."""

import logging
import uuid
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from oxherd.cluster.connect import Cluster, allow_time_to_save, environment
from oxherd.cluster.placement import cluster_nodes, worker_resources
from oxherd.cluster.process import WORKER_DIED
from oxherd.cluster.trial_actor import Order, Report, TrialActor
from oxherd.config.schema import Config
from oxherd.notices import is_verbose
from oxherd.training.job import Job

TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer reporter prints a banner on stdout even when told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # the study and the trials' own checkpoints are what a sweep resumes from
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
}


class Work(Protocol):
    job: Job
    score_test_split: bool

    def goes_on(self, report: Report) -> bool:
        """Take a report. After one that has `ended`, or an answer of False, there are no more."""


class Plan(Protocol):
    def has_work(self) -> bool:
        """It may have again later, when a failed run is to be retried."""

    def next_work(self) -> Work: ...

    def pauses(self, work: Any) -> bool:
        """Whether it would pause this work at its next report."""


@dataclass(frozen=True)
class Slots:
    cluster: Cluster
    placed: Config  # says what one trial needs
    concurrency: int
    gpus_per_trial: float


def run_plan(plan: Plan, slots: Slots) -> None:
    if not plan.has_work():
        return
    if slots.placed.workers == 1:
        resources = worker_resources(slots.placed, cluster_nodes(), slots.gpus_per_trial)
    else:  # the actor only relays events. Ray Train reserves the workers' cores, and Tune must not hold any back
        resources = {"memory": 2**20}
    searcher = _PlanSearcher(plan, slots.cluster)
    verbose = is_verbose()
    logging.getLogger("ray.tune").setLevel(logging.INFO if verbose else logging.CRITICAL)
    with environment(TUNE_ENVIRONMENT), TemporaryDirectory(dir=slots.cluster.scratch) as scratch:
        try:
            tune.Tuner(
                tune.with_resources(TrialActor, tune.PlacementGroupFactory([resources])),
                tune_config=tune.TuneConfig(
                    search_alg=searcher,
                    scheduler=_PlanScheduler(searcher),
                    num_samples=-1,
                    max_concurrent_trials=slots.concurrency,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name=uuid.uuid4().hex,
                    storage_path=scratch,
                    stop=_PlanStopper(searcher),
                    verbose=int(verbose),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
        finally:
            if searcher.failure:  # Tune wraps what the plan raises, or blames it on a trial
                raise searcher.failure


class _PlanSearcher(Searcher):
    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        super().__init__(metric="training_iteration", mode="max")
        self._plan, self._cluster = plan, cluster
        self._running: dict[str, Work] = {}
        self._heard_from: set[str] = set()
        self._weights: dict[int, Any] = {}  # by the id of a pretrained model, which the plan keeps alive
        self.failure: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a restore that is never used, and a plan holds open databases

    def suggest(self, trial_id: str) -> Any:
        try:
            work = self._plan.next_work() if not self.failure and self._plan.has_work() else None
        except Exception as error:
            self.failure, work = error, None
        if work is None:
            return None if self._running and not self.failure else Searcher.FINISHED  # None means "not now"
        self._running[trial_id], pretrained = work, work.job.pretrained
        if id(pretrained) not in self._weights:
            self._weights[id(pretrained)] = ray.put(pretrained)
        job = replace(work.job, pretrained=None)
        return {"order": Order(job, self._weights[id(pretrained)], self._cluster, work.score_test_split)}

    def deliver(self, trial_id: str, report: Report) -> bool:
        work = self._running.pop(trial_id, None)
        self._heard_from.add(trial_id)
        if work is None or self.failure:
            return False
        try:
            if work.goes_on(report) and not report.ended:
                self._running[trial_id] = work
        except Exception as error:
            self.failure = error
        return trial_id in self._running

    def only_waits_in_vain(self) -> bool:
        """Whether all that is left waits for a node, only to be stopped once it gets one."""
        return bool(self._running) and all(
            trial_id not in self._heard_from and (self.failure or self._plan.pauses(work))
            for trial_id, work in self._running.items()
        )

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        crashed = Report(ended=True, error=WORKER_DIED, lost=True)
        self.deliver(trial_id, result["report"] if result and not error else crashed)


class _PlanStopper(tune.Stopper):
    def __init__(self, searcher: _PlanSearcher) -> None:
        self._searcher = searcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._searcher.only_waits_in_vain()


class _PlanScheduler(FIFOScheduler):
    def __init__(self, searcher: _PlanSearcher) -> None:
        super().__init__()
        self._searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        allow_time_to_save(tune_controller)
        goes_on = self._searcher.deliver(trial.trial_id, result["report"])
        return str(TrialScheduler.CONTINUE if goes_on else TrialScheduler.STOP)

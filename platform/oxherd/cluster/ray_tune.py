"""Running a plan's jobs as Ray Tune trials. Tune places and reuses the actors; the plan makes every decision."""

import logging
import uuid
from contextlib import closing
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.search import Searcher

from oxherd.cluster.connect import Cluster
from oxherd.cluster.mailbox import open_mailbox
from oxherd.cluster.trial_actor import Report, TrialActor, TrialSpec
from oxherd.environment import environment
from oxherd.notices import is_verbose
from oxherd.training.events import Started
from oxherd.training.job import Job
from oxherd.training.outcome import WORKER_DIED, End, Outcome
from oxherd.training.placement import Placement

TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer reporter prints a banner on stdout even when told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # the study and the trials' own checkpoints are what a sweep resumes from
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
}


class Work(Protocol):
    job: Job
    scores_test_split: bool

    def take(self, report: Report) -> None: ...

    def must_stop(self) -> bool: ...


class Plan(Protocol):
    def has_work(self) -> bool:
        """It may have again later, when a lost run is to be restarted."""

    def next_work(self) -> Work: ...


@dataclass(frozen=True)
class Slots:
    cluster: Cluster
    placement: Placement  # of one trial
    concurrency: int
    may_grow: bool  # then one more trial is always waiting, which is what makes an autoscaler add a node


def run_plan(plan: Plan, slots: Slots) -> None:
    if not plan.has_work():
        return
    # With several workers the actor only relays events. Ray Train reserves their cores, and Tune must hold none back.
    resources = slots.placement.resources if slots.placement.workers == 1 else {"memory": 2.0**20}
    logging.getLogger("ray.tune").setLevel(logging.INFO if is_verbose() else logging.CRITICAL)
    with (
        environment(TUNE_ENVIRONMENT),
        TemporaryDirectory(dir=slots.cluster.scratch) as scratch,
        closing(_PlanSearcher(plan, slots)) as searcher,
    ):
        tune.Tuner(
            tune.with_resources(TrialActor, tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=uuid.uuid4().hex,
                storage_path=scratch,
                stop=_PlanStopper(searcher),
                verbose=int(is_verbose()),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class _PlanSearcher(Searcher):
    def __init__(self, plan: Plan, slots: Slots) -> None:
        super().__init__(metric="training_iteration", mode="max")
        self._plan, self._slots, self._mailbox = plan, slots, open_mailbox()
        self._running: dict[str, Work] = {}
        self._heard_from: set[str] = set()
        self._training: set[str] = set()
        self._weights: dict[int, Any] = {}  # by the id of a pretrained model, which the plan keeps alive
        self._failure: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a restore that is never used, and a plan holds open databases

    def suggest(self, trial_id: str) -> Any:
        """None means "not now"."""
        grows = self._slots.may_grow and self._running.keys() <= self._training
        if len(self._running) >= self._slots.concurrency and not grows:
            return None
        try:
            work = self._plan.next_work() if not self._failure and self._plan.has_work() else None
        except Exception as error:
            self._failure, work = error, None
        if work is None:
            return None if self._running else Searcher.FINISHED
        self._running[trial_id], pretrained = work, work.job.pretrained
        if id(pretrained) not in self._weights:
            self._weights[id(pretrained)] = ray.put(pretrained)
        job, weights = replace(work.job, pretrained=None), self._weights[id(pretrained)]
        return {"spec": TrialSpec(trial_id, job, weights, self._slots.cluster, self._mailbox, work.scores_test_split)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._heard_from.add(trial_id)
        if any(isinstance(event, Started) for event in result["report"].events):
            self._training.add(trial_id)
        self._deliver(work := self._running[trial_id], result["report"])
        if result["report"].outcome:  # its actor cannot go on, and will now fail
            del self._running[trial_id]
        elif self._failure or work.must_stop():
            ray.get(self._mailbox.request_stop.remote(trial_id))  # before Tune asks for the next step

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if work := self._running.pop(trial_id, None):
            crashed = Report(outcome=Outcome(End.LOST, WORKER_DIED))
            self._deliver(work, result["report"] if result and not error else crashed)

    def only_waits_in_vain(self) -> bool:
        """Whether all that is left waits for a node, only to be stopped once it gets one."""
        return bool(self._running) and all(
            trial_id not in self._heard_from and (self._failure or work.must_stop())
            for trial_id, work in self._running.items()
        )

    def close(self) -> None:
        """Raises what the plan raised, which Tune would have wrapped, or blamed on a trial."""
        ray.kill(self._mailbox)
        if self._failure:
            raise self._failure

    def _deliver(self, work: Work, report: Report) -> None:
        try:
            if not self._failure:
                work.take(report)
        except Exception as error:
            self._failure = error


class _PlanStopper(tune.Stopper):
    def __init__(self, searcher: _PlanSearcher) -> None:
        self._searcher = searcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._searcher.only_waits_in_vain()

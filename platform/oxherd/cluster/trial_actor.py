"""An attempt at a trial, as Ray Tune's reused actors run it."""

import threading
import time
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray import tune

from oxherd.cluster.connect import Cluster
from oxherd.cluster.nodes import this_node_is_drained
from oxherd.cluster.visibility import require_job_visible
from oxherd.evaluation.metrics import Scores, score
from oxherd.evaluation.scoring import detect_in_split
from oxherd.model.detector import Detector
from oxherd.model.devices import gpu_is_broken, pick_device, release_gpu_memory
from oxherd.model.folder import read_model_folder
from oxherd.training.events import Evaluated, Event
from oxherd.training.job import Job
from oxherd.training.outcome import Attempt, End, Outcome, WorkerLost, with_outcome
from oxherd.training.process import train_alone

SECONDS_BETWEEN_REPORTS = 2.0
SECONDS_BETWEEN_PROBES = 5.0


@dataclass(frozen=True)
class TrialSpec:
    name: str  # under which the mailbox is asked whether to stop
    job: Job  # without its pretrained weights, which are in the object store once for all trials
    pretrained: Any
    cluster: Cluster
    mailbox: Any
    scores_test_split: bool


@dataclass
class Report:
    events: list[Event] = field(default_factory=list)
    outcome: Outcome | None = None  # in the last report


class TrialActor(tune.Trainable):
    """Nothing outlives a trial here but the imports and the node's caches.

    A trial is asked to stop, and reports when it has saved. Tune's own way would kill it after ten seconds.
    """

    def setup(self, config: dict[str, Any]) -> None:
        self._spec: TrialSpec = config["spec"]
        self._stop, self._probed_at = threading.Event(), time.monotonic()
        self._is_drained = self._has_left = False
        self._items = with_outcome(_attempt(self._spec, self._stop))

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        """Runs until there is an evaluation to judge, or progress to show."""
        if ray.get(self._spec.mailbox.put.remote(None, self._spec.name)):
            self._stop.set()
        if self._has_left:  # so that Tune gives up this actor, which it would otherwise reuse
            raise WorkerLost("The node is being drained, or its GPU no longer works in this process.")
        report = self._next_report()
        if self._is_drained and report.outcome == Outcome(End.STOPPED):
            report.outcome = Outcome(End.DRAINED)
        if report.outcome:
            self._has_left = report.outcome.end is End.DRAINED or gpu_is_broken()
            release_gpu_memory()
        return {"report": report, "done": bool(report.outcome) and not self._has_left}

    def _next_report(self) -> Report:
        is_alone_on_a_cluster = self._spec.job.placement.workers == 1 and not self._spec.cluster.scratch
        if is_alone_on_a_cluster and time.monotonic() - self._probed_at > SECONDS_BETWEEN_PROBES:
            self._is_drained, self._probed_at = self._is_drained or this_node_is_drained(), time.monotonic()
        if self._is_drained:
            self._stop.set()
        report, deadline = Report(), time.monotonic() + SECONDS_BETWEEN_REPORTS
        try:
            while not isinstance(item := next(self._items), Outcome):
                if item:
                    report.events.append(item)
                if isinstance(item, Evaluated) or time.monotonic() > deadline:
                    return report
            is_scored = item.end is End.FINISHED and self._spec.scores_test_split
            report.outcome = replace(item, test_scores=_test_scores(self._spec.job)) if is_scored else item
        except Exception as error:  # reported rather than raised, so that the actor serves the next trial
            report.outcome = Outcome.of(error)
        return report


def _attempt(spec: TrialSpec, stop: threading.Event) -> Attempt:
    job = replace(spec.job, pretrained=ray.get(spec.pretrained))
    if job.placement.workers == 1:
        require_job_visible(job)
        yield from train_alone(job, stop)
        return
    from oxherd.cluster.ray_train import train_on_cluster  # Ray Train is slow to import, and one worker does without it

    yield from train_on_cluster(job, stop, spec.cluster)


def _test_scores(job: Job) -> Scores:
    split, classes, settings = job.dataset.split("test"), job.dataset.classes, job.config.evaluate
    device = job.placement.device if job.placement.workers == 1 else "cpu"  # with more, this actor reserves no GPU
    detector = Detector(read_model_folder(job.best), pick_device(device))
    images = list(detect_in_split(detector, split, classes, range(len(split)), settings.score_threshold))
    return score(images, classes, settings.scorer)

"""A trial, as Ray Tune's reused actors run it."""

import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import ray
import torch
from ray import tune

from oxherd.cluster.connect import Cluster
from oxherd.cluster.placement import cluster_nodes, worker_resources
from oxherd.cluster.process import WorkerLost, explaining_failures, set_up_process
from oxherd.errors import OxherdError, StorageFailure
from oxherd.evaluation.metrics import Scores, score
from oxherd.evaluation.scoring import detect_in_split
from oxherd.model.detector import Detector
from oxherd.model.devices import pick_device
from oxherd.model.folder import read_model_folder
from oxherd.training.events import Evaluated, Event
from oxherd.training.job import Job
from oxherd.training.loop import train
from oxherd.training.meter import Diverged
from oxherd.training.state import State
from oxherd.training.world import World

SECONDS_BETWEEN_REPORTS = 2.0


@dataclass(frozen=True)
class Order:
    job: Job  # without its pretrained weights, which are in the object store once for all trials
    pretrained: Any
    cluster: Cluster
    score_test_split: bool


@dataclass
class Report:
    events: list[Event] = field(default_factory=list)
    ended: bool = False
    error: str | None = None
    diverged: bool = False  # the one error that is certainly the config's own
    lost: bool = False  # the error is that of a process or node, so the trial may go on elsewhere
    is_the_machines: bool = False  # such as a full disk, which every other trial would meet too
    test_scores: Scores | None = None


class TrialActor(tune.Trainable):
    """Nothing outlives a trial here but the imports and the node's caches."""

    def setup(self, config: dict[str, Any]) -> None:
        self._order: Order = config["order"]
        self._events = _events(self._order)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        with suppress(Exception):  # its result is in, and a failure now would be blamed on the next trial
            self._events.close()

    def step(self) -> dict[str, Any]:
        """Runs until there is an evaluation to judge, or progress to show."""
        report, deadline = Report(), time.monotonic() + SECONDS_BETWEEN_REPORTS
        try:
            for event in self._events:
                report.events += [event] if event else []
                if isinstance(event, Evaluated) or time.monotonic() > deadline:
                    break
            else:
                report.ended = True
                report.test_scores = _test_scores(self._order.job) if self._order.score_test_split else None
        except Exception as error:  # reported rather than raised, so that the actor serves the next trial
            if isinstance(error.__cause__, torch.AcceleratorError):  # the GPU stays broken for this process
                raise
            report.ended = True
            report.diverged = isinstance(error, Diverged)
            report.lost = isinstance(error, WorkerLost)
            report.is_the_machines = isinstance(error, StorageFailure)
            report.error = str(error) if isinstance(error, OxherdError) else f"{type(error).__name__}: {error}"
        return {"report": report, "done": report.ended}


def _events(order: Order) -> Generator[Event | None, None, None]:
    """None is a sign of life, as DDP workers may be silent for long."""
    job = replace(order.job, pretrained=ray.get(order.pretrained))
    if job.config.workers == 1:
        device = pick_device(job.config.device)
        set_up_process(job, device)
        with explaining_failures(job.config):
            yield from train(State(job, device), World(device=device))
        return

    from oxherd.cluster.worker_group import WorkerGroup  # Ray Train is slow to import, and one worker does without it

    with closing(WorkerGroup(job, order.cluster, worker_resources(job.config, cluster_nodes()))) as workers:
        try:
            while not workers.ended:
                yield from workers.poll()
                yield None
        except GeneratorExit:  # pruned: killing the workers instead would leak their placement group
            workers.request_stop()
            while not workers.ended:
                workers.poll()


def _test_scores(job: Job) -> Scores:
    split, classes, settings = job.dataset.split("test"), job.dataset.classes, job.config.evaluate
    detector = Detector(read_model_folder(job.best), pick_device("auto" if job.config.device == "cuda" else "cpu"))
    images = list(detect_in_split(detector, split, classes, range(len(split)), settings.score_threshold))
    return score(images, classes, settings.scorer)

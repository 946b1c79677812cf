"""A job's workers under Ray Train, as seen from the process that starts them."""

import pickle
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import ray
from ray.train import RunConfig, ScalingConfig, WorkerGroupError
from ray.train.torch import TorchTrainer

from oxherd.cluster.connect import Cluster
from oxherd.cluster.mailbox import Mailbox
from oxherd.cluster.placement import cluster_nodes, worker_resources
from oxherd.cluster.single_node import SingleNodeConfig
from oxherd.cluster.worker import run_worker
from oxherd.errors import OxherdError
from oxherd.training.events import Event
from oxherd.training.job import Job

POLL_SECONDS = 0.25


class WorkerLost(OxherdError):
    pass


class WorkerGroup:
    """The job's config must be placed."""

    def __init__(self, job: Job, cluster: Cluster) -> None:
        self.ended = False
        self._mailbox: Any = ray.remote(num_cpus=0)(Mailbox).remote()
        self._fit = _in_background(_trainer(job, cluster, self._mailbox).fit)

    def poll(self) -> list[Event]:
        """The events since the last call. Once they have all been given, a failure of the workers is raised."""
        ended = bool(wait([self._fit], POLL_SECONDS).done)
        events = [pickle.loads(letter) for letter in ray.get(self._mailbox.take_all.remote())]
        if ended and not events:
            self.ended = True
            if isinstance(error := self._fit.exception(), WorkerGroupError):
                raise _cause(error) from None
            self._fit.result()
        return events

    def request_stop(self) -> None:
        """The workers save a checkpoint and end within a few steps, so Ray Train frees their resources itself."""
        self._mailbox.request_stop.remote()

    def close(self) -> None:
        ray.kill(self._mailbox)  # workers that are still running end at their next letter


def _trainer(job: Job, cluster: Cluster, mailbox: Any) -> TorchTrainer:
    attempt = uuid.uuid4().hex  # Ray Train would silently resume a name that it knows, and that is the loop's job
    scratch = cluster.scratch
    return TorchTrainer(
        run_worker,
        train_loop_config={
            "job": ray.put(job),
            "mailbox": mailbox,
            "rendezvous": (scratch / f"rendezvous-{attempt}").as_uri() if scratch else None,
        },
        torch_config=SingleNodeConfig() if scratch else None,  # type: ignore[arg-type]
        scaling_config=ScalingConfig(
            num_workers=job.config.workers or 1,
            use_gpu=job.config.device == "cuda",
            resources_per_worker=worker_resources(job.config, cluster_nodes()),
        ),
        run_config=RunConfig(name=attempt, storage_path=str(scratch or job.folder / "ray")),
    )


def _cause(error: WorkerGroupError) -> Exception:
    """When one worker fails the others lose their connection to it, so look for the failure that explains the rest."""
    failures = list(error.worker_failures.values())
    if explained := [failure for failure in failures if isinstance(failure, OxherdError)]:
        return explained[0]
    if any("WorkerHealthCheck" in type(failure).__name__ for failure in failures):
        return WorkerLost("A worker was killed, most often by a lack of memory or a lost node.")
    return error


def _in_background(work: Callable[[], Any]) -> Future[Any]:
    """On a daemon thread, unlike an executor's, so that a second Ctrl-C can end the process."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future

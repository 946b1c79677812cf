"""A job's workers under Ray Train, as seen from the process that starts them."""

import pickle
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray.train import ControllerError, FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
from ray.train.torch import TorchTrainer

from oxherd.cluster.backend import SharedGpusConfig
from oxherd.cluster.connect import Cluster, spare_idle_helpers
from oxherd.cluster.mailbox import Mailbox
from oxherd.cluster.nodes import on_this_node
from oxherd.cluster.process import WORKER_DIED, WorkerLost
from oxherd.cluster.worker import run_worker
from oxherd.errors import OxherdError
from oxherd.training.events import Event
from oxherd.training.job import Job

POLL_SECONDS = 0.25


class WorkerGroup:
    """One attempt at a placed job. Ray Train's own retries are off: they repeat errors that would only recur."""

    def __init__(self, job: Job, cluster: Cluster, resources: dict[str, float], patient: bool = True) -> None:
        """A patient group waits for its resources until it is closed. Any other is lost after a minute without them."""
        self.ended, self._patient = False, patient
        self._mailbox: Any = ray.remote(num_cpus=0, label_selector=on_this_node())(Mailbox).remote()
        self._scratch = TemporaryDirectory(dir=cluster.scratch, ignore_cleanup_errors=True)
        rendezvous = f"{self._scratch.name}/rendezvous" if cluster.scratch else None
        arguments = {"job": ray.put(job), "mailbox": self._mailbox, "rendezvous": rendezvous}
        scaling = ScalingConfig(
            num_workers=job.config.workers or 1, use_gpu=job.config.device == "cuda", resources_per_worker=resources
        )
        self._start = lambda: _in_background(_trainer(arguments, scaling, self._scratch.name, cluster).fit)
        self._fit = self._start()

    def poll(self) -> list[Event]:
        """The events since the last call. Once they have all been given, a failure of the workers is raised."""
        ended = bool(wait([self._fit], POLL_SECONDS).done)
        try:
            events = [pickle.loads(letter) for letter in ray.get(self._mailbox.take_all.remote())]
            if ended and not events:
                self.ended = True
                self._fit.result()
        except WorkerGroupError as error:
            raise _cause(error) from None
        except ControllerError as error:
            failure = type(error.controller_failure).__name__
            if failure == "WorkerGroupStartupTimeoutError" and self._patient:
                self.ended, self._fit = False, self._start()
            elif failure.startswith("WorkerGroupStartup"):
                raise WorkerLost("The workers were lost, or their room was taken, while they were starting.") from None
            else:
                raise OxherdError(f"Ray could not start the workers: {error.controller_failure}") from None
        except ray.exceptions.RayActorError as error:
            raise OxherdError("One of Ray's processes on the driver's node was killed.") from error
        return events

    def request_stop(self) -> None:
        """The workers save a checkpoint and end within a few steps, so Ray Train frees their resources itself."""
        self._mailbox.request_stop.remote()

    def close(self) -> None:
        ray.kill(self._mailbox)  # workers that are still running end at their next letter
        self._scratch.cleanup()


def _trainer(arguments: dict[str, Any], scaling: ScalingConfig, scratch: str, cluster: Cluster) -> TorchTrainer:
    """Only Ray's controller uses the storage path, and that runs on this node."""
    no_retries = FailureConfig(controller_failure_limit=0, max_preemption_failures=0)  # type: ignore[call-arg]
    trainer = TorchTrainer(
        run_worker,
        train_loop_config=arguments,
        torch_config=SharedGpusConfig(),  # type: ignore[arg-type]
        scaling_config=scaling,
        run_config=RunConfig(name=uuid.uuid4().hex, storage_path=scratch, failure_config=no_retries),
    )
    spare_idle_helpers(trainer, cluster)
    return trainer


def _cause(error: WorkerGroupError) -> Exception:
    """When one worker fails the others lose their connection to it, so look for the failure that explains the rest."""
    own = [
        failure
        for failure in error.worker_failures.values()
        if not isinstance(failure, WorkerLost) and "WorkerHealthCheck" not in type(failure).__name__
    ]
    if not own:
        return next(
            (lost for lost in error.worker_failures.values() if isinstance(lost, WorkerLost)), WorkerLost(WORKER_DIED)
        )
    return next((failure for failure in own if isinstance(failure, OxherdError)), error)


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

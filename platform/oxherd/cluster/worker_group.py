"""A job's workers under Ray Train, as seen from the process that starts them."""

import pickle
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray.train import ControllerError, FailureConfig, PreemptionError, RunConfig, ScalingConfig, WorkerGroupError
from ray.train.torch import TorchTrainer

from oxherd.cluster.backend import SharedGpusConfig
from oxherd.cluster.connect import Cluster
from oxherd.cluster.mailbox import open_mailbox
from oxherd.cluster.reservation import POLL_SECONDS
from oxherd.cluster.worker import WorkerCrashed, run_worker
from oxherd.errors import OxherdError
from oxherd.text import first_line
from oxherd.training.events import Event
from oxherd.training.job import Job
from oxherd.training.outcome import WORKER_DIED, WorkerLost


class NotStarted(WorkerLost):
    """Ray Train gave up on starting the workers."""


class WorkerGroup:
    """Ray Train's own retries are off: they repeat errors that would only recur."""

    def __init__(self, job: Job, cluster: Cluster) -> None:
        self.ended, self._mailbox = False, open_mailbox()
        self._scratch = TemporaryDirectory(dir=cluster.scratch, ignore_cleanup_errors=True)
        rendezvous, placement = f"{self._scratch.name}/rendezvous" if cluster.scratch else None, job.placement
        no_retries = FailureConfig(controller_failure_limit=0, max_preemption_failures=0)  # type: ignore[call-arg]
        trainer = TorchTrainer(
            run_worker,
            train_loop_config={"job": ray.put(job), "mailbox": self._mailbox, "rendezvous": rendezvous},
            torch_config=SharedGpusConfig(),  # type: ignore[arg-type]
            scaling_config=ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.device == "cuda",
                resources_per_worker=placement.resources,
            ),
            # Only Ray's controller uses the storage path, and that runs on this node.
            run_config=RunConfig(name=uuid.uuid4().hex, storage_path=self._scratch.name, failure_config=no_retries),
        )
        self._fit = _in_background(trainer.fit)

    def poll(self) -> list[Event]:
        """The events since the last call. Once they have all been given, a failure of the workers is raised."""
        ended = bool(wait([self._fit], POLL_SECONDS).done)
        try:
            events = [pickle.loads(letter) for letter in ray.get(self._mailbox.take_all.remote())]
            if ended and not events:
                self.ended = True
                self._fit.result()
        except PreemptionError:  # a drained node went before the workers had left it, which is no failure of the run
            pass
        except WorkerGroupError as error:
            raise _cause(list(error.worker_failures.values())) from None
        except ControllerError as error:
            raise NotStarted(f"Ray could not start the workers: {first_line(error.controller_failure)}.") from None
        except ray.exceptions.RayActorError as error:
            raise OxherdError("One of Ray's processes on the driver's node was killed.") from error
        return events

    def request_stop(self) -> None:
        """The workers save a checkpoint and end within a few steps, so Ray Train frees their resources itself."""
        self._mailbox.request_stop.remote()

    def close(self) -> None:
        ray.kill(self._mailbox)  # workers that are still running end at their next letter
        self._scratch.cleanup()


def _cause(failures: list[Exception]) -> Exception:
    """A worker raises only our own errors, so any other is Ray's report of a dead one. The others then lose it too."""
    own = [failure for failure in failures if isinstance(failure, OxherdError | WorkerCrashed)]
    return min(own, key=lambda failure: isinstance(failure, WorkerLost), default=WorkerLost(WORKER_DIED))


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

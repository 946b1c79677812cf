"""Running a job's workers under Ray Train, and passing their events to the driver."""

import pickle
import signal
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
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
from oxherd.training.events import Event, Finished
from oxherd.training.job import Job

POLL_SECONDS = 0.25


def train_on_cluster(
    job: Job, cluster: Cluster, on_event: Callable[[Event], None], notify: Callable[[str], None]
) -> Finished:
    """The job's config must be placed. Ctrl-C or SIGTERM saves a checkpoint, then raises KeyboardInterrupt."""
    mailbox: Any = ray.remote(num_cpus=0)(Mailbox).remote()
    fit = _in_background(_trainer(job, cluster, mailbox).fit)
    event = None
    try:
        with _interrupt_as_request() as interrupted:
            stopping = ended = False
            while not ended:
                ended = bool(wait([fit], POLL_SECONDS).done)
                for letter in ray.get(mailbox.take_all.remote()):
                    on_event(event := pickle.loads(letter))
                if interrupted.is_set() and not stopping:
                    if event is None:  # nothing to save yet
                        raise KeyboardInterrupt
                    notify("Saving a checkpoint. Press Ctrl-C again to leave without it.")
                    mailbox.request_stop.remote()
                    stopping = True
    finally:
        ray.kill(mailbox)  # if the workers are still running, their next letter ends them

    if isinstance(error := fit.exception(), WorkerGroupError):
        raise _cause(error, job) from None
    fit.result()
    if not isinstance(event, Finished):
        raise KeyboardInterrupt(f"To continue, repeat the command with --name {job.config.name}")
    return event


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


def _cause(error: WorkerGroupError, job: Job) -> Exception:
    """When one worker fails the others lose their connection to it, so look for the failure that explains the rest."""
    failures = list(error.worker_failures.values())
    if explained := [failure for failure in failures if isinstance(failure, OxherdError)]:
        return explained[0]
    if any("WorkerHealthCheck" in type(failure).__name__ for failure in failures):
        return OxherdError(
            "A worker was killed, most often by a lack of memory or a lost node. "
            f"Repeat the command with --name {job.config.name} to continue from the last checkpoint."
        )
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


@contextmanager
def _interrupt_as_request() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM only sets the event. A second one interrupts."""
    interrupted = threading.Event()

    def handle(number: int, frame: Any) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield interrupted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

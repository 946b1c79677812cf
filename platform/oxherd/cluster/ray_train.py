"""One run on the cluster, through lost workers and changes of size, to its end."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace

from oxherd.cluster.connect import Cluster
from oxherd.cluster.interrupts import interrupt_as_request
from oxherd.cluster.placement import cluster_nodes, resized, worker_resources
from oxherd.cluster.process import WorkerLost
from oxherd.cluster.restarts import Restarts
from oxherd.cluster.spares import Spares
from oxherd.cluster.worker_group import WorkerGroup
from oxherd.errors import OxherdError
from oxherd.training.events import Event, Finished, Notice, Started
from oxherd.training.job import Job
from oxherd.training.meter import Diverged

USUAL_SILENCE_SECONDS = 90
SILENT = "No step for a while: the workers are evaluating, compiling or waiting for S3. --verbose shows their logs."
SECONDS_TO_FIND_ROOM = 5  # which includes Ray taking back the resources of the group before


def train_on_cluster(job: Job, cluster: Cluster, on_event: Callable[[Event], None]) -> Finished:
    """The job's config must be placed. Ctrl-C or SIGTERM saves a checkpoint, then raises KeyboardInterrupt."""
    how_to_continue = f"To continue from the last checkpoint, repeat the command with --name {job.config.name}"
    with interrupt_as_request() as interrupted:
        supervisor = _Supervisor(job, cluster, on_event, interrupted)
        while not interrupted.is_set():
            try:
                if finished := supervisor.attempt():
                    return finished
            except WorkerLost as error:
                if not supervisor.restarts.allow_one_more(job.config.max_restarts):
                    tried = f"{job.config.max_restarts} restarts (--max-restarts) reached no new checkpoint"
                    raise OxherdError(f"{error} {tried}. {how_to_continue}") from None
                on_event(Notice(f"{error} Starting again from the last checkpoint."))
            except Diverged:
                raise
            except OxherdError as error:
                advice = f" {how_to_continue}" if supervisor.restarts.saved_step else ""
                raise OxherdError(f"{error}{advice}") from None
    raise KeyboardInterrupt(how_to_continue)


class _Supervisor:
    def __init__(
        self, job: Job, cluster: Cluster, on_event: Callable[[Event], None], interrupted: threading.Event
    ) -> None:
        self._job, self._cluster, self._on_event, self._interrupted = job, cluster, on_event, interrupted
        self._resources = worker_resources(job.config, cluster_nodes())
        self._counts = job.config.worker_counts()
        self.restarts = Restarts()

    def attempt(self) -> Finished | None:
        """None if it was stopped, to leave or to grow."""
        count = self._count_with_room()
        job = replace(self._job, config=resized(self._job.config, count))
        finished, spares, stopping = None, None, False
        explain_at = time.monotonic() + USUAL_SILENCE_SECONDS
        with ExitStack() as stack:
            workers = WorkerGroup(job, self._cluster, self._resources, patient=count == self._counts[0])
            stack.callback(workers.close)
            while not workers.ended:
                for event in workers.poll():
                    self._note(event, count)
                    explain_at = time.monotonic() + USUAL_SILENCE_SECONDS
                    if isinstance(event, Started):  # not before, or they would take the group's own room
                        spares = stack.enter_context(closing(Spares(self._counts[-1] - count, self._resources)))
                    finished = event if isinstance(event, Finished) else finished
                if time.monotonic() > explain_at:
                    unstarted = f"Still waiting for {count} x {job.config.device}. See `ray status`."
                    self._on_event(Notice(SILENT if spares else unstarted))
                    explain_at = math.inf
                if spares is None:
                    if self._interrupted.is_set():  # nothing to save yet
                        return None
                elif not stopping and not finished and (reason := self._reason_to_stop(count, spares)):
                    self._on_event(Notice(reason))
                    workers.request_stop()
                    stopping = True
        return finished

    def _note(self, event: Event, count: int) -> None:
        self._on_event(event)
        self.restarts.note(event)
        if isinstance(event, Started) and len(self._counts) > 1:
            self._on_event(Notice(f"Training on {count} of up to {self._counts[-1]} workers."))

    def _reason_to_stop(self, count: int, spares: Spares) -> str | None:
        if self._interrupted.is_set():
            return "Saving a checkpoint. Press Ctrl-C again to leave without it."
        if self._most_within(count + spares.granted()) > count:
            return "There is room for more workers. Saving a checkpoint, to start again with them."
        return None

    def _count_with_room(self) -> int:
        if len(self._counts) == 1:
            return self._counts[0]
        with closing(Spares(self._counts[-1], self._resources)) as spares:
            return self._most_within(spares.granted(SECONDS_TO_FIND_ROOM))

    def _most_within(self, room: int) -> int:
        return max((count for count in self._counts if count <= room), default=self._counts[0])

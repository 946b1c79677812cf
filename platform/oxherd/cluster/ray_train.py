"""An attempt at a run on Ray Train, which follows the cluster's size and leaves a node that is being drained."""

import math
import threading
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace

from oxherd.cluster.connect import Cluster
from oxherd.cluster.reservation import SECONDS_TO_FIND_ROOM, Reservation, wait_for_room
from oxherd.cluster.worker_group import NotStarted, WorkerGroup
from oxherd.training.events import Event, Finished, Notice, Started
from oxherd.training.job import Job
from oxherd.training.outcome import Attempt

USUAL_SILENCE_SECONDS = 90
SILENT = (
    "No training step has finished for a while. The workers may be starting, evaluating or waiting for S3. "
    "--verbose shows their logs."
)


def train_on_cluster(job: Job, stop: threading.Event, cluster: Cluster) -> Attempt:
    """Workers that stop by themselves, or to grow, have saved. So they start again without that counting as a loss."""
    placement = job.placement
    while room := (yield from wait_for_room(placement.resources, placement.counts[0], placement.counts[-1], stop)):
        sized = replace(job, placement=replace(placement, workers=_most_within(placement.counts, room)))
        try:
            if (yield from _with_one_group(sized, stop, cluster)):
                return
        except NotStarted:
            with closing(Reservation(placement.resources, sized.placement.workers)) as reservation:
                if reservation.granted(SECONDS_TO_FIND_ROOM):  # otherwise another job was quicker to take the room
                    raise


def _with_one_group(job: Job, stop: threading.Event, cluster: Cluster) -> Generator[Event | None, None, bool]:
    """Returns whether the run finished."""
    counts, count = job.placement.counts, job.placement.workers
    spares, is_finished, is_stopping = None, False, False
    explain_at = time.monotonic() + USUAL_SILENCE_SECONDS
    with ExitStack() as stack:
        workers = stack.enter_context(closing(WorkerGroup(job, cluster)))
        while not workers.ended:
            for event in workers.poll():
                yield event
                explain_at = time.monotonic() + USUAL_SILENCE_SECONDS
                is_finished = is_finished or isinstance(event, Finished)
                if isinstance(event, Started):  # not before, or the spares would take the group's own room
                    spares = Reservation(job.placement.resources, singly=counts[-1] - count)
                    stack.callback(spares.close)
                    if len(counts) > 1:
                        yield Notice(f"Training on {count} of up to {counts[-1]} workers.")
            if time.monotonic() > explain_at:
                yield Notice(SILENT)
                explain_at = math.inf
            if spares is None and stop.is_set():  # nothing to save yet
                return False
            if spares and not (is_stopping or is_finished):
                if can_grow := _most_within(counts, count + spares.granted()) > count:
                    yield Notice("More workers are available. Saving a checkpoint, to restart with them.")
                if is_stopping := can_grow or stop.is_set():
                    workers.request_stop()
            yield None
    return is_finished


def _most_within(counts: tuple[int, ...], room: int) -> int:
    return max(count for count in counts if count <= room)

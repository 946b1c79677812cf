"""One run on the cluster, from start to end."""

import math
import time
from collections.abc import Callable
from contextlib import closing

from oxherd.cluster.connect import Cluster
from oxherd.cluster.interrupts import interrupt_as_request
from oxherd.cluster.worker_group import WorkerGroup, WorkerLost
from oxherd.training.events import Event, Finished
from oxherd.training.job import Job

USUAL_START_SECONDS = 90


def train_on_cluster(
    job: Job, cluster: Cluster, on_event: Callable[[Event], None], notify: Callable[[str], None]
) -> Finished:
    """The job's config must be placed. Ctrl-C or SIGTERM saves a checkpoint, then raises KeyboardInterrupt."""
    how_to_continue = f"To continue from the last checkpoint, repeat the command with --name {job.config.name}"
    event, stopping, explain_at = None, False, time.monotonic() + USUAL_START_SECONDS
    try:
        with closing(WorkerGroup(job, cluster)) as workers, interrupt_as_request() as interrupted:
            while not workers.ended:
                for event in workers.poll():
                    on_event(event)
                if event is None and time.monotonic() > explain_at:
                    notify(f"Still waiting for {job.config.workers} x {job.config.device}. See `ray status`.")
                    explain_at = math.inf
                if interrupted.is_set() and not stopping:
                    if event is None:  # nothing to save yet
                        raise KeyboardInterrupt
                    notify("Saving a checkpoint. Press Ctrl-C again to leave without it.")
                    workers.request_stop()
                    stopping = True
    except WorkerLost as error:
        raise WorkerLost(f"{error} {how_to_continue}") from None
    if not isinstance(event, Finished):
        raise KeyboardInterrupt(how_to_continue)
    return event

"""What each Ray Train worker runs."""

import pickle
import time
import traceback
from typing import Any

import ray
import ray.train
import ray.train.torch

from oxherd.cluster.nodes import DRAINED
from oxherd.cluster.rendezvous import join_process_group
from oxherd.cluster.visibility import require_job_visible
from oxherd.errors import OxherdError
from oxherd.model.devices import pick_device
from oxherd.training.events import Event, Notice, Stepped
from oxherd.training.job import Job
from oxherd.training.process import train_as
from oxherd.training.world import World

SECONDS_BETWEEN_BARE_STEPS = 0.25  # a step without metrics only moves the progress bar
SECONDS_BETWEEN_ASKING = 2
GPU_STEPS_BETWEEN_POLLS = 10  # agreeing whether to stop makes the host wait for the device


class WorkerCrashed(Exception):
    """A bug, with its traceback as the message. It must not be taken for one of Ray's reports of a dead worker."""


def run_worker(arguments: dict[str, Any]) -> None:
    try:
        _train(ray.get(arguments["job"]), _Sender(arguments["mailbox"]), arguments["rendezvous"])
    except OxherdError:
        raise
    except Exception:
        raise WorkerCrashed(traceback.format_exc()) from None


def _train(job: Job, sender: "_Sender", rendezvous: str | None) -> None:
    pick_device(job.placement.device)  # Ray trusts a node that claims a GPU, although its driver may be broken
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    world = World(context.get_world_rank(), context.get_world_size(), device)
    require_job_visible(job)
    if world.size > 1:
        world = join_process_group(world, rendezvous, job.config.outage_minutes)
    poll_every, asked_at = GPU_STEPS_BETWEEN_POLLS if device.type == "cuda" else 1, time.monotonic()

    def stops_after(event: Event) -> bool:
        """All workers ask about a drain together, as Ray demands, so the leader's clock decides when."""
        nonlocal asked_at
        if not isinstance(event, Stepped) or event.step % poll_every:
            return False
        must_stop, is_time = world.from_leader((sender.must_stop, time.monotonic() - asked_at > SECONDS_BETWEEN_ASKING))
        if must_stop or not is_time or rendezvous:  # the embedded cluster, which has that file, is never drained
            return must_stop
        asked_at = time.monotonic()
        if (is_drained := ray.train.get_preemption_info() is not None) and world.is_leader:
            sender.send(Notice(DRAINED.format(step=event.step)))
        return is_drained

    for event in train_as(job, world, stops_after):
        if world.is_leader:
            sender.send(event)
    sender.finish()


class _Sender:
    """Never waits for the driver's answer to a letter, but takes it when the next one is sent."""

    def __init__(self, mailbox: Any) -> None:
        self._mailbox, self._sent_at = mailbox, 0.0
        self._answer = mailbox.put.remote(None)
        self.must_stop: bool = ray.get(self._answer)  # raises if the driver gave up while this worker was starting

    def send(self, event: Event) -> None:
        is_bare = isinstance(event, Stepped) and not event.metrics
        if is_bare and time.monotonic() - self._sent_at < SECONDS_BETWEEN_BARE_STEPS:
            return
        if ray.wait([self._answer], timeout=0)[0]:
            self.must_stop = ray.get(self._answer)
        self._answer, self._sent_at = self._mailbox.put.remote(pickle.dumps(event)), time.monotonic()

    def finish(self) -> None:
        ray.get(self._answer)  # a letter still on its way would die with this worker

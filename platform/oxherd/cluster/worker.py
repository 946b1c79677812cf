"""What each Ray Train worker runs."""

import pickle
import time
from contextlib import closing
from typing import Any

import ray
import ray.train
import ray.train.torch

from oxherd.cluster.process import explaining_failures, set_up_process
from oxherd.cluster.rendezvous import join_process_group
from oxherd.training.events import Event, Stepped
from oxherd.training.job import Job
from oxherd.training.loop import train
from oxherd.training.state import State
from oxherd.training.world import World

SECONDS_BETWEEN_BARE_STEPS = 0.25  # a step without metrics only moves the progress bar
GPU_STEPS_BETWEEN_POLLS = 10  # agreeing whether to stop makes the host wait for the device


def run_worker(arguments: dict[str, Any]) -> None:
    job: Job = ray.get(arguments["job"])
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    world = World(context.get_world_rank(), context.get_world_size(), device)
    sender, poll_every = _Sender(arguments["mailbox"]), GPU_STEPS_BETWEEN_POLLS if device.type == "cuda" else 1
    with explaining_failures(job.config):
        set_up_process(job, device)
        if world.size > 1:
            join_process_group(world, arguments["rendezvous"], job.config.outage_minutes)
        with closing(train(State(job, device), world)) as events:
            for event in events:
                if world.is_leader:
                    sender.send(event)
                if isinstance(event, Stepped) and event.step % poll_every == 0 and world.from_leader(sender.must_stop):
                    break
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

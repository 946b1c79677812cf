"""What each Ray Train worker runs."""

import pickle
from typing import Any

import ray
import ray.train
import ray.train.torch
from torch import distributed

from oxherd.cluster.process import explaining_memory_errors, set_up_process
from oxherd.training.checkpoint import save_checkpoint
from oxherd.training.events import Saved, Stepped
from oxherd.training.job import Job
from oxherd.training.loop import train
from oxherd.training.state import State
from oxherd.training.world import World


def run_worker(arguments: dict[str, Any]) -> None:
    job: Job = ray.get(arguments["job"])
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    world = World(context.get_world_rank(), context.get_world_size(), device)
    set_up_process(job, device)
    if arguments["rendezvous"] and world.size > 1:
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, arguments["rendezvous"], rank=world.rank, world_size=world.size)
    with explaining_memory_errors(job.config):
        _train_and_report(State(job, device), world, arguments["mailbox"])


def _train_and_report(state: State, world: World, mailbox: Any) -> None:
    for event in train(state, world):
        reply = mailbox.put.remote(pickle.dumps(event)) if world.is_leader else None
        # The driver's answer is only awaited where the step has waited for the device anyway, and the state is whole.
        between_epochs = isinstance(event, Saved)
        within_epoch = isinstance(event, Stepped) and event.metrics and not event.ends_epoch
        if (between_epochs or within_epoch) and world.from_leader(reply and ray.get(reply)):
            if within_epoch and world.is_leader:
                save_checkpoint(state)
            break
    if reply:
        ray.get(reply)  # a letter still on its way would die with this worker

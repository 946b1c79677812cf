"""What each Ray Train worker runs."""

import pickle
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from torch import distributed

from oxherd.errors import OxherdError
from oxherd.training.checkpoint import save_checkpoint
from oxherd.training.events import Saved, Stepped
from oxherd.training.job import Job
from oxherd.training.loop import train
from oxherd.training.state import State
from oxherd.training.world import World


def run_worker(arguments: dict[str, Any]) -> None:
    job: Job = ray.get(arguments["job"])
    torch.set_num_threads(job.config.threads or 1)
    world = _join_world(arguments["rendezvous"])
    try:
        _train_and_report(State(job, world.device), world, arguments["mailbox"])
    except torch.OutOfMemoryError as error:
        raise OxherdError(
            f"The GPU ran out of memory. --optim.accumulate {2 * job.config.optim.accumulate} halves what a pass needs "
            "and keeps the batch; a smaller --image-size also helps."
        ) from error


def _join_world(rendezvous: str | None) -> World:
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    world = World(context.get_world_rank(), context.get_world_size(), device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if rendezvous and world.size > 1:
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, rendezvous, rank=world.rank, world_size=world.size)
    return world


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

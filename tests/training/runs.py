"""Running the loop without Ray, in this process or in several."""

import os
from contextlib import closing

import torch
from torch import distributed, multiprocessing

from oxherd.training.events import Stepped
from oxherd.training.feed import training_batches
from oxherd.training.loop import train
from oxherd.training.state import State
from oxherd.training.step import Stepper
from oxherd.training.world import World

ALONE = World()

# New processes come from a server that has imported these once. A plain fork would lose the scorer's threads.
multiprocessing.set_forkserver_preload(["oxherd.training.loop", "torch._dynamo"])


def run(job, world=ALONE, until=lambda event: False):
    state, events = State(job, world.device), []
    with closing(train(state, world)) as loop:
        for event in loop:
            events.append(event)
            if until(event):
                break
    return state, events


def after_step(step):
    return lambda event: isinstance(event, Stepped) and event.step == step


def of_kind(events, kind):
    return [event for event in events if isinstance(event, kind)]


def first_batches(state, world=ALONE):
    batches = training_batches(state, world)
    return [next(batches) for _ in range(state.job.config.optim.accumulate)]


def gradients(job, world=ALONE, without_boxes=()):
    """Of the first step. The ranks in `without_boxes` get background images only."""
    state = State(job, world.device)
    batches = first_batches(state, world)
    share = job.config.batch_size // 2
    for batch in batches:
        slots = torch.arange(len(batch.labels)) + world.rank * share
        batch.labels[torch.isin(slots // share, torch.tensor(without_boxes, dtype=torch.long))] = -1
    Stepper(state, world).backward(batches, l1_weight=1.0)
    return torch.cat([gradient.flatten() for gradient in state.optimizer.gradients])


def final_tensors_and_events(job, world=ALONE):
    state, events = run(job, world)
    return state.tensors(), events


def in_workers(count, folder, calls):
    """For each rank, the result of each named call: (function, job, keywords)."""
    torch.save(calls, folder / "calls.pt")
    multiprocessing.start_processes(_worker, (count, folder), count, start_method="forkserver")
    return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(count)]


def _worker(rank, count, folder):
    calls = torch.load(folder / "calls.pt", weights_only=False)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", (folder / "rendezvous").as_uri(), rank=rank, world_size=count)
    results = {name: function(job, World(rank, count), **keywords) for name, (function, job, keywords) in calls.items()}
    torch.save(results, folder / f"{rank}.pt")
    distributed.destroy_process_group()

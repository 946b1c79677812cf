"""Batches on their way from the loader to the device."""

from collections import deque
from collections.abc import Iterator
from itertools import count

import torch
from torch.nn import functional as F

from oxherd.data.sampling.loader import Batch, load_batches
from oxherd.training.samples import augmenter_for
from oxherd.training.state import State
from oxherd.training.world import World
from oxherd_models.boxes import PADDING

FEWEST_BOX_SLOTS = 16


def training_batches(state: State, world: World) -> Iterator[Batch]:
    """This worker's passes, from the state's step to the end of the run."""
    config, first = state.job.config, state.progress.steps
    steps = count(first) if config.minutes else range(first, state.schedule.steps)  # a clock may move the end
    batches = load_batches(
        augmenter_for(state.job, state.job.dataset.split("train"), config.image_cache),
        (request for step in steps for request in state.schedule.requests(step, world.rank, world.size)),
        processes=state.job.placement.loader_processes,
        largest=state.schedule.largest_request(world.size),
        device=world.device,
    )
    return _on_gpu(batches, world.device) if world.device.type == "cuda" else batches


def _on_gpu(batches: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """The host runs ahead of a GPU, so a copy on a stream of its own overlaps the steps that are still queued.

    What that stream wrote is kept until the other has read it. `record_stream` would do so too, but after a GPU error
    it aborts the process.
    """
    copying, arrivals = torch.cuda.Stream(device), deque[tuple[torch.cuda.Event, Batch]]()
    while True:
        while arrivals and arrivals[0][0].query():
            arrivals.popleft()
        with torch.cuda.stream(copying):
            if (arrived := next(batches, None)) is None:
                return
        computing = torch.cuda.current_stream(device)
        computing.wait_stream(copying)
        batch = Batch(*(tensor.clone() for tensor in arrived))
        arrivals.append((computing.record_event(), arrived))
        yield batch


def with_few_shapes(batch: Batch) -> Batch:
    """Pads the boxes to a power of two, so that the loss is compiled a few times, and memory is reused."""
    slots = batch.labels.shape[1]
    extra = max(1 << (slots - 1).bit_length(), FEWEST_BOX_SLOTS) - slots
    return Batch(batch.images, F.pad(batch.boxes, (0, 0, 0, extra)), F.pad(batch.labels, (0, extra), value=PADDING))

"""Batches on their way from the loader to the device."""

from collections.abc import Iterator

import torch
from torch.nn import functional as F

from oxherd.data.sampling.augment import Augmenter
from oxherd.data.sampling.loader import Batch, load_batches
from oxherd.data.sampling.order import SampleOrder
from oxherd.data.store.image_cache import ImageCache
from oxherd.training.schedule import Schedule
from oxherd.training.state import State
from oxherd.training.world import World
from oxherd_models.boxes import PADDING

FEWEST_BOX_SLOTS = 16


def training_batches(state: State, schedule: Schedule, world: World) -> Iterator[Batch]:
    """This worker's passes, from the state's step to the end of the run."""
    config, dataset = state.job.config, state.job.dataset
    decoded = ImageCache.if_it_fits(dataset, config.image_size, config.image_cache)
    order = SampleOrder(dataset.split("train"), config.seed, config.augment.oversample)
    steps = range(state.progress.steps, schedule.steps)
    batches = load_batches(
        Augmenter(order, config.augment, config.seed, config.image_size, decoded),
        (request for step in steps for request in schedule.requests(step, world.rank, world.size)),
        processes=state.job.placement.loader_processes,
        largest=schedule.largest_request(world.size),
        device=world.device,
    )
    return _on_gpu(batches, world.device) if world.device.type == "cuda" else batches


def _on_gpu(batches: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """The host runs ahead of a GPU, so a copy on a stream of its own overlaps the steps that are still queued."""
    copying = torch.cuda.Stream(device)
    while True:
        with torch.cuda.stream(copying):
            if (copied := next(batches, None)) is None:
                return
        computing = torch.cuda.current_stream(device)
        computing.wait_stream(copying)
        for tensor in copied:
            tensor.record_stream(computing)
        yield copied


def with_few_shapes(batch: Batch) -> Batch:
    """Pads the boxes to a power of two, so that the loss is compiled a few times, and memory is reused."""
    slots = batch.labels.shape[1]
    extra = max(1 << (slots - 1).bit_length(), FEWEST_BOX_SLOTS) - slots
    return Batch(batch.images, F.pad(batch.boxes, (0, 0, 0, extra)), F.pad(batch.labels, (0, extra), value=PADDING))

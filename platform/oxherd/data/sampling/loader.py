"""Batches of augmented samples. A request says everything about its batch, so the loader has no state to save."""

import errno
import math
import mmap
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from oxherd.data.sampling.augment import Augmenter
from oxherd.errors import OxherdError
from oxherd.storage.retries import outage_minutes, waiting_out_outages
from oxherd_models.boxes import PADDING

BATCHES_AHEAD = 2  # for each process


class BatchRequest(NamedTuple):
    positions: range  # step x global batch + slot
    side: int  # the longer one
    plain: bool


class Batch(NamedTuple):
    images: Tensor  # [batch, height, width, 3], BGR uint8
    boxes: Tensor  # [batch, boxes, 4], float32
    labels: Tensor  # [batch, boxes], class indices, IGNORED or PADDING


@dataclass(frozen=True)
class Batches:
    augmenter: Augmenter

    def shape(self, request: BatchRequest) -> tuple[int, ...]:
        return len(request.positions), *self.augmenter.canvas_shape(request.side), 3

    def __getitem__(self, request: BatchRequest) -> Batch:
        return self.draw(request, torch.empty(self.shape(request), dtype=torch.uint8))

    def draw(self, request: BatchRequest, images: Tensor) -> Batch:
        samples = [
            self.augmenter.draw(position, request.plain, canvas)
            for position, canvas in zip(request.positions, images.numpy(), strict=True)
        ]
        slots = max(1, *(len(sample.classes) for sample in samples))
        boxes, labels = torch.zeros(len(samples), slots, 4), torch.full((len(samples), slots), PADDING)
        for index, sample in enumerate(samples):
            boxes.numpy()[index, : len(sample.classes)] = sample.boxes
            labels.numpy()[index, : len(sample.classes)] = sample.classes
        return Batch(images, boxes, labels)


class _Ring:
    """Memory that forked loaders draw into, with a slot for each batch that can be on its way.

    Torch would copy each batch into /dev/shm, which has 64 MB in Docker. When that is full, the error is lost in the
    queue's thread and the batch never comes.
    """

    def __init__(self, slots: int, largest: tuple[int, ...]) -> None:
        memory = mmap.mmap(-1, slots * math.prod(largest))  # shared, and taken only when it is first written
        self._slots = torch.frombuffer(memory, dtype=torch.uint8).view(slots, -1)

    def images(self, number: int, shape: tuple[int, ...]) -> Tensor:
        return self._slots[number % len(self._slots), : math.prod(shape)].view(shape)


class _InRing(NamedTuple):
    number: int
    shape: tuple[int, ...]
    boxes: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class _Loading(Dataset[Batch | _InRing | OxherdError]):
    """A user's error is returned, as a loader process would wrap it in a traceback."""

    batches: Batches
    ring: _Ring | None
    outage_minutes: float = field(default_factory=outage_minutes)  # a process that is not forked knows of none

    def __getitem__(self, numbered: tuple[int, BatchRequest]) -> Batch | _InRing | OxherdError:
        number, request = numbered
        try:
            with waiting_out_outages(self.outage_minutes):
                if not self.ring:
                    return self.batches[request]
                shape = self.batches.shape(request)
                _, boxes, labels = self.batches.draw(request, self.ring.images(number, shape))
                return _InRing(number, shape, boxes.numpy(), labels.numpy())
        except OxherdError as error:
            return error


def load_batches(
    augmenter: Augmenter,
    requests: Iterable[BatchRequest],
    processes: int,
    largest: BatchRequest,
    device: torch.device | str = "cpu",
) -> Iterator[Batch]:
    """`largest` has as many images, and as long a side, as any request."""
    cv2.setNumThreads(1)  # its thread pool would fight torch's for the cores, and does not survive a fork
    # From Python 3.14 a process is no longer forked by default, and would take seconds to import everything again.
    forks, batches = processes > 0 and sys.platform == "linux", Batches(augmenter)
    # The loader asks for one more batch just before it hands one over.
    ring = _Ring(BATCHES_AHEAD * processes + 1, batches.shape(largest)) if forks else None
    loader = DataLoader(
        _Loading(batches, ring),
        batch_size=None,
        sampler=enumerate(requests),
        num_workers=processes,
        prefetch_factor=BATCHES_AHEAD if processes else None,
        collate_fn=_as_it_is,
        worker_init_fn=_leave_process_group,
        multiprocessing_context="fork" if forks else None,
    )

    def receive(loaded: Batch | _InRing | OxherdError) -> Batch:
        if isinstance(loaded, OxherdError):
            raise loaded
        if isinstance(loaded, _InRing):
            assert ring
            images = ring.images(loaded.number, loaded.shape)
            loaded = Batch(images, torch.from_numpy(loaded.boxes), torch.from_numpy(loaded.labels))
        return Batch(*(tensor.to(device, copy=forks) for tensor in loaded))  # from here on, the slot is free

    try:
        return map(receive, loader)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EROFS):
            raise
        raise OxherdError(
            f"The loader's processes cannot make their locks in /dev/shm: {error.strerror}. Free or enlarge it "
            "(Docker: --shm-size), or pass --loader-processes 0."
        ) from error


def _leave_process_group(worker: int) -> None:
    """Ctrl-C and `timeout` signal the whole group, and training needs its loader until it has saved."""
    os.setpgid(0, 0)


def _as_it_is(loaded: Any) -> Any:
    return loaded

"""Batches of augmented samples. A request says everything about its batch, so the loader has no state to save."""

import errno
import mmap
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from io import FileIO
from multiprocessing.reduction import DupFd
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from oxherd.data.sampling.augment import Augmenter
from oxherd.data.store.memory_file import memory_file
from oxherd.errors import OxherdError
from oxherd.storage.retries import outage_minutes, waiting_out_outages
from oxherd_models.boxes import PADDING


class BatchRequest(NamedTuple):
    positions: range  # step x global batch + slot
    side: int  # the longer one
    plain: bool


class Batch(NamedTuple):
    images: Tensor  # [batch, height, width, 3], BGR uint8
    boxes: Tensor  # [batch, boxes, 4], float32
    labels: Tensor  # [batch, boxes], class indices, IGNORED or PADDING


@dataclass(frozen=True)
class Batches(Dataset[Batch]):
    augmenter: Augmenter

    def __getitem__(self, request: BatchRequest) -> Batch:
        images = torch.empty(len(request.positions), *self.augmenter.canvas_shape(request.side), 3, dtype=torch.uint8)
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


@dataclass(frozen=True)
class _BatchesOrErrors(Dataset[Batch | OxherdError]):
    """A user's error is returned, as a loader process would wrap it in a traceback."""

    batches: Batches
    outage_minutes: float = field(default_factory=outage_minutes)  # a process that is not forked knows of none

    def __getitem__(self, request: BatchRequest) -> Batch | OxherdError:
        try:
            with waiting_out_outages(self.outage_minutes):
                return self.batches[request]
        except OxherdError as error:
            return error


def load_batches(augmenter: Augmenter, requests: Iterable[BatchRequest], processes: int, pin: bool) -> Iterator[Batch]:
    cv2.setNumThreads(1)  # its thread pool would fight torch's for the cores, and does not survive a fork
    # From Python 3.14 a process is no longer forked by default, and would take seconds to import everything again.
    forks = processes > 0 and sys.platform == "linux"
    loader = DataLoader(
        _BatchesOrErrors(Batches(augmenter)),
        batch_size=None,
        sampler=requests,
        num_workers=processes,
        collate_fn=_pack if forks else None,
        worker_init_fn=_leave_process_group,
        pin_memory=pin,
        multiprocessing_context="fork" if forks else None,
    )
    try:
        return map(_raise_if_error, loader)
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


class _BatchInTransit:
    """A batch on its way from a loader process, which arrives as a `Batch`.

    Torch would send the tensors through /dev/shm, which has 64 MB in Docker. When that is full, the error is lost in
    the queue's thread and the batch never comes.
    """

    def __init__(self, batch: Batch) -> None:
        with memory_file("oxherd-batch") as file:
            batch.images.numpy().tofile(file)
            self._contents = DupFd(file.fileno()), batch.images.shape, batch.boxes.numpy(), batch.labels.numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self._contents


def _pack(batch: Any) -> _BatchInTransit | OxherdError:
    return batch if isinstance(batch, OxherdError) else _BatchInTransit(batch)


def _unpack(descriptor: Any, shape: torch.Size, boxes: np.ndarray, labels: np.ndarray) -> Batch:
    with FileIO(descriptor.detach(), "r+") as file:
        images = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.uint8)
    return Batch(images.view(shape), torch.from_numpy(boxes), torch.from_numpy(labels))


def _raise_if_error(batch: Batch | OxherdError) -> Batch:
    if isinstance(batch, OxherdError):
        raise batch
    return batch

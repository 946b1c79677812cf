"""Batches of augmented samples. A request says everything about its batch, so the loader has no state to save."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from oxherd.data.augment import Augmenter
from oxherd.errors import OxherdError
from oxherd.outages import outlast
from oxherd_models.boxes import PADDING


class BatchRequest(NamedTuple):
    positions: range  # step x global batch + slot
    side: int  # the longer one
    plain: bool


class Batch(NamedTuple):
    images: Tensor  # [batch, height, width, 3], BGR uint8
    boxes: Tensor  # [batch, boxes, 4], float32
    labels: Tensor  # [batch, boxes], class indices or PADDING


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
class _PatientBatches(Dataset[Batch | OxherdError]):
    """Waits out an outage of S3. A user's error is returned, as a loader process would wrap it in a traceback."""

    batches: Batches
    outage_minutes: float

    def __getitem__(self, request: BatchRequest) -> Batch | OxherdError:
        try:
            return outlast(lambda: self.batches[request], self.outage_minutes)
        except OxherdError as error:
            return error


def load_batches(
    augmenter: Augmenter, requests: Iterable[BatchRequest], processes: int, pin: bool, outage_minutes: float = 0
) -> Iterator[Batch]:
    cv2.setNumThreads(1)  # its thread pool would fight torch's for the cores, and does not survive a fork
    source = _PatientBatches(Batches(augmenter), outage_minutes)
    # From Python 3.14 a process is no longer forked by default, and would take seconds to import everything again.
    start = "fork" if processes and sys.platform == "linux" else None
    loader = DataLoader(
        source, batch_size=None, sampler=requests, num_workers=processes, pin_memory=pin, multiprocessing_context=start
    )
    return map(_raising, loader)


def _raising(batch: Batch | OxherdError) -> Batch:
    if isinstance(batch, OxherdError):
        raise batch
    return batch

"""What a run trained on, and which cells SimOTA chose for each box."""

from typing import Any

import cv2
import numpy as np
import torch

from oxherd.data.dataset import Dataset
from oxherd.data.sampling.loader import Batch, Batches, BatchRequest
from oxherd.model.folder import Model
from oxherd.training.job import Job
from oxherd.training.samples import augmenter_for
from oxherd_models.boxes import Targets
from oxherd_models.grid import make_grid
from oxherd_models.simota import BACKGROUND, SimOTA, assign
from oxherd_runtime.drawing import Pixels, as_jpeg, colour_of, draw_boxes, side_by_side

AUGMENTED, AUGMENTED_SIDE = 12, 400
ASSIGNED, ASSIGNED_SIDE = 2, 800  # few, because the network has to run on them


def augmented_batch(job: Job) -> bytes:
    """As a JPEG file."""
    batch, tiles = _first_samples(job, AUGMENTED, plain=False), []
    for image, boxes, labels in zip(*(field.numpy() for field in batch), strict=True):
        is_box = labels >= 0
        names = [job.dataset.classes[label] for label in labels[is_box]]
        boxes = boxes[is_box] * AUGMENTED_SIDE / job.config.image_size
        tiles.append(draw_boxes(_resized(image, AUGMENTED_SIDE), boxes, map(colour_of, labels[is_box]), names))
    return as_jpeg(side_by_side(tiles, columns=4))


@torch.inference_mode()
def assignment(job: Job, model: Model) -> bytes:
    """As a JPEG file. A dot is the centre of a cell, in its box's colour, and is larger the coarser its level."""
    batch, side = _first_samples(job, ASSIGNED, plain=True), job.config.image_size
    predictions, grid = model.network().eval()(batch.images.permute(0, 3, 1, 2)), make_grid(*batch.images.shape[1:3])
    matches = assign(predictions, Targets(batch.boxes, batch.labels), grid, SimOTA(**job.config.assign.model_dump()))
    scale, tiles = ASSIGNED_SIDE / side, []
    for image, boxes, labels, match in zip(*(field.numpy() for field in (*batch, matches)), strict=True):
        tile: Any = _resized(image, ASSIGNED_SIDE) // 2  # dimmed, so that the dots stand out
        indices = np.flatnonzero(labels >= 0).tolist()
        captions = [f"{job.dataset.classes[labels[index]]}: {(match == index).sum()}" for index in indices]
        draw_boxes(tile, boxes[indices] * scale, map(colour_of, indices), captions)
        for cell in np.flatnonzero(match != BACKGROUND)[::-1]:
            column, row, stride = grid.cells[cell].tolist()
            centre = round((column + 0.5) * stride * scale), round((row + 0.5) * stride * scale)
            cv2.circle(tile, centre, 2 + int(stride) // 4, colour_of(match[cell]), cv2.FILLED, cv2.LINE_AA)
        tiles.append(tile)
    return as_jpeg(side_by_side(tiles, columns=ASSIGNED))


def _first_samples(job: Job, count: int, plain: bool) -> Batch:
    """From the first shard alone, so that a driver never fetches more of a remote dataset than that."""
    config, manifest = job.config, job.dataset.manifest.model_copy(deep=True)
    del manifest.splits["train"].shards[1:]
    split = Dataset(job.dataset.location, manifest, job.dataset.settings).split("train")
    augmenter = augmenter_for(job, split, config.image_cache if config.tile else 0)  # a large image is slow to decode
    return Batches(augmenter)[BatchRequest(range(count), config.image_size, plain)]


def _resized(image: Pixels, side: int) -> Any:
    scale = side / max(image.shape)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)

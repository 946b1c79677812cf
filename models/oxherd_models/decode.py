"""The head's output, and the conversion between its offsets and boxes in pixels."""

from typing import NamedTuple

import torch
from torch import Tensor

MAX_LOG_SIZE = 12.0  # over a million pixels; keeps exp(), and so areas and gradients, finite


class Predictions(NamedTuple):
    """Raw outputs, in the order of `Grid.cells`."""

    offsets: Tensor  # [batch, cells, 4]: tx, ty, tw, th
    objectness: Tensor  # [batch, cells], logits
    classes: Tensor  # [batch, cells, classes], logits


class Decoded(NamedTuple):
    """Each cell's best guess, before any threshold or NMS."""

    boxes: Tensor  # [..., cells, 4]: x1, y1, x2, y2 in the input's pixels
    scores: Tensor  # [..., cells]: objectness x the best class's probability
    classes: Tensor  # [..., cells], indices


def decode(predictions: Predictions, cells: Tensor) -> Decoded:
    logits, classes = predictions.classes.max(dim=2)
    return Decoded(
        decode_boxes(predictions.offsets, cells), predictions.objectness.sigmoid() * logits.sigmoid(), classes
    )


def decode_boxes(offsets: Tensor, cells: Tensor) -> Tensor:
    """[..., 4] offsets and their [..., 3] cells -> [..., 4] boxes: x1, y1, x2, y2 in pixels."""
    position, stride = cells[..., :2], cells[..., 2:]
    centre = (position + offsets[..., :2]) * stride
    half_size = offsets[..., 2:].clamp(max=MAX_LOG_SIZE).exp() * (stride / 2)
    return torch.cat([centre - half_size, centre + half_size], dim=-1)


def encode_boxes(boxes: Tensor, cells: Tensor) -> Tensor:
    """The offsets that decode to these boxes."""
    position, stride = cells[..., :2], cells[..., 2:]
    centre, size = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    return torch.cat([centre / stride - position, (size / stride + 1e-8).log()], dim=-1)

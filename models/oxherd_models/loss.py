"""The YOLOX loss."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from oxherd_models.boxes import FIRST_SOURCE, IGNORED, MOST_SOURCE_AREAS, PADDING, Targets, iou
from oxherd_models.decode import Predictions, decode_boxes, encode_boxes
from oxherd_models.grid import Grid
from oxherd_models.simota import BACKGROUND, SimOTA, assign, locate_cells
from oxherd_models.sizes import STRIDES
from oxherd_models.slots import take, true_positions


class LossSums(NamedTuple):
    """Scalars summed over a batch. The loss is `total` over the positives of every worker and accumulated batch."""

    box: Tensor  # already times its λ
    objectness: Tensor
    classes: Tensor
    l1: Tensor
    positives: Tensor

    @property
    def total(self) -> Tensor:
        return self.box + self.objectness + self.classes + self.l1


def yolox_loss(
    predictions: Predictions, targets: Targets, grid: Grid, simota: SimOTA, box_weight: float, l1_weight: Tensor | float
) -> LossSums:
    """Computed in at least float32, whatever the network ran in."""
    dtype = torch.promote_types(targets.boxes.dtype, torch.float32)
    targets = targets._replace(boxes=targets.boxes.to(dtype))
    match = assign(predictions, targets, grid, simota)  # [batch, cells]

    most_positives = min(len(grid.cells), targets.labels.shape[1] * simota.top_k)
    positions, filled = true_positions(match != BACKGROUND, most_positives)  # [batch, positives]
    cells = grid.cells[positions]
    matched = take(match, positions).clamp(min=0)
    true_boxes, true_labels = take(targets.boxes, matched), take(targets.labels, matched).clamp(min=0)
    offsets, class_logits = (
        take(predictions.offsets, positions).to(dtype),
        take(predictions.classes, positions).to(dtype),
    )

    ious = iou(decode_boxes(offsets, cells), true_boxes)
    # Cross-entropy against one-hot x IoU, without building that target: softplus(z) - z x target, summed over classes.
    class_losses = (
        F.softplus(class_logits).sum(2) - class_logits.gather(2, true_labels[..., None])[..., 0] * ious.detach()
    )
    objectness = predictions.objectness.to(dtype)  # likewise, against 1 for positives and 0 for the rest
    is_ignored = _ignored_cells(targets, grid)  # [batch, cells]
    if targets.undeclared is not None:
        is_ignored = is_ignored | _undeclared_cells(predictions, targets, targets.undeclared, grid)
    is_in_loss = (match != BACKGROUND) | ~is_ignored
    l1_losses = (offsets - encode_boxes(true_boxes, cells)).abs().sum(2)

    def over_positives(losses: Tensor) -> Tensor:
        return torch.where(filled, losses, 0).sum()

    return LossSums(
        box=box_weight * over_positives(1 - ious.square()),
        objectness=torch.where(is_in_loss, F.softplus(objectness), 0).sum()
        - over_positives(take(objectness, positions)),
        classes=over_positives(class_losses),
        l1=l1_weight * over_positives(l1_losses),
        positives=filled.sum().to(dtype),
    )


def _ignored_cells(targets: Targets, grid: Grid) -> Tensor:
    """[batch, cells]: is the cell's centre inside an IGNORED box? A tiny box is first grown until it holds one."""
    low, high = targets.boxes.split(2, dim=2)
    margin = (STRIDES[0] + 1 - (high - low)).clamp(min=0) / 2
    ignored = Targets(torch.cat([low - margin, high + margin], 2), torch.where(targets.labels == IGNORED, 0, PADDING))
    inside, _ = locate_cells(ignored, grid, radius=0)
    return inside.union(grid)


def _undeclared_cells(predictions: Predictions, targets: Targets, undeclared: Tensor, grid: Grid) -> Tensor:
    """[batch, cells]: would the cell report a class that its image's source does not label?

    Objectness is shared by all classes, so such a cell cannot be called background. All others still can.
    """
    marks, slots = targets.labels.topk(min(MOST_SOURCE_AREAS, targets.labels.shape[1]), largest=False)
    inside, _ = locate_cells(
        Targets(take(targets.boxes, slots), torch.where(marks <= FIRST_SOURCE, 0, PADDING)), grid, 0
    )
    sources, reported = (FIRST_SOURCE - marks).clamp(min=0), predictions.classes.argmax(2)
    cells = torch.arange(len(grid.cells), device=marks.device).expand_as(reported)
    return (inside.contains(slice(None), cells, grid) & undeclared[sources[..., None], reported[:, None]]).any(1)

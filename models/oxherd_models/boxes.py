"""Boxes are x1, y1, x2, y2 in pixels."""

from typing import NamedTuple

import torch
from torch import Tensor

PADDING = -1  # the label of a slot that holds no box
IGNORED = -2  # the label of a crowd or a difficult object, which is neither a target nor background
# FIRST_SOURCE - n marks the area of an image from the dataset's source n, if that does not label every class.
FIRST_SOURCE = -3
MOST_SOURCE_AREAS = 5  # in one sample: a mosaic's four images, and one that is mixed in


class Targets(NamedTuple):
    """Ground truth, padded to one length (at least 1) for the whole batch."""

    boxes: Tensor  # [batch, boxes, 4]
    labels: Tensor  # [batch, boxes], class indices, IGNORED, PADDING or the mark of a source
    undeclared: Tensor | None = None  # [sources, classes]: may it have such objects without a label?

    @property
    def is_target(self) -> Tensor:
        """[batch, boxes]"""
        return self.labels >= 0


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union of two [..., 4] tensors, which broadcast against each other."""
    # Contiguous coordinates let the broadcast operations below vectorise, which makes them several times faster.
    ax1, ay1, ax2, ay2 = first.movedim(-1, 0).contiguous()
    bx1, by1, bx2, by2 = second.movedim(-1, 0).contiguous()
    width = torch.minimum(ax2, bx2).sub_(torch.maximum(ax1, bx1)).relu_()
    height = torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1)).relu_()
    overlap = width * height
    union = ((ax2 - ax1) * (ay2 - ay1) + 1e-16 + (bx2 - bx1) * (by2 - by1)).sub_(overlap)
    return overlap / union

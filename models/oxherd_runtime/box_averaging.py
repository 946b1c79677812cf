"""Several cells find each object. The weighted mean of their boxes fits it better than the box that NMS keeps."""

import numpy as np
from numpy.typing import NDArray

from oxherd_runtime.box_overlap import ious
from oxherd_runtime.nms import Candidates

LEAST_SCORE = 0.02  # of a cell that counts. It is not the threshold, so that a box is the same under every threshold
OWN_WEIGHT = 1e-9  # keeps a box in place if no cell counts
BOXES_AT_ONCE = 64


def averaged(kept: Candidates, cells: Candidates, nms_iou: float) -> Candidates:
    """`kept` are the cells that survived NMS. Weights start from 0 at both limits, so rounding cannot move a box."""
    voters, boxes, rows = cells.select(_that_count(cells)), kept.boxes.copy(), _that_count(kept)
    rows = rows[np.argsort(boxes[rows, 0])]  # a crowded image is done in strips, each with its own cells
    for start in range(0, len(rows), BOXES_AT_ONCE):
        own = kept.select(strip := rows[start : start + BOXES_AT_ONCE])
        left, right = own.boxes[:, 0].min(), own.boxes[:, 2].max()
        near = voters.select(np.flatnonzero((voters.boxes[:, 2] > left) & (voters.boxes[:, 0] < right)))
        weights = np.maximum(ious(own.boxes, near.boxes) - nms_iou, 0) * (own.classes[:, None] == near.classes)
        weights *= np.square(near.scores - LEAST_SCORE)
        totals = weights.sum(1, keepdims=True) + OWN_WEIGHT
        boxes[strip] = (weights @ near.boxes + OWN_WEIGHT * own.boxes) / totals
    return kept._replace(boxes=boxes)


def _that_count(cells: Candidates) -> NDArray[np.intp]:
    return np.flatnonzero((cells.scores > LEAST_SCORE) & np.isfinite(cells.boxes).all(1))

"""The score threshold and NMS."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray


class Candidates(NamedTuple):
    """One image's, in the input's pixels."""

    boxes: NDArray[np.float32]  # [n, 4]: x1, y1, x2, y2
    scores: NDArray[np.float32]  # [n]
    classes: NDArray[np.int64]  # [n], indices

    def select(self, indices: NDArray[np.intp]) -> "Candidates":
        return Candidates(self.boxes[indices], self.scores[indices], self.classes[indices])


def surest_first(cells: Candidates, threshold: float) -> NDArray[np.intp]:
    """The indices of those that score above the threshold."""
    above = np.flatnonzero(cells.scores > threshold)
    return above[np.argsort(-cells.scores[above], kind="stable")]


def apply_nms(cells: Candidates, threshold: float, nms_iou: float, across_classes: bool = False) -> Candidates:
    """Those that score above the threshold and survive NMS, the surest first."""
    sure = cells.select(surest_first(cells, threshold))
    rectangles = sure.boxes.astype(np.float64)  # x, y, width, height
    rectangles[:, 2:] -= rectangles[:, :2]
    groups = np.zeros_like(sure.classes) if across_classes else sure.classes
    survives = np.zeros(len(sure.scores), bool)
    for group in set(groups.tolist()):
        members = np.flatnonzero(groups == group)
        chosen = cv2.dnn.NMSBoxes(rectangles[members], sure.scores[members], 0, nms_iou)  # type: ignore[arg-type]
        survives[members[chosen]] = True
    return sure.select(np.flatnonzero(survives))

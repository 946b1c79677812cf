"""A mosaic whose four panes are each aimed at an object, so that a sample of the same size teaches more."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from oxherd.data.dataset import Record
from oxherd.data.sampling.geometry import Matrix, map_boxes, shift

SEAM_RANGE = (0.3, 0.7)  # as shares of the canvas's side

Pane = NDArray[np.int64]  # x1, y1, x2, y2 on the canvas


def random_panes(extent: NDArray[np.int64], rng: np.random.Generator) -> list[Pane]:
    """Four that fill a canvas of that width and height."""
    columns, rows = ([0, round(side * rng.uniform(*SEAM_RANGE)), side] for side in extent.tolist())
    return [np.array([x1, y1, x2, y2]) for y1, y2 in pairwise(rows) for x1, x2 in pairwise(columns)]


def aimed(record: Record, matrix: Matrix, pane: Pane, class_weights: np.ndarray, rng: np.random.Generator) -> Matrix:
    """The matrix, shifted so that one of the image's objects is somewhere in the pane, and the image fills the pane.

    Where a box or an image is larger than the pane, the pane is inside it instead.
    """

    def shifts_that_align(box: np.ndarray) -> np.ndarray:
        """[2, 2]: the least x and y, and the most."""
        return np.sort((pane - map_boxes(box[None], matrix)).reshape(2, 2), axis=0)

    least, most = shifts_that_align(np.array([0, 0, record.width, record.height]))
    weights = class_weights[record.labels] * ~(record.crowd | record.difficult)
    if not weights.any():
        return shift(*rng.uniform(least, most, 2)) @ matrix
    box = record.boxes[rng.choice(len(weights), p=weights / weights.sum())]
    return shift(*rng.uniform(*shifts_that_align(box)).clip(least, most)) @ matrix

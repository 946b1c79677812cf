"""Cutting a large image into overlapping windows, and joining what was found in them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from oxherd_runtime.box_overlap import areas, ious, shares_inside
from oxherd_runtime.detections import Detections
from oxherd_runtime.errors import OxherdError

SMALLEST_TILE = 64
OVERLAP = 0.2  # at least this share of a tile is also in its neighbour
EDGE = 0.015  # a box within this share of a tile's side from its edge is taken to be cut by it
SAME_OBJECT = 0.5


def windows(height: int, width: int, tile: int, shape: tuple[int, int] = (1, 1)) -> NDArray[np.int64]:
    """[n, 4]: x1, y1, x2, y2. The first is the whole image, for objects too large for any tile.

    A tile has the proportions of `shape`, so that it fills such an input. `tile` is its longer side.
    """
    if tile < SMALLEST_TILE:
        raise OxherdError(f"tile cannot be {tile}: it is a side in pixels, and at least {SMALLEST_TILE}.")

    def spans(extent: int, side: int) -> list[tuple[int, int]]:
        length = math.ceil(tile * side / max(shape))
        spare = max(extent - length, 0)
        starts = np.linspace(0, spare, math.ceil(spare / (length * (1 - OVERLAP))) + 1).astype(int).tolist()
        return [(start, min(start + length, extent)) for start in starts]

    tiles = [(x1, y1, x2, y2) for y1, y2 in spans(height, shape[1]) for x1, x2 in spans(width, shape[0])]
    return np.array([(0, 0, width, height), *(tiles if len(tiles) > 1 else [])])


def join(parts: Sequence[Detections], all_windows: NDArray[np.int64], across_classes: bool = False) -> Detections:
    """Whole boxes come first, surest first. A box cut by a tile's edge stays only if no kept box already covers it."""
    if len(parts) == 1:
        return parts[0]
    window_index = np.repeat(np.arange(len(parts)), [len(part) for part in parts])  # the window that each box is from
    window = all_windows[window_index]
    boxes = np.concatenate([part.boxes for part in parts]) + np.tile(window[:, :2], 2).astype(np.float32)
    scores = np.concatenate([part.scores for part in parts])
    classes = np.concatenate([part.class_indices for part in parts])
    groups = np.zeros_like(classes) if across_classes else classes
    margin = EDGE * (all_windows[1, 2:] - all_windows[1, :2]).max()
    is_cut = ((np.abs(boxes - window) < margin) & (window != all_windows[0])).any(1)

    # A box competes with those that reach into its window from another. NMS has dealt with those from its own.
    from_other_windows = [
        np.flatnonzero((shares_inside(boxes, all_windows[[number]])[:, 0] > 0) & (window_index != number))
        for number in range(len(all_windows))
    ]
    kept = np.zeros(len(boxes), bool)
    for index in np.lexsort((np.where(is_cut, -areas(boxes), -scores), is_cut)):
        near = from_other_windows[window_index[index]]
        competing = near[kept[near] & (groups[near] == groups[index])]
        overlap = (shares_inside if is_cut[index] else ious)(boxes[[index]], boxes[competing])
        kept[index] = not (overlap > SAME_OBJECT).any()
    order = np.argsort(-scores, kind="stable")
    return replace(parts[0], boxes=boxes, scores=scores, class_indices=classes).select(order[kept[order]])

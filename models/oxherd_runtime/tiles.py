"""Cutting a large image into overlapping windows, and joining what was found in them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxherd_runtime.box_overlap import ious
from oxherd_runtime.description import SMALLEST_TILE
from oxherd_runtime.detections import Detections
from oxherd_runtime.errors import OxherdError

OVERLAP = 0.2  # at least this share of a tile is also in its neighbour
EDGE = 0.015  # a box within this share of a tile's side from its edge is taken to be cut by it
SLIVER = 0.05  # of a tile's side. A piece that is thinner shows too little to be trusted
SAME_OBJECT = 0.5  # IoU
NEARLY_AS_SURE = 0.5  # of an object's best score. Its weaker boxes have no say in where it ends


def tile_size(tile: int, shape: tuple[int, int]) -> tuple[int, int]:
    """Width and height. A tile has the proportions of `shape`, so that it fills such an input."""
    if not isinstance(tile, Integral) or tile < SMALLEST_TILE:
        raise OxherdError(f"tile cannot be {tile!r}: it is a side of at least {SMALLEST_TILE} pixels, or 0 for none.")
    return math.ceil(tile * shape[0] / max(shape)), math.ceil(tile * shape[1] / max(shape))


def windows(height: int, width: int, tile: int, shape: tuple[int, int] = (1, 1)) -> NDArray[np.int64]:
    """[n, 4]: x1, y1, x2, y2. The first is the whole image, for objects too large for any tile."""

    def spans(extent: int, length: int) -> list[tuple[int, int]]:
        spare = max(extent - length, 0)
        starts = np.linspace(0, spare, math.ceil(spare / (length * (1 - OVERLAP))) + 1).astype(int).tolist()
        return [(start, min(start + length, extent)) for start in starts]

    tile_width, tile_height = tile_size(tile, shape)
    tiles = [(x1, y1, x2, y2) for y1, y2 in spans(height, tile_height) for x1, x2 in spans(width, tile_width)]
    return np.array([(0, 0, width, height), *(tiles if len(tiles) > 1 else [])])


def fit_in_overlap(boxes: NDArray[Any], size: tuple[int, int]) -> NDArray[np.bool_]:
    """Such a box is whole in some tile of that size, wherever it lies."""
    return np.all(boxes[:, 2:] - boxes[:, :2] <= np.multiply(size, OVERLAP), axis=1)


class _Seen(NamedTuple):
    """What was found in all the windows, the surest first."""

    boxes: NDArray[np.float32]  # in the image's pixels
    scores: NDArray[np.float32]
    classes: NDArray[np.int64]
    groups: NDArray[np.int64]  # only boxes of one group can show one object
    windows: NDArray[np.intp]  # the index of the one that each box is from
    cut_sides: NDArray[np.bool_]  # [n, 4]. A box with any is a piece

    def select(self, which: NDArray[Any]) -> "_Seen":
        return _Seen._make(column[which] for column in self)


def join(parts: Sequence[Detections], all_windows: NDArray[np.int64], across_classes: bool = False) -> Detections:
    """One box for each object, with its best score: a whole box, or else the one round its pieces."""
    if len(parts) == 1:
        return parts[0]
    seen = _gathered(parts, all_windows, across_classes)
    seen = seen.select(~_needless_slivers(seen, all_windows))
    boxes, scores, is_cut = seen.boxes.copy(), seen.scores, seen.cut_sides.any(1)
    kept = np.ones(len(boxes), bool)
    for surest, others in _objects(_twins(seen, all_windows), scores, is_cut):
        kept[others] = False
        if is_cut[surest]:
            sure = np.array([surest, *(i for i in others if scores[i] >= NEARLY_AS_SURE * scores[surest])])
            shaping = boxes[sure if is_cut[sure].all() else [sure[~is_cut[sure]].min()]]
            boxes[surest] = *shaping[:, :2].min(0), *shaping[:, 2:].max(0)
    return replace(parts[0], boxes=boxes, scores=scores, class_indices=seen.classes).select(kept)


def _gathered(parts: Sequence[Detections], all_windows: NDArray[np.int64], across_classes: bool) -> _Seen:
    window = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    boxes = np.concatenate([part.boxes for part in parts]) + np.tile(all_windows[window, :2], 2).astype(np.float32)
    scores = np.concatenate([part.scores for part in parts])
    classes = np.concatenate([part.class_indices for part in parts])
    groups = np.zeros_like(classes) if across_classes else classes
    cut_sides = _sides_beyond(boxes, _clear_of_cuts(all_windows)[window])
    return _Seen(boxes, scores, classes, groups, window, cut_sides).select(np.argsort(-scores, kind="stable"))


def _tile_side(all_windows: NDArray[np.int64]) -> int:
    return int((all_windows[1, 2:] - all_windows[1, :2]).max())


def _clear_of_cuts(all_windows: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each window, less a margin at the edges that are not the image's own."""
    margin = EDGE * _tile_side(all_windows)
    return all_windows + np.where(all_windows == all_windows[0], -np.inf, margin) * (1, 1, -1, -1)


def _sides_beyond(boxes: NDArray[Any], areas: NDArray[Any]) -> NDArray[np.bool_]:
    """[n, 4]: left, top, right, bottom."""
    return np.hstack([boxes[:, :2] < areas[..., :2], boxes[:, 2:] > areas[..., 2:]])


def _needless_slivers(seen: _Seen, all_windows: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Those that another tile saw all of, with more round them. It is the better judge of what they show."""
    is_thin = seen.boxes[:, 2:] - seen.boxes[:, :2] < SLIVER * _tile_side(all_windows)
    found, slivers = np.zeros(len(seen.boxes), bool), np.flatnonzero((seen.cut_sides & np.tile(is_thin, 2)).any(1))
    for number, clear in list(enumerate(_clear_of_cuts(all_windows)))[1:]:
        inside = slivers[~_sides_beyond(seen.boxes[slivers], all_windows[number]).any(1)]
        there, here = _sides_beyond(seen.boxes[inside], clear), seen.cut_sides[inside]
        found[inside] |= (there <= here).all(1) & (there < here).any(1)
    return found


def _twins(seen: _Seen, all_windows: NDArray[np.int64]) -> dict[int, list[int]]:
    """For a box, those from other windows that show the same object. NMS has dealt with its own window.

    A box that is cut can only be compared within the area that both windows saw.
    """
    twins, is_cut = defaultdict(list), seen.cut_sides.any(1)
    by_window = [np.flatnonzero(seen.windows == number) for number in range(len(all_windows))]
    for first, second in np.argwhere(np.triu(ious(all_windows, all_windows) > 0, 1)):
        pair = all_windows[[first, second]]
        shared = np.array([[*pair[:, :2].max(0), *pair[:, 2:].min(0)]], np.float32)
        ours, theirs = (i[ious(seen.boxes[i], shared)[:, 0] > 0] for i in (by_window[first], by_window[second]))
        if not (len(ours) and len(theirs)):
            continue
        whole = seen.boxes[ours], seen.boxes[theirs]
        clipped = (boxes.clip(shared[:, [0, 1, 0, 1]], shared[:, [2, 3, 2, 3]]) for boxes in whole)
        overlap = np.where(is_cut[ours, None] | is_cut[theirs], ious(*clipped), ious(*whole))
        rows, columns = np.nonzero((overlap > SAME_OBJECT) & (seen.groups[ours, None] == seen.groups[theirs]))
        for one, other in zip(ours[rows].tolist(), theirs[columns].tolist(), strict=True):
            twins[one].append(other)
            twins[other].append(one)
    return twins


def _objects(
    twins: dict[int, list[int]], scores: NDArray[np.float32], is_cut: NDArray[np.bool_]
) -> Iterator[tuple[int, list[int]]]:
    """Each object's surest box, and its other boxes. From a sure piece, the search goes on into the next tile."""
    taken = set()
    for surest in sorted(twins):
        if surest in taken:
            continue
        taken.add(surest)
        others, to_follow = [], [surest]
        while to_follow:
            new = [twin for twin in twins[to_follow.pop()] if twin not in taken]
            taken.update(new)
            others += new
            if is_cut[surest]:
                to_follow += [twin for twin in new if scores[twin] >= NEARLY_AS_SURE * scores[surest]]
        yield surest, others

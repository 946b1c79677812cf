"""COCO's matches at all ten IoU thresholds, for a whole split at once.

The scorers give them only one threshold at a time, as dicts, which is ten times slower. A test holds these to theirs.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxherd.evaluation.metrics import IGNORED, MATCH_IOU, UNMATCHED, ScoredImage, detection_limits
from oxherd_runtime.box_overlap import ious, shares_inside

IOU_THRESHOLDS = np.linspace(MATCH_IOU, 0.95, 10)


class SplitMatches(NamedTuple):
    """The detections and the true boxes of every image, one image after another. A row is an image's index."""

    rows: NDArray[Any]
    labels: NDArray[Any]
    scores: NDArray[Any]
    match: NDArray[Any]  # [detections, thresholds]: an index into the next three, UNMATCHED or IGNORED
    is_scored: NDArray[np.bool_]  # False for a detection past the scorer's limit
    true_rows: NDArray[Any]
    true_labels: NDArray[Any]
    is_target: NDArray[np.bool_]


def match_split(images: Sequence[ScoredImage]) -> SplitMatches:
    """Each image's detections come surest first."""

    def joined(field: str) -> NDArray[Any]:
        return np.concatenate([getattr(image, field) for image in images])

    rows = np.repeat(np.arange(len(images)), [len(image.boxes) for image in images])
    true_rows = np.repeat(np.arange(len(images)), [len(image.true_boxes) for image in images])
    labels, crowd, is_target = joined("labels"), joined("crowd"), joined("is_target")
    rivals = labels * len(images) + rows  # detections compete within a class and an image
    is_scored = places_among_equals(rivals) < detection_limits(images)[-1]

    found, true, overlaps = _overlapping_pairs(images)
    candidates, candidate_of_pair = np.unique(found, return_inverse=True)
    turns = places_among_equals(rivals[candidates])[candidate_of_pair]
    # A detection prefers a target, then the larger overlap, then the later box.
    order = np.lexsort((-true, -overlaps, ~is_target[true], found, turns))
    found, true, overlaps, turns = found[order], true[order], overlaps[order], turns[order]

    match = np.full((len(rows), len(IOU_THRESHOLDS)), UNMATCHED, np.int32)
    is_taken = np.zeros((len(true_rows), len(IOU_THRESHOLDS)), bool)
    for start, stop in pairwise(np.searchsorted(turns, np.arange(turns.max(initial=-1) + 2))):
        pairs = np.arange(start, stop)  # of one detection from each set of rivals
        is_open = (overlaps[pairs, None] >= IOU_THRESHOLDS) & ~is_taken[true[pairs]]  # [pairs, thresholds]
        firsts = np.flatnonzero(np.diff(found[pairs], prepend=-1))
        preferred = np.minimum.reduceat(np.where(is_open, pairs[:, None], stop), firsts)  # [detections, thresholds]
        chosen, thresholds = preferred[preferred < stop], np.nonzero(preferred < stop)[1]
        match[found[chosen], thresholds] = np.where(is_target[true[chosen]], true[chosen], IGNORED)
        is_taken[true[chosen], thresholds] = ~crowd[true[chosen]]
    return SplitMatches(rows, labels, joined("scores"), match, is_scored, true_rows, joined("true_labels"), is_target)


def places_among_equals(keys: NDArray[Any]) -> NDArray[np.int64]:
    """For each key, how often it came before."""
    order, places = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    places[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return places


def _overlapping_pairs(images: Sequence[ScoredImage]) -> list[NDArray[Any]]:
    """The detection, the true box of its class and their overlap, wherever that could make a match."""
    pairs, first_found, first_true = [], 0, 0
    for image in images:
        boxes, true_boxes = image.boxes.astype(float), image.true_boxes.astype(float)
        overlaps = ious(boxes, true_boxes)
        if image.crowd.any():
            overlaps[:, image.crowd] = shares_inside(boxes, true_boxes[image.crowd])
        found, true = np.nonzero((overlaps >= MATCH_IOU) & (image.labels[:, None] == image.true_labels))
        pairs.append((first_found + found, first_true + true, overlaps[found, true]))
        first_found, first_true = first_found + len(boxes), first_true + len(true_boxes)
    return [np.concatenate(column) for column in zip(*pairs, strict=True)]

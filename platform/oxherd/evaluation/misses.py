"""Why each labelled box of an image was missed."""

from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from oxherd.evaluation.metrics import MATCH_IOU, UNMATCHED, Matches, ScoredImage
from oxherd_runtime.box_overlap import ious

Cause = Literal["low score", "wrong class", "bad box", "nothing found", "second label"]
CAUSES: tuple[Cause, ...] = get_args(Cause)

NEARBY_IOU = 0.1
FAINT_NEARBY_IOU = 0.3  # in a crowd, some faint detection touches every box
SAME_OBJECT_IOU = 0.7  # of two labels
FAINTEST = 0.1  # of the threshold. Almost every box has some detection that scores less


class Miss(NamedTuple):
    box: int
    cause: Cause
    detection: int | None = None  # the one that shows the cause
    iou: float = 0.0


def explain_misses(image: ScoredImage, match: Matches, threshold: float) -> list[Miss]:
    """Each gets the first cause that fits. What the model shows comes before what a lower threshold would show."""
    is_shown, is_missed = image.scores > threshold, image.is_target
    is_hit = is_shown & (match >= 0)
    is_missed[match[is_hit]] = False
    if not len(missed := np.flatnonzero(is_missed)):
        return []

    count = np.count_nonzero(image.scores > FAINTEST * threshold)  # they come surest first
    match, is_shown, is_hit = match[:count], is_shown[:count], is_hit[:count]
    all_overlaps = ious(image.boxes[:count], image.true_boxes)
    overlaps = all_overlaps[:, missed]  # [detections, missed], like all that follow
    is_own_class = image.labels[:count, None] == image.true_labels[missed]
    is_on_no_box = (match == UNMATCHED) & (all_overlaps.max(1) < MATCH_IOU)
    is_bad_box = is_on_no_box[:, None] & is_own_class & (overlaps >= NEARBY_IOU)
    found_its_twin = np.zeros(overlaps.shape, bool)
    found_its_twin[is_hit] = ious(image.true_boxes[match[is_hit]], image.true_boxes[missed]) >= SAME_OBJECT_IOU

    signs: list[tuple[Cause, NDArray[np.bool_]]] = [
        ("second label", found_its_twin),
        ("wrong class", _one_box_each(overlaps * ((is_shown & (match == UNMATCHED))[:, None] & ~is_own_class))),
        ("bad box", is_bad_box & is_shown[:, None]),
        ("low score", match[:, None] == missed),
        ("bad box", is_bad_box & (overlaps >= FAINT_NEARBY_IOU)),
    ]
    explained: dict[int, Miss] = {}
    for cause, shows_it in signs:
        for detection, column in np.argwhere(shows_it).tolist():
            miss = Miss(int(missed[column]), cause, detection, float(overlaps[detection, column]))
            explained.setdefault(miss.box, miss)
    return [explained.get(box, Miss(box, "nothing found")) for box in missed.tolist()]


def _one_box_each(overlaps: NDArray[Any]) -> NDArray[np.bool_]:
    """Each detection in turn takes the free box that it overlaps most."""
    is_paired, is_free = np.zeros(overlaps.shape, bool), np.ones(overlaps.shape[1], bool)
    for detection in np.flatnonzero((overlaps >= MATCH_IOU).any(1)):
        available = overlaps[detection] * is_free
        if available[nearest := available.argmax()] >= MATCH_IOU:
            is_paired[detection, nearest], is_free[nearest] = True, False
    return is_paired

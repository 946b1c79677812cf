"""One set of detections from two: those in each image, and those in its mirror image.

A model's chance mistakes differ between the two, and so does what it has memorised of a wrong label.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxherd.evaluation.metrics import MATCH_IOU, ScoredImage
from oxherd_runtime.box_overlap import areas, ious
from oxherd_runtime.nms import Candidates, apply_nms

NMS_IOU, SAME_OBJECT_IOU = 0.65, 0.6
LEAST_SHARE_FOUND = 0.8  # of a class's score on its labels, that must be left in the mirror images


def mean_of_views(images: Sequence[ScoredImage], mirrored: Sequence[ScoredImage], classes: int) -> list[ScoredImage]:
    """Both have their boxes in the image's own frame.

    A class that the model finds less well in a mirror, such as a left arrow or a letter, keeps its own detections.
    """
    is_symmetric = _score_on_labels(mirrored, classes) >= LEAST_SHARE_FOUND * _score_on_labels(images, classes)
    return [_mean_in(image, mirror, is_symmetric) for image, mirror in zip(images, mirrored, strict=True)]


def _score_on_labels(images: Sequence[ScoredImage], classes: int) -> NDArray[Any]:
    """For each class, the sum over its labels of the best score on each."""
    totals = np.zeros(classes)
    for image in images:
        fits = (ious(image.true_boxes, image.boxes) > MATCH_IOU) & (image.true_labels[:, None] == image.labels)
        np.add.at(totals, image.true_labels, (fits * image.scores).max(1, initial=0))
    return totals


def _mean_in(image: ScoredImage, mirror: ScoredImage, is_symmetric: NDArray[np.bool_]) -> ScoredImage:
    """An object that only one view shows gets half its score."""
    is_own = np.arange(len(image.scores) + len(mirror.scores)) < len(image.scores)
    both = Candidates(
        np.concatenate([image.boxes, mirror.boxes]),
        np.concatenate([image.scores, mirror.scores]),
        np.concatenate([image.labels, mirror.labels]),
    )
    is_used = (is_own | is_symmetric[both.classes]) & (areas(both.boxes) > 0)
    both, is_own = both.select(np.flatnonzero(is_used)), is_own[is_used]

    objects = apply_nms(both, 0, NMS_IOU)
    is_on_it = (ious(objects.boxes, both.boxes) > SAME_OBJECT_IOU) & (objects.classes[:, None] == both.classes)
    weights = is_on_it * both.scores  # [objects, detections]
    own, mirrored = (weights[:, view].max(1, initial=0) for view in (is_own, ~is_own))
    scores = np.where(is_symmetric[objects.classes], (own + mirrored) / 2, own)
    boxes = weights @ both.boxes / weights.sum(1, keepdims=True)
    order = np.argsort(-scores, kind="stable")
    return image._replace(boxes=boxes[order], labels=objects.classes[order], scores=scores[order])

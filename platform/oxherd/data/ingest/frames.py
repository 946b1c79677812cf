"""Grouping images that must stay on one side of a split: copies of a photo, and near-identical video frames."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.copies import copies_between, file_keys, groups_of, neighbours, original_photo, sharing_a_key
from oxherd.data.images.identity import BOX_COUNT, LAYOUT, Identities

SCENE_SIDE = 5
SCENE_TOLERANCE = 0.35  # of the picture's contrast
LEAST_CONTRAST = 8  # grey levels. Without it, the noise in an empty frame would count as its scene
# How far the boxes may have moved: a share of their size, within limits that are shares of the image.
SHIFT_BY_SIZE, SMALLEST_SHIFT, LARGEST_SHIFT = 0.35, 0.015, 0.05
LARGEST_GROUP = 2 / 3  # of the images with boxes

Groups = NDArray[np.int64]  # [images]: a number that the members of a group share


def scene_of(thumbnail: NDArray[np.float32], boxes: np.ndarray, labels: np.ndarray) -> NDArray[np.float32]:
    """What stays the same when a camera shakes or its exposure drifts. The boxes' mean side comes first."""
    coarse = cv2.resize(thumbnail, (SCENE_SIDE, SCENE_SIDE), interpolation=cv2.INTER_AREA)
    picture = (coarse - coarse.mean()).ravel() / (coarse.std(axis=(0, 1)).mean() + LEAST_CONTRAST)
    side = (boxes[:, 2:] - boxes[:, :2]).mean() if len(boxes) else 0
    return np.concatenate([[side, labels.sum()], picture]).astype(np.float32)


def group_images(names: list[str], identities: Identities, scenes: np.ndarray) -> tuple[Groups, bool]:
    """Also says whether one long sequence had to be cut, as it would have left too little to hold out.

    Frames of a fixed camera are near-identical only if their boxes are too.
    """
    originals, keys = [original_photo(name) for name in names], file_keys(identities)
    same_file = np.concatenate([sharing_a_key(originals, originals), sharing_a_key(keys, keys)])
    copies = np.concatenate([same_file, copies_between(identities, identities)])

    layouts = identities[:, LAYOUT][:, 1:] / 255
    exact = np.column_stack([identities[:, BOX_COUNT], scenes[:, 1]])  # the number of boxes, and their classes
    points = np.hstack([2 * exact, layouts / LARGEST_SHIFT, scenes[:, 2:] / SCENE_TOLERANCE])
    near = neighbours(points, points)
    allowed = np.maximum(SHIFT_BY_SIZE * scenes[near, 0].mean(1), SMALLEST_SHIFT)
    near = near[np.abs(layouts[near[:, 0]] - layouts[near[:, 1]]).max(1) <= allowed]

    groups, has_boxes = groups_of(len(names), np.concatenate([copies, near])), identities[:, BOX_COUNT] > 0
    if not _has_dominant_group(groups, has_boxes):
        return groups, False
    copy_groups = groups_of(len(names), copies)
    if _has_dominant_group(copy_groups, has_boxes):
        copy_groups = groups_of(len(names), same_file)
    dominant = np.flatnonzero(groups == np.bincount(groups[has_boxes]).argmax())
    if len(np.unique(copy_groups[dominant])) == 1:
        return groups, False
    groups[dominant] = len(groups) + _cut_into_stretches(
        points[dominant], copy_groups[dominant], [keys[index] for index in dominant]
    )
    return groups, True


def _has_dominant_group(groups: Groups, has_boxes: NDArray[np.bool_]) -> bool:
    return bool(np.bincount(groups[has_boxes]).max(initial=0) > LARGEST_GROUP * has_boxes.sum())


def _cut_into_stretches(points: np.ndarray, copy_groups: Groups, keys: list[bytes]) -> Groups:
    """Each group of copies joins the nearest of a few that lie far apart, so only stretches' ends touch."""
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__))  # by content, so that names do not matter
    _, first, copy_group_of = np.unique(copy_groups[order], return_index=True, return_inverse=True)
    representatives = points[order[first]]
    count = len(representatives)
    stretch, distance, centre = np.zeros(count, int), np.full(count, np.inf), int(first.argmin())
    for number in range(min(max(math.isqrt(count), 5), count)):
        to_centre = np.square(representatives - representatives[centre]).sum(1)
        to_centre[centre] = -1  # even among equal points, a centre starts a stretch of its own
        stretch[to_centre < distance], distance = number, np.minimum(distance, to_centre)
        centre = int(distance.argmax())
    return stretch[copy_group_of][np.argsort(order)]

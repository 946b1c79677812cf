"""Grouping images that must stay on one side of a split: copies of a photo, and near-identical video frames."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.copies import (
    Pairs,
    copies_between,
    file_keys,
    groups_of,
    neighbours,
    original_photo,
    sharing_a_key,
)
from oxherd.data.images.identity import BOX_COUNT, LAYOUT, Identities

SCENE_SIDE = 5
SCENE_TOLERANCE = 0.35  # of the picture's contrast
LEAST_CONTRAST = 8  # grey levels. Without it, the noise in an empty frame would count as its scene
# How far the boxes may have moved: a share of their size, within limits that are shares of the image.
SHIFT_BY_SIZE, SMALLEST_SHIFT, LARGEST_SHIFT = 0.35, 0.015, 0.05
# Where few images show a scene, chance matches are rare, and the camera may have moved further.
MOVED_SCENE_TOLERANCE, LARGEST_CAMERA_SHIFT = 0.7, 0.08
MOST_GROUPS_IN_A_SCENE = 12  # among an image's nearest neighbours. More are a fixed camera's
PLAIN_GROUND = 0.2  # of the contrast. If most of a picture varies less, it does not tell one clip from another
EVEN_CHANGE = 0.08  # the median over the largest. Objects change a part of the picture, and a camera all of it
BOXES_COMPARED = 64
LARGEST_GROUP = 2 / 3  # of the images with boxes

Groups = NDArray[np.int64]  # [images]: a number that the members of a group share


def scene_of(thumbnail: NDArray[np.float32], boxes: np.ndarray, labels: np.ndarray) -> NDArray[np.float32]:
    """What stays the same when a camera shakes or its exposure drifts. The boxes' mean side comes first."""
    coarse = cv2.resize(thumbnail, (SCENE_SIDE, SCENE_SIDE), interpolation=cv2.INTER_AREA)
    picture = (coarse - coarse.mean()).ravel() / (coarse.std(axis=(0, 1)).mean() + LEAST_CONTRAST)
    side = (boxes[:, 2:] - boxes[:, :2]).mean() if len(boxes) else 0
    return np.concatenate([[side, labels.sum()], picture]).astype(np.float32)


def group_images(
    names: list[str],
    identities: Identities,
    scenes: np.ndarray,
    boxes: Sequence[np.ndarray],
    classes: Sequence[frozenset[int]],
) -> tuple[Groups, bool]:
    """Also says whether a long sequence had to be cut, as it would have left too little to hold out.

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

    links = np.concatenate([copies, near])
    moved = _moved_frames(groups_of(len(names), links), scenes, boxes, classes)
    groups = groups_of(len(names), np.concatenate([links, moved]))

    copy_groups, file_groups, was_cut = groups_of(len(names), copies), groups_of(len(names), same_file), False
    for group in _groups_to_cut(groups, classes):
        members = np.flatnonzero(groups == group)
        parts = copy_groups[members]
        if np.bincount(parts).max() > LARGEST_GROUP * len(members):
            parts = file_groups[members]
        if len(np.unique(parts)) > 1:
            groups[members] = groups.max() + 1 + _cut_into_stretches(points[members], parts, [keys[i] for i in members])
            was_cut = True
    return groups, was_cut


def _moved_frames(
    groups: Groups, scenes: np.ndarray, boxes: Sequence[np.ndarray], classes: Sequence[frozenset[int]]
) -> Pairs:
    """Frames of one clip that are not joined yet: the camera jerked or panned, or a few objects came or went."""
    cells = scenes[:, 2:].reshape(len(scenes), -1, 3)
    relief = np.median(np.abs(cells - np.median(cells, axis=1, keepdims=True)), axis=(1, 2))
    telling = np.flatnonzero((relief > PLAIN_GROUND) & np.array(list(map(bool, classes))))
    pictures = scenes[telling, 2:] / MOVED_SCENE_TOLERANCE
    pairs = telling[neighbours(pictures, pictures)]
    pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
    pairs = pairs[np.unique(pairs[:, 0] * len(groups) + groups[pairs[:, 1]], return_index=True)[1]]  # one for a group
    is_clip = np.bincount(pairs[:, 0], minlength=len(groups)) <= MOST_GROUPS_IN_A_SCENE
    pairs = pairs[is_clip[pairs].all(1)]
    changes = np.abs(scenes[pairs[:, 0], 2:] - scenes[pairs[:, 1], 2:])
    camera_moved = np.median(changes, axis=1) > EVEN_CHANGE * changes.max(1)
    return pairs[
        [
            bool(classes[first] & classes[second]) and _boxes_match(boxes[first], boxes[second], moved)
            for (first, second), moved in zip(pairs.tolist(), camera_moved.tolist(), strict=True)
        ]
    ]


def _boxes_match(first: np.ndarray, second: np.ndarray, camera_moved: bool) -> bool:
    """Whether over half of the boxes lie on those of the other frame, after one small shift if the camera moved."""
    fewer, more = sorted((first, second), key=len)
    if len(more) >= 2 * len(fewer) or (len(more) < 3 and not camera_moved):  # the layout says all about one or two
        return False
    some = more[np.lexsort(more.T)][:: math.ceil(len(more) / BOXES_COMPARED)]
    offsets = some[:, None] - fewer  # [some, fewer, 4]
    to_nearest = offsets[np.arange(len(some)), np.abs(offsets).max(2).argmin(1)]
    shift = np.tile(np.median(to_nearest.reshape(-1, 2), axis=0), 2) if camera_moved else np.zeros(4)
    allowed = np.clip(SHIFT_BY_SIZE * (some[:, 2:] - some[:, :2]).mean(1), SMALLEST_SHIFT, LARGEST_SHIFT)
    matched = np.abs(offsets - shift).max(2).min(1) <= allowed
    return bool(np.abs(shift).max() <= LARGEST_CAMERA_SHIFT and matched.mean() > 0.5)


def _groups_to_cut(groups: Groups, classes: Sequence[frozenset[int]]) -> list[int]:
    """The one that holds most of the images; or all, if each is the only one with some class."""
    sizes = Counter(group for group, own in zip(groups.tolist(), classes, strict=True) if own)
    groups_with = defaultdict(set)
    for group, own in zip(groups.tolist(), classes, strict=True):
        for label in own:
            groups_with[label].add(group)
    if {min(holders) for holders in groups_with.values() if len(holders) == 1} == set(sizes):
        return list(sizes)
    return [group for group, size in sizes.most_common(1) if size > LARGEST_GROUP * sizes.total()]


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

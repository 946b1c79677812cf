"""Telling whether two frames show the same scene, and the same objects in it."""

import math
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.copies import Pairs
from oxherd.data.images.identity import THUMBNAIL
from oxherd.data.ingest.alignment import Mask, Pictures, detail_of, moved_boxes, overlay, warped
from oxherd.data.ingest.ground import same_ground, share_a_lone_object
from oxherd.data.ingest.scenes import Frames

# How far a box may have moved: a share of its size, within limits that are shares of the image.
SHIFT_BY_SIZE, SMALLEST_SHIFT, LARGEST_SHIFT = 0.35, 0.015, 0.05
SAME_PICTURE, SIMILAR_PICTURE = 0.88, 0.75  # correlations of the detail. A similar picture needs its boxes to agree
CLEAR_DETAIL, PLAIN_GROUND = 0.25, 0.3  # a picture is plain if a smaller share of it has that much detail
CAMERA_MOVED = 0.025  # of the image
NO_COINCIDENCE = 3  # matching boxes
CHANGE_OVER_NOISE, SMALLEST_CHANGE = 5, 1  # the second in grey levels
OBJECT_CONTRAST = 30  # grey levels, assumed in judging whether an object is large enough to show in a thumbnail
BLUR_WIDTH = 2 / THUMBNAIL  # of the image. A thumbnail spreads a smaller object over this much
BOXES_COMPARED = 64
BATCH = 128  # pairs, whose pictures fit in a processor's cache


class Likeness(IntEnum):
    OTHER_SCENE = 0
    LONE_OBJECT = 1  # on a plain ground, which cannot tell whether the object moved or the camera did
    OTHER_OBJECTS = 2
    MOST_OBJECTS = 3  # as in a clip, but also in a fixed camera's view of things that seldom move
    SAME_CLIP = 4


class _Objects(NamedTuple):
    """Counts of the objects in the view that two frames share."""

    matched: int  # have a box in both frames
    unchanged: int  # have a box in one, and the same pixels in the other
    changed: int  # have a box in one, and other pixels in the other
    unknown: int  # have a box in one, and are too small for the pixels to tell
    fewer_boxes: int  # of the frame that has fewer


def compare_frames(pairs: Pairs, frames: Frames) -> NDArray[np.int8]:
    """A `Likeness` for each pair."""
    batches = (pairs[start : start + BATCH] for start in range(0, len(pairs), BATCH))
    return np.concatenate([np.empty(0, np.int8), *(_compare(batch, frames) for batch in batches)])


def may_agree_by_chance(pairs: Pairs, frames: Frames) -> NDArray[np.bool_]:
    """Before a smooth ground, a fixed camera seems to have moved when its one or two objects did."""
    has_few = np.array([min(len(frames.boxes[row]) for row in pair) < NO_COINCIDENCE for pair in pairs.tolist()], bool)
    first, second = frames.scenes["grey"][pairs.T].astype(np.float32)
    is_ground = np.unpackbits(frames.scenes["ground"]["pixels"][pairs.T], axis=-1).all(0)
    return has_few & same_ground(first, second, is_ground)[0]


def _compare(pairs: Pairs, frames: Frames) -> NDArray[np.int8]:
    """First by the ground alone, which a large object cannot hide; then by the whole picture and its objects."""
    _, _, scenes, boxes, classes = frames
    likeness = np.full(len(pairs), Likeness.OTHER_SCENE, np.int8)
    share_a_class = [bool(classes[one] & classes[other]) for one, other in pairs.tolist()]
    first, second = scenes["grey"][pairs.T].astype(np.float32)
    grounds = scenes["ground"][pairs.T]
    first_ground, second_ground = np.unpackbits(grounds["pixels"], axis=-1)

    is_same, is_plain = same_ground(first, second, (first_ground & second_ground) > 0)
    likeness[is_same & ~is_plain] = Likeness.OTHER_OBJECTS
    likeness[is_same & is_plain & share_a_class & share_a_lone_object(*grounds)] = Likeness.LONE_OBJECT

    aligned, motion, second, in_both = overlay(first, second)
    first = first[aligned]
    second_ground, _ = warped(second_ground[aligned].astype(np.float32), motion, cv2.INTER_NEAREST)
    is_same, is_plain = same_ground(first, second, in_both & (first_ground[aligned] * second_ground > 0))
    likeness[aligned[is_same & ~is_plain]] = Likeness.OTHER_OBJECTS

    correlation, is_plain = _agreement(first, second, in_both)
    has_changed, smallest_seen = _changes(first, second, in_both)
    camera_moved = np.abs(motion[:, :, 2]).max(1) > CAMERA_MOVED
    for n in np.flatnonzero(correlation >= SIMILAR_PICTURE):
        one, other = pairs[pair := aligned[n]]
        own_boxes = boxes[one], moved_boxes(boxes[other], motion[n])
        objects = _count_objects(own_boxes, share_a_class[pair], in_both[n], has_changed[n], smallest_seen[n])
        if correlation[n] >= SAME_PICTURE and not is_plain[n]:
            likeness[pair] = _likeness_in_one_scene(objects, camera_moved[n])
        elif _boxes_agree(objects) and 2 * objects.matched > objects.changed:  # a match has a box in each frame
            likeness[pair] = Likeness.MOST_OBJECTS
        elif not is_plain[n]:
            likeness[pair] = Likeness.OTHER_OBJECTS
    return likeness


def _likeness_in_one_scene(objects: _Objects, camera_moved: bool) -> Likeness:
    """A fixed camera makes so many pairs that some agree by chance, so a camera that stood still needs more proof."""
    shared = objects.matched + objects.unchanged
    is_proven = shared > objects.changed + objects.unknown or _boxes_agree(objects)
    is_no_coincidence = objects.matched + bool(objects.unchanged) >= NO_COINCIDENCE
    if is_proven and (camera_moved or (is_no_coincidence and not objects.changed)):
        return Likeness.SAME_CLIP
    may_lack_its_labels = not objects.fewer_boxes and not objects.changed
    if shared > objects.changed or 2 * objects.matched > objects.fewer_boxes or may_lack_its_labels:
        return Likeness.MOST_OBJECTS
    return Likeness.MOST_OBJECTS if camera_moved and objects.changed <= shared + 1 else Likeness.OTHER_OBJECTS


def _boxes_agree(objects: _Objects) -> bool:
    return objects.matched >= NO_COINCIDENCE and 2 * objects.matched > objects.fewer_boxes


def _agreement(first: Pictures, second: Pictures, in_both: Mask) -> tuple[np.ndarray, np.ndarray]:
    """The correlation of each pair's detail, and whether there is too little of it to tell one scene from another."""
    one, other = (detail_of(np.where(in_both, own, first)) * in_both for own in (first, second))
    energy = np.sqrt(np.square(one).sum((1, 2)) * np.square(other).sum((1, 2)))
    detailed = (np.minimum(np.abs(one), np.abs(other)) > CLEAR_DETAIL).sum((1, 2))
    return (one * other).sum((1, 2)) / (energy + 1e-3), detailed < PLAIN_GROUND * in_both.sum((1, 2))


def _changes(first: Pictures, second: Pictures, in_both: Mask) -> tuple[Mask, np.ndarray]:
    """The pixels that differ by more than exposure and noise explain, and the smallest object that would do so.

    That is an area, in squares of `BLUR_WIDTH`.
    """
    area = np.maximum(in_both.sum((1, 2), keepdims=True, dtype=np.float32), 1)
    one, other = ((own - (own * in_both).sum((1, 2), keepdims=True) / area) * in_both for own in (first, second))
    gain = (one * other).sum((1, 2), keepdims=True) / (np.square(other).sum((1, 2), keepdims=True) + 1e-3)
    change = np.abs(one - gain * other)
    ranked = np.sort(change.reshape(len(change), THUMBNAIL**2), axis=1)
    noise = ranked[np.arange(len(ranked)), -(area.ravel().astype(int) // 2)]  # the median of those in both
    threshold = SMALLEST_CHANGE + CHANGE_OVER_NOISE * noise
    return change > threshold[:, None, None], threshold / OBJECT_CONTRAST


def _count_objects(
    boxes: tuple[np.ndarray, np.ndarray], may_match: bool, in_both: Mask, has_changed: Mask, smallest_seen: float
) -> _Objects:
    """`boxes` has those of both frames, as they lie in the first."""
    stride = max(math.ceil(max(map(len, boxes)) / BOXES_COMPARED), 1)
    matched, lone, unchanged, changed = [0, 0], [0, 0], 0, 0
    for frame, (own, others) in enumerate((boxes, boxes[::-1])):
        some = own[np.lexsort(own.T)[::stride]] if stride > 1 else own
        offsets = np.abs(some[:, None] - others).max(2).min(1, initial=1)
        for (x1, y1, x2, y2), offset in zip(some.tolist(), offsets.tolist(), strict=True):
            allowed = min(max(SHIFT_BY_SIZE * (x2 - x1 + y2 - y1) / 2, SMALLEST_SHIFT), LARGEST_SHIFT)
            if may_match and offset <= allowed:
                matched[frame] += 1
            elif in_both[_pixel((y1 + y2) / 2), _pixel((x1 + x2) / 2)]:
                lone[frame] += 1
                if has_changed[_pixel(y1) : _pixel(y2) + 1, _pixel(x1) : _pixel(x2) + 1].any():
                    changed += 1
                elif min((x2 - x1) / BLUR_WIDTH, 1) * min((y2 - y1) / BLUR_WIDTH, 1) > smallest_seen:
                    unchanged += 1
    fewer_boxes = min(matched[0] + lone[0], matched[1] + lone[1])
    return _Objects(min(matched), unchanged, changed, sum(lone) - unchanged - changed, fewer_boxes)


def _pixel(share: float) -> int:
    return min(max(int(share * THUMBNAIL), 0), THUMBNAIL - 1)

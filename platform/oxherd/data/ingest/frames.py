"""Grouping images that must stay on one side of a split: copies of a photo, and near-identical video frames."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.copies import Pairs, copies_between, file_keys, groups_of, neighbours, sharing_a_key
from oxherd.data.images.identity import BOX_COUNT, LAYOUT
from oxherd.data.images.turned_copies import turned_copies_between
from oxherd.data.ingest.frame_comparison import (
    LARGEST_SHIFT,
    SHIFT_BY_SIZE,
    SMALLEST_SHIFT,
    Likeness,
    compare_frames,
)
from oxherd.data.ingest.scenes import Frames
from oxherd.data.ingest.similar_pictures import nearest_in_other_groups

COARSE_TOLERANCE = 0.35  # of the picture's contrast
ROUNDS, CANDIDATES = 3, 3  # how often each group is compared with the most similar others, and with how many
FRAMES_OF_A_GROUP = 8  # that stand for it in a round
# A scene is a fixed camera's if it has more groups than this, and a larger share of the images with boxes.
MOST_GROUPS_IN_A_CLIP, LARGEST_SHARE_OF_A_CLIP = 32, 1 / 4
LARGEST_GROUP = 2 / 3  # of the images with boxes

Groups = NDArray[np.int64]  # [images]: a number that the members of a group share


class Grouping(NamedTuple):
    groups: Groups
    cores: Groups  # the smaller groups before aligned frames were joined: copies, and frames that hardly differ
    was_cut: bool  # a long sequence, which would have left too little to hold out
    in_large_scene: NDArray[np.bool_]  # that has too many of the images to be a clip, as a fixed camera's has


def group_images(frames: Frames, may_cut: bool = True) -> Grouping:
    """Frames of a fixed camera are near-identical only if their boxes are too."""
    originals, identities, scenes, _, classes = frames
    keys = file_keys(identities)
    same_file = np.concatenate([sharing_a_key(originals, originals), sharing_a_key(keys, keys)])
    turned = turned_copies_between(identities, identities, scenes["grey"].__getitem__)
    copies = np.concatenate([same_file, copies_between(identities, identities), turned])
    near, points = hardly_differing(frames)

    by_content = np.array(sorted(range(len(keys)), key=keys.__getitem__))  # so that names and order do not matter
    cores = groups_of(len(keys), np.concatenate([copies, near]))
    groups, in_large_scene = _join_clips(cores, by_content, frames)

    copy_groups, file_groups, was_cut = groups_of(len(keys), copies), groups_of(len(keys), same_file), False
    for group in _groups_to_cut(groups, classes) if may_cut else []:
        members = np.flatnonzero(groups == group)
        parts = copy_groups[members]
        if np.bincount(parts).max() > LARGEST_GROUP * len(members):
            parts = file_groups[members]
        if len(np.unique(parts)) > 1:
            groups[members] = groups.max() + 1 + _cut_into_stretches(points[members], parts, [keys[i] for i in members])
            was_cut = True
    return Grouping(groups, cores, was_cut, in_large_scene)


def hardly_differing(frames: Frames) -> tuple[Pairs, np.ndarray]:
    """Frames with nearly the same picture and boxes. Also gives a point for each frame, near those of its likes."""
    identities, scenes = frames.identities, frames.scenes
    layouts = identities[:, LAYOUT][:, 1:] / 255
    exact = np.column_stack([identities[:, BOX_COUNT], scenes["label_sum"]])  # the number of boxes, and their classes
    points = np.hstack([2 * exact, layouts / LARGEST_SHIFT, scenes["coarse"] / COARSE_TOLERANCE])
    near = neighbours(points, points)
    allowed = np.maximum(SHIFT_BY_SIZE * scenes["box_side"][near].mean(1), SMALLEST_SHIFT)
    return near[np.abs(layouts[near[:, 0]] - layouts[near[:, 1]]).max(1) <= allowed], points


def _join_clips(groups: Groups, by_content: NDArray[np.int64], frames: Frames) -> tuple[Groups, NDArray[np.bool_]]:
    """Joins the frames between which the camera moved, or some boxes came or went.

    A frame's most similar ones soon all belong to its own part of a clip, so later rounds look past those.
    """
    pairs, likeness, rng = np.empty((0, 2), int), np.empty(0, np.int8), np.random.default_rng(0)
    clips, is_labelled = groups, np.array([bool(own) for own in frames.classes])
    for _ in range(ROUNDS):
        some = _some_of_each_group(clips, rng.permutation(by_content))
        new = _not_compared_yet(similar_frames(some, clips, frames.scenes), pairs, by_content)
        pairs, likeness = np.concatenate([pairs, new]), np.concatenate([likeness, compare_frames(new, frames)])
        clips = _clips(groups, pairs, likeness, is_labelled)
    scene = _joined(clips, pairs[likeness > Likeness.OTHER_SCENE])
    share = np.bincount(scene, is_labelled)[scene] / max(is_labelled.sum(), 1)
    return clips, share > LARGEST_SHARE_OF_A_CLIP


def _clips(groups: Groups, pairs: Pairs, likeness: NDArray[np.int8], is_labelled: NDArray[np.bool_]) -> Groups:
    """Two frames do not tell a clip from a fixed camera, so a weak link counts only if its whole scene allows it."""

    def in_scene(scene: Groups, images: np.ndarray) -> np.ndarray:
        """For each pair, how many of those images its scene has."""
        return np.bincount(scene[images], minlength=len(scene))[scene[pairs[:, 0]]]

    groups, labelled = _joined(groups, pairs[likeness == Likeness.SAME_CLIP]), np.flatnonzero(is_labelled)
    scene, most = _joined(groups, pairs[likeness >= Likeness.OTHER_OBJECTS]), LARGEST_SHARE_OF_A_CLIP * len(labelled)
    is_minor = in_scene(scene, labelled) <= most
    is_short = in_scene(scene, np.unique(groups, return_index=True)[1]) <= MOST_GROUPS_IN_A_CLIP
    groups = _joined(groups, pairs[(likeness == Likeness.MOST_OBJECTS) & (is_minor | is_short)])

    # A clip shows the same few objects again and again. A fixed camera shows new ones in most of its frames.
    one_of_each_group = labelled[np.unique(groups[labelled], return_index=True)[1]]
    repeats = in_scene(scene, one_of_each_group) <= np.maximum(in_scene(scene, labelled) / 2, 1)
    groups = _joined(groups, pairs[(likeness == Likeness.OTHER_OBJECTS) & is_minor & repeats])

    is_plain = likeness == Likeness.LONE_OBJECT
    return _joined(groups, pairs[is_plain & (in_scene(_joined(groups, pairs[is_plain]), labelled) <= most)])


def similar_frames(frames: NDArray[np.int64], groups: Groups, scenes: np.ndarray) -> Pairs:
    """The coarse picture tells more scenes apart, and the signature survives a larger move of the camera.

    Where the objects move as well, their arrangement tells which frames of a scene follow each other.
    """
    coarse, signature, arrangement = (
        scenes[field][frames].astype(np.float32) for field in ("coarse", "signature", "arrangement")
    )
    looks = (coarse, signature, np.hstack([signature, arrangement]))
    return frames[np.concatenate([nearest_in_other_groups(look, groups[frames], CANDIDATES) for look in looks])]


def _not_compared_yet(proposed: Pairs, compared: Pairs, by_content: NDArray[np.int64]) -> Pairs:
    """Each pair once. Its order follows from the content, because a comparison is not quite symmetric."""
    rank, count = np.argsort(by_content), len(by_content)
    proposed_codes, compared_codes = (np.sort(rank[pairs], axis=1) @ (count, 1) for pairs in (proposed, compared))
    codes = np.setdiff1d(proposed_codes, compared_codes)
    return by_content[np.column_stack(np.divmod(codes, count))]


def _joined(groups: Groups, pairs: Pairs) -> Groups:
    return groups_of(len(groups), groups[pairs])[groups]


def _some_of_each_group(groups: Groups, shuffled: NDArray[np.int64]) -> NDArray[np.int64]:
    order = np.argsort(groups[shuffled], kind="stable")
    in_order = groups[shuffled[order]]
    place_in_group = np.arange(len(order)) - np.searchsorted(in_order, in_order)
    return shuffled[np.sort(order[place_in_group < FRAMES_OF_A_GROUP])]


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

"""Which images of one set show the same as an image of another set. Neither set may be empty."""

import numpy as np

from oxherd.data.images.copies import Pairs, copies_between, groups_of
from oxherd.data.images.turned_copies import turned_copies_between
from oxherd.data.ingest.frame_comparison import Likeness, compare_frames, may_agree_by_chance
from oxherd.data.ingest.frames import group_images, hardly_differing, similar_frames
from oxherd.data.ingest.scenes import Frames


def copies_in_any_orientation(trained: Frames, scored: Frames) -> Pairs:
    """The scored side is the one that is turned, as it is when a model's record is searched."""
    turned = turned_copies_between(scored.identities, trained.identities, scored.scenes["grey"].__getitem__)
    return np.concatenate([copies_between(trained.identities, scored.identities), turned[:, ::-1]])


def same_clip_between(first: Frames, second: Frames) -> Pairs:
    """Rows of `first`, with rows of `second`. Each pair is proof in itself, even among a fixed camera's frames."""
    count, both = len(first.scenes), Frames.joined([first, second])
    everyone = np.arange(len(both.scenes))
    pairs = similar_frames(everyone, np.minimum(everyone // count, 1), both.scenes)
    if len(second.scenes) <= count:  # then what `second` proposes finds some more, at little cost
        pairs = np.sort(pairs, axis=1)
    pairs = np.unique(pairs[pairs[:, 0] < count], axis=0)
    is_same = compare_frames(pairs, both) == Likeness.SAME_CLIP
    # A comparison is not quite symmetric, and training and scoring ask from opposite sides.
    is_same[~is_same] = compare_frames(pairs[~is_same, ::-1], both) == Likeness.SAME_CLIP
    pairs = pairs[is_same]
    return np.asarray(pairs[~may_agree_by_chance(pairs, both)] - (0, count))


def near_identical_between(first: Frames, second: Frames) -> Pairs:
    """Copies, those of `same_clip_between`, and the frames that hardly differ from them or from one of `second`.

    Among a fixed camera's frames some hardly differ by chance, so there one of them must be proven.
    """
    count, both = len(first.scenes), Frames.joined([first, second])
    proven = np.concatenate([same_clip_between(first, second), copies_between(first.identities, second.identities)])
    cores = groups_of(len(both.scenes), hardly_differing(both)[0])
    match_of_core = np.full(len(cores), -1)
    match_of_core[cores[proven[:, 0]]] = proven[:, 1]
    match_of_core[cores[count:]] = np.arange(len(second.scenes))
    has_boxes = np.array(list(map(bool, first.classes)))
    rows = np.setdiff1d(np.flatnonzero(has_boxes & (match_of_core[cores[:count]] >= 0)), proven[:, 0])
    if not (has_proof := np.isin(cores[rows], cores[proven[:, 0]])).all():
        rows = rows[has_proof | ~group_images(both, may_cut=False).in_large_scene[rows]]
    return np.concatenate([proven, np.column_stack([rows, match_of_core[cores[rows]]])])

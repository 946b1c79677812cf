"""Keeping the frames of a clip on one side, where splits or sources that were made apart from each other share it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import numpy as np
import platformdirs
from numpy.typing import NDArray

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.dataset import Dataset
from oxherd.data.frame_groups import frames_in
from oxherd.data.images.copies import Pairs, as_rows, sharing_a_key
from oxherd.data.ingest.frames import group_images
from oxherd.data.ingest.frames_between import near_identical_between, same_clip_between
from oxherd.data.ingest.hold_out import HELD_OUT, UNASSIGNED, hold_out, vignette_of
from oxherd.data.ingest.image_index import SPLITS
from oxherd.data.ingest.scenes import Frames
from oxherd.data.store.manifest import DROPPED
from oxherd.errors import OxherdError
from oxherd.storage import locations

TRAIN, VAL, TEST = map(SPLITS.index, ("train", "val", "test"))
LEFT_OUT = -1

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Placed(NamedTuple):
    """Each field has an entry for each image."""

    frames: Frames
    side: Rows
    may_move: Mask  # the user did not choose its side
    placed_by: Rows  # the source whose split gave it its side


class Separated(NamedTuple):
    side: Rows
    leaks: Pairs  # the training images that must still be left out, each with a scored image of its clip
    unscorable: Rows  # scored images that must be left out instead, because a class needs their clip in train
    was_split_again: bool


def has_shared_clips(dataset: Dataset, revision: int) -> bool:
    """Whether train has a frame of val or test. The answer is kept in the user's cache folder."""
    splits = dataset.manifest.splits
    names = [name for name in ("val", "test") if name in splits and splits[name].boxes]
    if "train" not in splits or not names:
        return False
    cached = platformdirs.user_cache_path("oxherd") / f"shared-clips-{revision}" / dataset.fingerprint
    with suppress(OSError):
        return cached.read_bytes() == b"yes"
    scored = Frames.joined([frames_in(dataset, name) for name in names])
    is_shared = bool(len(near_identical_between(frames_in(dataset, "train"), scored)))
    with suppress(OxherdError):
        locations.write(cached, b"yes" if is_shared else b"no")
    return is_shared


def separate_clips(placed: Placed, within_sources: bool, settings: DatasetConfig) -> Separated:
    """The scored splits stay as they are, unless that would cost over half of train, or most of a class."""
    frames = placed.frames
    side, leaks = _across_sources(placed) if np.ptp(placed.placed_by) else (placed.side, np.empty((0, 2), int))
    if within_sources:
        leaks = np.concatenate([leaks, _near_identical(frames, side == TRAIN, (side > TRAIN) & ~placed.may_move)])
    if was_split_again := not _is_at_most_half(leaks, side):
        side, leaks = _split_again(placed, settings), leaks[:0]
    if within_sources or (was_split_again and not settings.keep_splits):
        was_scored, may_move = side > TRAIN, placed.may_move | was_split_again
        side, ends = _with_few_ends(frames, side, may_move)
        beside_given = _near_identical(frames, was_scored & (side == TRAIN), was_scored & ~may_move)
        leaks = np.concatenate([leaks, ends, beside_given])

    is_spared = _needed_by_a_class(frames, side, leaks)
    spared = np.isin(np.arange(len(side)), leaks[is_spared, 0])
    unscorable = np.union1d(leaks[is_spared, 1], _near_identical(frames, side > TRAIN, spared)[:, 0])
    return Separated(side, leaks[~is_spared], unscorable, was_split_again)


def _is_at_most_half(leaks: Pairs, side: Rows) -> bool:
    return bool(len(np.unique(leaks[:, 0])) <= (side == TRAIN).sum() / 2)


def _with_few_ends(frames: Frames, side: Rows, may_move: Mask) -> tuple[Rows, Pairs]:
    """A held-out stretch of a clip is near-identical to the training frames at its ends, which are returned as leaks.

    In a slow pan those are most of train. Then the stretches that cost the most are no longer held out.
    """
    while True:
        held = (side > TRAIN) & may_move
        ends = _near_identical(frames, side == TRAIN, held)
        if _is_at_most_half(ends, side):
            return side, ends
        stretch_of = np.full(len(side), -1)
        stretch_of[held] = group_images(frames.take(np.flatnonzero(held)), may_cut=False).groups
        stretches, cost = np.unique(stretch_of[ends[:, 1]], return_counts=True)
        by_cost = stretches[np.argsort(cost / np.bincount(stretch_of[held])[stretches], kind="stable")]
        moves = np.isin(stretch_of, by_cost[len(by_cost) // 2 :])
        if not any(compress(frames.classes, (side == VAL) & ~moves)):
            return side, ends  # val would have no boxes left
        side = np.where(moves, np.where(side == VAL, TRAIN, LEFT_OUT), side)


def _needed_by_a_class(frames: Frames, side: Rows, leaks: Pairs) -> Mask:
    """The leaks that have a class which would keep under a quarter of its training images."""
    total, lost = (
        Counter(label for row in rows.tolist() for label in frames.classes[row])
        for rows in (np.flatnonzero(side == TRAIN), np.unique(leaks[:, 0]))
    )
    at_risk = {label for label in lost if lost[label] > 3 / 4 * total[label]} - {DROPPED}
    return np.array([bool(frames.classes[row] & at_risk) for row in leaks[:, 0].tolist()], bool)


def _across_sources(placed: Placed) -> tuple[Rows, Pairs]:
    """A held-out clip goes to train. If it may not, the clip's training images of other sources are leaks."""
    frames, rows = placed.frames, np.flatnonzero(placed.side != LEFT_OUT)
    grouping = group_images(frames.take(rows), may_cut=False)
    groups, in_large_scene = np.full(len(placed.side), -1), np.zeros(len(placed.side), bool)
    groups[rows], in_large_scene[rows] = grouping.groups, grouping.in_large_scene
    in_clips = _with_the_same(np.where(in_large_scene, None, groups).tolist(), placed)  # type: ignore[call-overload]
    moves = _clips_to_move(placed, groups, np.unique(in_clips[:, 0]))
    placed = placed._replace(side=np.where(moves, TRAIN, placed.side))

    # A fixed camera's frames fall into groups by chance, so among them each pair needs its own proof.
    proven = [
        _found_by(same_clip_between, frames, in_large_scene & train, in_large_scene & scored)
        for train, scored in _opposed(placed)
    ]
    leaks = [in_clips[~moves[in_clips[:, 1]]], _with_the_same(frames.originals, placed), *proven]
    return placed.side, np.concatenate(leaks)


def _clips_to_move(placed: Placed, groups: Rows, at_stake: Rows) -> Mask:
    """Up to half of val. First come the clips that keep the most training images `at_stake` for each val image."""
    is_val = placed.side == VAL
    may_move = ~np.isin(groups[at_stake], groups[(placed.side > TRAIN) & ~placed.may_move])
    clips, saved = np.unique(groups[at_stake[may_move]], return_counts=True)
    cost = np.bincount(groups[is_val], minlength=len(groups))[clips]
    order = np.argsort(cost / saved, kind="stable")
    return np.asarray(is_val & np.isin(groups, clips[order][cost[order].cumsum() <= is_val.sum() / 2]))


def _split_again(placed: Placed, settings: DatasetConfig) -> Rows:
    """By clip, as a source without splits is. A clip that is only scored stays so, and test is never trained on."""
    rows = np.flatnonzero(placed.side != LEFT_OUT)
    frames, before = placed.frames.take(rows), placed.side[rows]
    grouping = group_images(frames)
    groups, is_dealt = grouping.groups, before != TEST
    is_only_scored = ~np.isin(groups, groups[before == TRAIN])
    dealt = frames.take(np.flatnonzero(is_dealt))
    is_chosen = hold_out(
        grouping._replace(groups=groups[is_dealt], cores=grouping.cores[is_dealt]),
        np.array(list(map(vignette_of, dealt.scenes["grey"]))),
        dealt.originals,
        dealt.classes,
        np.where(is_only_scored[is_dealt], HELD_OUT, UNASSIGNED),
        settings.val_fraction,
        settings.split_seed,
    )
    is_held = is_only_scored | np.isin(groups, groups[is_dealt][is_chosen])
    side = placed.side.copy()
    side[rows] = np.where(is_dealt, np.where(is_held, VAL, TRAIN), np.where(is_held, TEST, LEFT_OUT))
    return side


def _with_the_same(keys: Sequence[str | int | None], placed: Placed) -> Pairs:
    """Training images, each with a scored image that another source placed and that has the same key."""
    pairs = []
    for is_train, is_scored in _opposed(placed):
        same = sharing_a_key(list(compress(keys, is_train)), list(compress(keys, is_scored)))
        pairs.append(as_rows(np.flatnonzero(is_train), np.flatnonzero(is_scored), same))
    return np.concatenate(pairs)


def _near_identical(frames: Frames, first: Mask, second: Mask) -> Pairs:
    return _found_by(near_identical_between, frames, first, second)


def _found_by(search: Callable[[Frames, Frames], Pairs], frames: Frames, first: Mask, second: Mask) -> Pairs:
    if not first.any() or not second.any():
        return np.empty((0, 2), int)
    rows, other_rows = np.flatnonzero(first), np.flatnonzero(second)
    return as_rows(rows, other_rows, search(frames.take(rows), frames.take(other_rows)))


def _opposed(placed: Placed) -> Iterator[tuple[Mask, Mask]]:
    """For each source, its training images and the scored images of the others."""
    return ((own & (placed.side == TRAIN), ~own & (placed.side > TRAIN)) for own in _of_each_source(placed))


def _of_each_source(placed: Placed) -> Iterator[Mask]:
    return (placed.placed_by == source for source in np.unique(placed.placed_by))

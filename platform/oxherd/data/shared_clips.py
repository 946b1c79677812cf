"""Keeping the frames of a clip on one side, where splits or sources that were made apart from each other share it."""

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
    was_split_again: bool


def has_shared_clips(dataset: Dataset, revision: int) -> bool:
    """Whether train has a frame of a split that the user chose. The answer is kept in the user's cache folder."""
    splits = dataset.manifest.splits
    given = ("test",) if dataset.manifest.hold_out else ("val", "test")
    chosen = [name for name in given if name in splits and splits[name].boxes]
    if "train" not in splits or not chosen:
        return False
    cached = platformdirs.user_cache_path("oxherd") / f"shared-clips-{revision}" / dataset.fingerprint
    with suppress(OSError):
        return cached.read_bytes() == b"yes"
    scored = Frames.joined([frames_in(dataset, name) for name in chosen])
    is_shared = bool(len(near_identical_between(frames_in(dataset, "train"), scored)))
    with suppress(OxherdError):
        locations.write(cached, b"yes" if is_shared else b"no")
    return is_shared


def separate_clips(placed: Placed, within_sources: bool, settings: DatasetConfig) -> Separated:
    """The scored splits stay as they are, unless that would cost over half of train."""
    side, leaks = _across_sources(placed) if np.ptp(placed.placed_by) else (placed.side, np.empty((0, 2), int))
    for is_own in _of_each_source(placed) if within_sources else ():
        train, chosen = is_own & (side == TRAIN), is_own & (side > TRAIN) & ~placed.may_move
        leaks = np.concatenate([leaks, _found_by(near_identical_between, placed.frames, train, chosen)])
    if len(np.unique(leaks[:, 0])) <= (side == TRAIN).sum() / 2:
        return Separated(side, leaks, False)
    return Separated(_split_again(placed, settings), leaks[:0], True)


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
    is_only_scored = ~np.isin(grouping.groups, grouping.groups[before == TRAIN])
    earlier = np.where(is_only_scored, HELD_OUT, UNASSIGNED)
    vignettes = np.array(list(map(vignette_of, frames.scenes["grey"])))
    fraction, seed = settings.val_fraction, settings.split_seed
    is_held = is_only_scored | hold_out(grouping, vignettes, frames.originals, frames.classes, earlier, fraction, seed)
    side = placed.side.copy()
    side[rows] = np.where(before == TEST, np.where(is_held, TEST, LEFT_OUT), np.where(is_held, VAL, TRAIN))
    return side


def _with_the_same(keys: Sequence[str | int | None], placed: Placed) -> Pairs:
    """Training images, each with a scored image that another source placed and that has the same key."""
    pairs = []
    for is_train, is_scored in _opposed(placed):
        same = sharing_a_key(list(compress(keys, is_train)), list(compress(keys, is_scored)))
        pairs.append(as_rows(np.flatnonzero(is_train), np.flatnonzero(is_scored), same))
    return np.concatenate(pairs)


def _found_by(search: Callable[[Frames, Frames], Pairs], frames: Frames, is_train: Mask, is_scored: Mask) -> Pairs:
    train, scored = np.flatnonzero(is_train), np.flatnonzero(is_scored)
    return as_rows(train, scored, search(frames.take(train), frames.take(scored)))


def _opposed(placed: Placed) -> Iterator[tuple[Mask, Mask]]:
    """For each source, its training images and the scored images of the others."""
    return ((own & (placed.side == TRAIN), ~own & (placed.side > TRAIN)) for own in _of_each_source(placed))


def _of_each_source(placed: Placed) -> Iterator[Mask]:
    return (placed.placed_by == source for source in np.unique(placed.placed_by))

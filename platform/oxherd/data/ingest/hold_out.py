"""Choosing validation images where the source has none.

Each photo has a phase between 0 and 1, which follows smoothly from its pixels: a hash would change with every saving.
Those whose phase lies in a window are held out. No other image has a say, so growth moves none. What does depend on
the whole dataset is kept rare: a split of a very unusual size is corrected, and train keeps every class.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.identity import LUMA, THUMBNAIL
from oxherd.data.ingest.frames import Groups

# In grey levels of the vignette. Saving a photo again moves that by about 0.005. A set of photos spreads by 2 to 20.
PERIOD = 3.0
GOLDEN_RATIO = (5**0.5 - 1) / 2  # each seed turns the window by this, so that no two seeds come close
_WAVE = np.cos(2 * np.pi * (np.arange(THUMBNAIL) + 0.5) / THUMBNAIL)
# A new image can join cores that were apart. Each can veto, so that none of them leaves train. But then a long clip
# would never be held out.
MOST_CORES_WITH_A_VETO = 32

UNASSIGNED, TRAINED_ON, HELD_OUT = 0, 1, -1  # what an earlier split of the same images did with one


@dataclass(frozen=True)
class _Group:
    members: NDArray[np.int64]
    labelled: int  # how many of them have a box to learn from
    classes: frozenset[int]
    vignettes: list[float]  # it is held out only if all of them lie in the window
    earlier: int


def vignette_of(thumbnail: NDArray[np.float32]) -> float:
    """How much brighter the corners are than the middle. Turning, flipping or brightening a photo leaves it alone."""
    return float((thumbnail @ LUMA * (_WAVE + _WAVE[:, None])).mean())


def hold_out(
    groups: Groups,
    cores: Groups,
    vignettes: np.ndarray,
    classes: Sequence[frozenset[int]],
    earlier: np.ndarray,
    fraction: float,
    seed: int,
) -> NDArray[np.bool_]:
    """Which images go to validation. Each argument but the last two has an entry for each image."""
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    all_groups = [_describe(some, cores, vignettes, classes, earlier) for some in members]
    labelled = [group for group in all_groups if group.labelled]
    held = np.zeros(len(groups), bool)
    if len(labelled) < 2:
        return held
    period = _period(np.array([max(group.vignettes) for group in labelled]))

    def distance(group: _Group) -> float:
        """From the middle of the window, such that `fraction` of all phases are nearer than `fraction`."""
        turn = seed % 2**20 * GOLDEN_RATIO
        return max(2 * abs((vignette / period + turn) % 1 - 0.5) for vignette in group.vignettes)

    def is_inside(group: _Group) -> bool:
        return group.earlier == HELD_OUT or (group.earlier == UNASSIGNED and distance(group) < fraction)

    ranked = sorted(labelled, key=lambda group: (group.earlier, distance(group)))
    chosen = _with_plausible_size(ranked, sum(map(is_inside, ranked)), fraction)
    # A fixed camera's empty frames are one group, which must not swamp the others.
    largest = sum(len(group.members) for group in chosen)
    chosen += [g for g in all_groups if not g.labelled and is_inside(g) and len(g.members) <= largest]
    for group in chosen:
        held[group.members] = True
    return held


def _describe(
    members: NDArray[np.int64],
    cores: Groups,
    vignettes: np.ndarray,
    classes: Sequence[frozenset[int]],
    earlier: np.ndarray,
) -> _Group:
    own = [classes[index] for index in members]
    earlier_splits = set(earlier[members].tolist())
    earlier_split = next((split for split in (TRAINED_ON, HELD_OUT) if split in earlier_splits), UNASSIGNED)
    # A new member seldom changes the highest value, and would mostly change a median.
    voters = [members[cores[members] == core] for core in np.unique(cores[members])[: MOST_CORES_WITH_A_VETO + 1]]
    highest = [
        float(vignettes[some].max()) for some in (voters if len(voters) <= MOST_CORES_WITH_A_VETO else [members])
    ]
    return _Group(members, sum(map(bool, own)), frozenset().union(*own), highest, earlier_split)


def _period(vignettes: np.ndarray) -> float:
    """A fixed camera's frames differ so little that they would share one phase, so they get a shorter period."""
    vignettes, step = np.sort(vignettes), max(len(vignettes) // 10, 1)
    # The width that the values would cover if they were everywhere as dense as they mostly are.
    width = np.median(vignettes[step:] - vignettes[:-step]) * len(vignettes) / step
    if len(vignettes) < 10 or not 0 < width < 2 * PERIOD / 3:
        return PERIOD
    return float(PERIOD / 8 ** math.ceil(math.log(2 * PERIOD / 3 / width, 8)))


def _with_plausible_size(ranked: list[_Group], inside: int, fraction: float) -> list[_Group]:
    """The first `inside` groups, unless chance cannot explain their size, or a side gets under half of its share."""
    total = sum(group.labelled for group in ranked)
    wanted = max(fraction * total, 1)
    spread = math.sqrt(fraction * (1 - fraction) * sum(group.labelled**2 for group in ranked))  # whole groups are drawn
    slack = max(3 * spread, wanted / 4)
    chosen = _take_keeping_classes(ranked, ranked[:inside], math.inf)
    count = sum(group.labelled for group in chosen)
    if max(wanted - slack, wanted / 2) <= count <= min(wanted + slack, (1 + fraction) * total / 2):
        return chosen
    untrained = [group for group in ranked if group.earlier != TRAINED_ON]
    return (
        _take_keeping_classes(ranked, untrained, wanted)
        or _take_keeping_classes(ranked, ranked, wanted)
        or [min(ranked, key=lambda group: group.labelled)]
    )


def _take_keeping_classes(all_groups: list[_Group], candidates: list[_Group], wanted: float) -> list[_Group]:
    """The candidates in turn, up to about `wanted` images. The last group that has a class stays in train."""
    groups_with = Counter(label for group in all_groups for label in group.classes)
    chosen, count = [], 0
    for group in candidates:
        if count + group.labelled / 2 <= wanted and all(groups_with[label] > 1 for label in group.classes):
            chosen.append(group)
            count += group.labelled
            groups_with.subtract(group.classes)
    return chosen

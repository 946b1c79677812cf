"""Choosing validation images where the source has none.

Each photo has a phase between 0 and 1, which follows smoothly from its pixels: a hash would change with every saving.
Those whose phase lies in a window are held out. A group is held out only if each of its cores would be, so a new image
that joins two cores takes neither out of train. What depends on the whole dataset is kept rare: a split of a very
unusual size is corrected, and train keeps every class.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.identity import THUMBNAIL
from oxherd.data.ingest.frames import Grouping

# In grey levels of the vignette. Saving a photo again moves that by about 0.005. A set of photos spreads by 2 to 20.
PERIOD = 3.0
GOLDEN_RATIO = (5**0.5 - 1) / 2  # each seed turns the window by this, so that no two seeds come close
_WAVE = np.cos(2 * np.pi * (np.arange(THUMBNAIL) + 0.5) / THUMBNAIL)

UNASSIGNED, TRAINED_ON, HELD_OUT = 0, 1, -1  # what an earlier split of the same images did with one


@dataclass(frozen=True)
class _Group:
    members: NDArray[np.int64]
    labelled: int  # how many of them have a box to learn from
    classes: frozenset[int]
    is_inside: bool  # with all of its cores
    distance: float  # of one core, from the middle of the window
    earlier: int


def vignette_of(luma: np.ndarray) -> float:
    """How much brighter the corners are than the middle. Turning, flipping or brightening a photo leaves it alone."""
    return float((luma * (_WAVE + _WAVE[:, None])).mean())


def hold_out(
    grouping: Grouping,
    vignettes: np.ndarray,
    originals: Sequence[str | None],
    classes: Sequence[frozenset[int]],
    earlier: np.ndarray,
    fraction: float,
    seed: int,
) -> NDArray[np.bool_]:
    """Which images go to validation. Each argument but the last two has an entry for each image."""
    groups, cores = grouping.groups, grouping.cores
    order = np.lexsort((-vignettes, groups))
    all_members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    held = np.zeros(len(groups), bool)
    highest = [vignettes[members[0]] for members in all_members if any(classes[index] for index in members)]
    if len(highest) < 2:
        return held
    phases, is_named = vignettes / _period(np.array(highest)), _shares_its_original(originals)
    phases[is_named] = [_phase_of_name(str(name)) for name in compress(originals, is_named)]
    # From the middle of the window, such that `fraction` of all phases are nearer than `fraction`.
    distances = 2 * np.abs((phases + seed % 2**20 * GOLDEN_RATIO) % 1 - 0.5)
    # A new member seldom changes the highest vignette of a core, and would mostly change a median.
    has_a_veto = is_named.copy()
    has_a_veto[order[np.unique(np.column_stack([groups, cores])[order], axis=0, return_index=True)[1]]] = True
    vetoes = has_a_veto & (distances >= fraction)

    def describe(members: NDArray[np.int64]) -> _Group:
        own, earlier_splits = [classes[index] for index in members], earlier[members].tolist()
        split = next((split for split in (TRAINED_ON, HELD_OUT) if split in earlier_splits), UNASSIGNED)
        is_inside = split == HELD_OUT or (split == UNASSIGNED and not vetoes[members].any())
        return _Group(members, sum(map(bool, own)), frozenset().union(*own), is_inside, distances[members[0]], split)

    all_groups = list(map(describe, all_members))
    labelled = [group for group in all_groups if group.labelled]
    ranked = sorted(labelled, key=lambda group: (group.earlier, not group.is_inside, group.distance))
    chosen = _with_plausible_size(ranked, sum(group.is_inside for group in ranked), fraction)
    # A fixed camera's empty frames are one group, which must not swamp the others.
    largest = sum(len(group.members) for group in chosen)
    chosen += [g for g in all_groups if not g.labelled and g.is_inside and len(g.members) <= largest]
    for group in chosen:
        held[group.members] = True
    return held


def _shares_its_original(originals: Sequence[str | None]) -> NDArray[np.bool_]:
    """Roboflow's tiles and augmented copies of one photo have only its name in common, so that gives their phase."""
    counts = Counter(originals)
    return np.array([name is not None and counts[name] > 1 for name in originals], bool)


def _phase_of_name(name: str) -> float:
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:4]) / 2**32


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
    if count < wanted:  # the fewer are added, the fewer can leave again when the dataset grows
        wanted = max(wanted * 3 / 4, 1)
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

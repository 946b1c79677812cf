"""Whether a difference between two models is more than the luck of the images that they were scored on."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from oxherd.evaluation.gains import CONFIDENCE
from oxherd.evaluation.matching import SplitMatches
from oxherd.evaluation.weighted_ap import WeightedAP

RESAMPLES, SIGN_DRAWS = 400, 4000
FEWEST_GROUPS = 6  # of five, one model wins them all by luck once in 16 times

Verdict = Literal["better", "worse", "same"]


@dataclass(frozen=True)
class Change:
    """In AP, from model A to model B."""

    AP_a: float
    AP_b: float
    gain: float
    interval: tuple[float, float]  # from -1 to 1 if there are too few groups
    verdict: Verdict
    boxes: int
    groups: int  # of near-identical images, that have those boxes


def paired_bootstrap(
    a: SplitMatches, b: SplitMatches, groups: NDArray[np.int64], seed: int = 0
) -> tuple[Change, dict[int, Change]]:
    """Over all classes, and for each that has boxes. `groups` has a number for each image; a group is drawn whole."""
    groups = np.unique(groups, return_inverse=True)[1]
    count, rng = groups.max() + 1, np.random.default_rng(seed)
    draws = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)
    once = np.ones(count, int)
    weights = np.vstack([once, draws]).T.astype(np.int32, order="C")  # [groups, the split itself + resamples]
    signs = rng.choice([-1.0, 1.0], (SIGN_DRAWS, count))

    by_class, resampled, parts = {}, [], []
    for label in np.unique(a.true_labels[a.is_target]).tolist():
        first, second = WeightedAP(a, label, groups), WeightedAP(b, label, groups)
        before, after = first.under(weights), second.under(weights)
        # A resample that lacks the class says nothing about it.
        resampled.append(np.nan_to_num((after - before)[1:], nan=after[0] - before[0]))
        parts.append(second.by_group() - first.by_group())
        by_class[label] = _change(before[0], after[0], resampled[-1], parts[-1], signs, first.group_of_box)

    before, after = np.mean([(change.AP_a, change.AP_b) for change in by_class.values()], axis=0)
    group_of_box = groups[a.true_rows[a.is_target]]
    return _change(before, after, np.mean(resampled, 0), np.mean(parts, 0), signs, group_of_box), by_class


def _change(
    before: Any,
    after: Any,
    resampled: NDArray[Any],
    parts: NDArray[Any],
    signs: NDArray[Any],
    group_of_box: NDArray[Any],
) -> Change:
    """`parts` are what each group adds to the gain.

    Resampling sees no spread where a few groups happen to agree, or where one holds a whole class. So the interval is
    at least as wide as the gains that the same parts give with random signs.
    """
    gain, groups = float(after - before), len(np.unique(group_of_box))
    low, high = -1.0, 1.0
    if groups >= FEWEST_GROUPS:
        # The parts add up to the area under the curve, which AP samples at only 101 points.
        luck = np.quantile(np.abs(signs @ parts), CONFIDENCE) + abs(gain - parts.sum())
        lowest, highest = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
        low, high = np.clip([min(lowest, gain - luck), max(highest, gain + luck)], -1, 1).round(9).tolist()
    verdict: Verdict = "better" if low > 0 else "worse" if high < 0 else "same"
    return Change(float(before), float(after), gain, (low, high), verdict, len(group_of_box), groups)

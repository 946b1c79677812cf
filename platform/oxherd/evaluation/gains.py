"""Whether a difference between two configs is more than the difference between seeds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import stdtrit

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Gain:
    trial: int
    split: str
    seeds: int  # on which both it and the baseline finished
    failed_seeds: int  # on which it failed and the baseline did not
    mean: float
    baseline_mean: float
    gain: float
    spread: float | None  # the standard deviation of the gain from seed to seed; None with one seed
    margin: float | None  # half the width of the gain's confidence interval
    within_noise: bool
    code_version: str | None = None  # which ran all of its reruns, and the baseline's


def paired_gain(
    trial: int, split: str, scores: Sequence[float | None], baseline: Sequence[float | None], comparisons: int
) -> Gain | None:
    """Scores are paired by seed, and are None where a run failed.

    The interval is Student's, widened (Bonferroni) so that it holds for all the leaders at once.
    """
    compared = [(ours, theirs) for ours, theirs in zip(scores, baseline, strict=True) if theirs is not None]
    pairs = [(ours, theirs) for ours, theirs in compared if ours is not None]
    if not pairs:
        return None
    mean, baseline_mean = (statistics.fmean(side) for side in zip(*pairs, strict=True))
    spread = margin = None
    if len(pairs) > 1:
        spread = statistics.stdev(ours - theirs for ours, theirs in pairs)
        quantile = stdtrit(len(pairs) - 1, 1 - (1 - CONFIDENCE) / 2 / comparisons)  # scipy.stats is slow to import
        margin = float(quantile) * spread / math.sqrt(len(pairs))
    gain = mean - baseline_mean
    within_noise = margin is None or abs(gain) <= margin
    return Gain(
        trial, split, len(pairs), len(compared) - len(pairs), mean, baseline_mean, gain, spread, margin, within_noise
    )

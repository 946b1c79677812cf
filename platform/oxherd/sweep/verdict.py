"""How far a sweep's winner can be trusted, in the words that go wherever it is shown or registered."""

from collections.abc import Sequence
from typing import NamedTuple

from oxherd.evaluation.gains import Gain
from oxherd.sweep.trial import BASELINE, Trial


class Verdict(NamedTuple):
    is_confirmed: bool  # whether it beat the baseline on fresh seeds by more than noise
    text: str


def verdict_on(best: Trial, gains: Sequence[Gain]) -> Verdict:
    """By the validation split, as the winner is."""
    if best.number == BASELINE:
        return Verdict(False, "no gain: the baseline is the best")
    gain = next((gain for gain in gains if (gain.trial, gain.split) == (best.number, "val")), None)
    if gain is None:
        reason = "it was not compared with the baseline on fresh seeds"
    elif gain.failed_seeds:
        reason = "it diverged on a fresh seed"
    elif gain.margin is None:
        reason = "one fresh seed cannot tell a gain from noise"
    elif gain.within_noise:
        reason = f"its gain of {gain.gain:+.4f} ± {gain.margin:.4f} AP is within noise"
    elif gain.gain < 0:
        reason = "it lost to the baseline on fresh seeds"
    else:
        return Verdict(True, f"confirmed: it gains {gain.gain:+.4f} ± {gain.margin:.4f} AP on {gain.seeds} fresh seeds")
    return Verdict(False, f"not confirmed: {reason}")

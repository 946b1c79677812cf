"""Successive halving (ASHA) that does not mistake a slow start for a poor end."""

from collections.abc import Sequence
from dataclasses import dataclass

from oxherd.config.built_in_space import FREEZE, FROZEN_PARTS
from oxherd.config.keys import Settings
from oxherd.sweep.trial import BASELINE, Trial

CLOSE_ENOUGH = 0.95  # of the score to beat. So early in a run, a smaller gap says little about its end
STRONGER_IF_HIGHER = (
    *("mosaic_prob", "affine_prob", "mixup_prob", "flip_prob", "vertical_flip_prob", "quarter_turn_prob", "blur_prob"),
    *("scale_max", "mixup_scale_max", "rotation", "shear", "translate", "hue", "saturation", "value", "blur_sigma"),
    *("multiscale_down", "multiscale_up", "oversample"),
)
STRONGER_IF_LOWER = ("scale_min", "mixup_scale_min", "plain_epochs")


@dataclass(frozen=True)
class Pruner:
    """Rungs are at first_rung x reduction^n epochs. It keeps no state, as the trials' curves hold all that it needs."""

    baseline: Settings
    first_rung: int
    reduction: int

    def spares(self, trials: Sequence[Trial], number: int, epoch: int) -> bool:
        """Whether the trial goes on after its evaluation at that epoch.

        The baseline and the informed candidates always do, as the later trials are built on their final scores. So does
        the best challenger so far, or a baseline that starts fast would leave no finished trial to compare it with.
        """
        trial = trials[number]
        if number == BASELINE or trial.origin == "informed" or not (rung := self._rung_reached(trial, epoch)):
            return True
        others = [other for other in trials if other.number != number and other.state != "failed"]
        scores = {other.number: score for other in others if (score := _score_at(other, rung)) is not None}
        peers = [other for other in scores if self._starts_no_faster(trials[other], trial)]
        own = trial.curve[epoch]
        if all(own > scores[other] for other in peers if other != BASELINE):
            return True
        ranking = sorted([own, *(scores[other] for other in peers)], reverse=True)
        bar = ranking[max(len(ranking) // self.reduction - 1, 0)]
        if finished := [trials[other] for other in scores if trials[other].state == "finished"]:
            bar = min(bar, scores[max(finished, key=lambda other: other.fitness).number])  # that start ended well
        return own >= CLOSE_ENOUGH * bar

    def _rung_reached(self, trial: Trial, epoch: int) -> int | None:
        """The highest that the trial has passed since its evaluation before."""
        if self.reduction == 1 or epoch < (rung := self.first_rung):
            return None
        while rung * self.reduction <= epoch:
            rung *= self.reduction
        return None if any(rung <= earlier < epoch for earlier in trial.curve) else rung

    def _starts_no_faster(self, other: Trial, trial: Trial) -> bool:
        """Then neither augmentation nor freezing can be why the trial is behind the other."""
        return all(theirs >= ours for theirs, ours in zip(self._handicaps(other), self._handicaps(trial), strict=True))

    def _handicaps(self, trial: Trial) -> list[float]:
        settings = self.baseline | trial.params
        return [
            *(settings[f"augment.{key}"] for key in STRONGER_IF_HIGHER),
            *(-settings[f"augment.{key}"] for key in STRONGER_IF_LOWER),
            -FROZEN_PARTS.index(settings[FREEZE]),
            -settings["optim.freeze_batch_norm"],
        ]


def _score_at(trial: Trial, rung: int) -> float | None:
    return next((score for epoch, score in sorted(trial.curve.items()) if epoch >= rung), None)

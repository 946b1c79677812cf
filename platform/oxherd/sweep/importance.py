"""How much of the difference between the trials' scores each dimension explains.

Most trials differ from another in one dimension, which suits a sum of one effect for each. Optuna's PED-ANOVA expects
random trials, and on these it ranks highest the dimensions that were never varied.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxherd.config.space import Range, Space
from oxherd.sweep.proposals import within
from oxherd.sweep.trial import Trial

RIDGE = 0.1  # as a share of one trial's weight. Dimensions that only changed together then share their effect
FEWEST_TRIALS = 3


def importances(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """Shares that sum to 1, the highest first, of the dimensions that were varied. Empty with too little to go on."""
    worst = min((trial.fitness for trial in trials if trial.state == "finished"), default=0.0)
    ended = [trial for trial in trials if trial.state in ("finished", "pruned")]
    ended = [trial for trial in ended if within(space, trial.point) == trial.point]
    scores = np.array([trial.fitness if trial.state == "finished" else worst for trial in ended])
    columns = {name: [trial.point[name] for trial in ended] for name in space}
    features = {name: _features(space[name], column) for name, column in columns.items() if len(set(column)) > 1}
    if len(ended) < FEWEST_TRIALS or not features or not np.ptp(scores):
        return {}
    design = np.hstack(list(features.values()))  # [trials, features]
    weights = np.linalg.solve(design @ design.T + RIDGE * np.eye(len(ended)), scores - scores.mean())  # [trials]
    variances = {name: float(np.var(own @ own.T @ weights)) for name, own in features.items()}
    total = sum(variances.values()) or 1.0
    return {name: variances[name] / total for name in sorted(variances, key=lambda name: -variances[name])}


def _features(values: Range, column: Sequence[Any]) -> NDArray[np.float64]:
    """[trials, n], centred, each with a span of 1. A number gets a parabola, so that a peak inside its range counts."""
    if values.kind == "choice":
        features = np.array([[value == choice for choice in values.values] for value in column], float)
    else:
        positions = np.array([values.position(value) for value in column])
        positions = (positions - positions.min()) / np.ptp(positions)
        features = np.stack([positions, (2 * positions - 1) ** 2], axis=1)
    return features - features.mean(axis=0)

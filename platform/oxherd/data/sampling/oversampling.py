"""Showing images of rare classes more often, in an epoch of the same length."""

import numpy as np

from oxherd.data.dataset import Split

MOST_WEIGHT = 10  # a class with a handful of boxes would otherwise be learnt by heart


def oversampled(split: Split, shards: list[int], power: float, rng: np.random.Generator) -> np.ndarray:
    """As many rows as the shards have. An image weighs as much as its rarest class, and at least 1."""
    boxes = np.maximum(split.boxes_by_class, 1)
    class_weights = np.minimum((boxes.max() / boxes) ** power, MOST_WEIGHT)
    rows, weights = [], []
    for shard in shards:
        rows.append(np.arange(split.starts[shard], split.starts[shard + 1]))
        weights.append(np.ones(len(rows[-1])))
        places, labels = split.labels_in(shard)
        np.maximum.at(weights[-1], places, class_weights[labels])
    # Evenly spaced picks give each row its expected number of turns, rounded up or down.
    order = rng.permutation(sum(map(len, rows)))
    ends = np.concatenate(weights)[order].cumsum()
    picks = (np.arange(len(order)) + rng.random()) * (ends[-1] / len(order))
    return np.concatenate(rows)[order[np.searchsorted(ends[:-1], picks, side="right")]]

"""Showing images of rare classes more often, in an epoch of the same length."""

import numpy as np

from oxherd.data.dataset import Split

MOST_WEIGHT = 10  # a class with a handful of boxes would otherwise be learnt by heart


def class_weights(split: Split, power: float) -> np.ndarray:
    """The most common class weighs 1."""
    boxes = np.maximum(split.boxes_by_class, 1)
    return np.minimum((boxes.max() / boxes) ** power, MOST_WEIGHT)


def row_weights(split: Split, shards: list[int], power: float) -> np.ndarray:
    """For each row of the shards. An image weighs as much as its rarest class, and at least 1."""
    by_class, weights = class_weights(split, power), []
    for shard in shards:
        weights.append(np.ones(split.shards[shard].rows))
        places, labels = split.labels_in(shard)
        np.maximum.at(weights[-1], places, by_class[labels])
    return np.concatenate(weights)


def evenly_picked(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices, in a random order but with repeats together. Each comes as often as expected, rounded up or down."""
    order = rng.permutation(len(weights))
    ends = weights[order].cumsum()
    picks = (np.arange(count) + rng.random()) * (ends[-1] / count)
    return order[np.searchsorted(ends[:-1], picks, side="right")]

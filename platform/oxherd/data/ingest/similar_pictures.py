"""Proposing pictures that may show one scene, however the camera was pointed. A closer comparison then decides."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.copies import Pairs
from oxherd.data.images.identity import LUMA, THUMBNAIL

QUANTILES, SCALES = 8, (1, 2, 4, 8)  # the scales are in pixels of the thumbnail
SIGNATURE_LENGTH = 3 * QUANTILES + 4 * len(SCALES)
TEXTURE_WEIGHT, ARRANGEMENT_WEIGHT = 2, 10
TREES, LEAF = 4, 512  # a leaf's points are all compared with each other

_LUMA_AND_CHROMA = np.array([LUMA, (1, -1, 0), (0, -1, 1)], np.float32)
_DIRECTIONS = np.array([(np.cos(angle), np.sin(angle)) for angle in np.arange(8) * np.pi / 4])
ARRANGEMENT_LENGTH = len(_DIRECTIONS)


def signature_of(thumbnail: NDArray[np.float32]) -> NDArray[np.float32]:
    """Which tones and textures a picture has, wherever they are in it and whatever its exposure."""
    planes = _LUMA_AND_CHROMA @ thumbnail.reshape(-1, 3).T  # [3, pixels]
    luma, brightness = planes[0].reshape(THUMBNAIL, THUMBNAIL), planes[0].mean()
    tones = np.sort(planes, axis=1).reshape(3, QUANTILES, -1).mean(2)
    tones[0] -= brightness
    steps = [
        cv2.norm(here, there, cv2.NORM_L1) / here.size
        for n in SCALES
        for here, there in (
            (luma[n:], luma[:-n]),
            (luma[:, n:], luma[:, :-n]),
            (luma[n:, n:], luma[:-n, :-n]),
            (luma[n:, :-n], luma[:-n, n:]),
        )
    ]
    textures = np.log1p(steps)
    textures -= textures.mean() / 2  # their ratios last longer than their strength
    return np.concatenate([np.arcsinh(tones.ravel() / 10), TEXTURE_WEIGHT * textures]).astype(np.float32)


def arrangement_of(boxes: np.ndarray) -> np.ndarray:
    """How far the boxes' centres reach from their mean in each direction, which a shift of the camera leaves alone."""
    if not len(boxes):
        return np.zeros(ARRANGEMENT_LENGTH)
    reach = (boxes[:, :2] + boxes[:, 2:]) / 2 @ _DIRECTIONS.T  # [boxes, directions]
    return np.asarray(ARRANGEMENT_WEIGHT * (reach.max(0) - reach.mean(0)))


def nearest_in_other_groups(points: np.ndarray, groups: np.ndarray, count: int) -> Pairs:
    """Each point with about its `count` nearest. In a large set some are missed, which keeps the time near linear."""
    rng, everyone = np.random.default_rng(0), np.arange(len(points))
    nearest, distances = np.zeros((len(points), count), int), np.full((len(points), count), np.inf, np.float32)
    for _ in range(TREES if len(points) > LEAF else 1):
        for leaf in _leaves(points, everyone, rng):
            centred = points[leaf] - points[leaf].mean(0)
            lengths = np.square(centred).sum(1)
            apart = lengths[:, None] + lengths - 2 * centred @ centred.T  # [leaf, leaf]
            apart[groups[leaf, None] == groups[leaf]] = np.inf
            rows, columns = np.nonzero(np.isin(nearest[leaf], leaf) & np.isfinite(distances[leaf]))
            apart[rows, np.searchsorted(leaf, nearest[leaf[rows], columns])] = np.inf  # an earlier tree found these
            apart = np.hstack([distances[leaf], apart])
            best = np.argpartition(apart, count - 1, axis=1)[:, :count]
            earlier = np.take_along_axis(nearest[leaf], np.minimum(best, count - 1), 1)
            nearest[leaf] = np.where(best < count, earlier, leaf[np.maximum(best - count, 0)])
            distances[leaf] = np.take_along_axis(apart, best, 1)
    rows, ranks = np.nonzero(np.isfinite(distances))
    return np.column_stack([rows, nearest[rows, ranks]])


def _leaves(points: np.ndarray, members: NDArray[np.int64], rng: np.random.Generator) -> list[NDArray[np.int64]]:
    """Halves the members along the line through two of them, again and again. Each leaf is sorted."""
    if len(members) <= LEAF:
        return [np.sort(members)] if len(members) else []
    one, other = points[rng.choice(members, 2, replace=False)]
    middle = math.ceil(len(members) / 2)
    order = members[np.argpartition(points[members] @ (one - other), middle)]
    return _leaves(points, order[:middle], rng) + _leaves(points, order[middle:], rng)

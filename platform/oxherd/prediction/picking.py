"""Choosing the images that are most worth labelling."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.copies import neighbours
from oxherd.data.images.identity import COLOUR, SKETCH, Identities, identity_of, is_blank, thumbnail_in_own_range
from oxherd.storage import locations
from oxherd_runtime.images.decoding import open_image

LOWEST_SCORE = 0.05  # of the detections that count towards doubt
NEAR_COPY = 0.9  # the correlation of two sketches
COPY = 2.5  # in the units of an identity. Strong compression or half the size moves a picture by less
BLOCK = 2**24  # correlations computed at once


def doubt_of(scores: NDArray[np.float32]) -> float:
    """The variance of the number of objects, if each score is the chance that its box is one."""
    return float((scores * (1 - scores))[scores > LOWEST_SCORE].sum())


def identify(location: str) -> NDArray[np.uint8]:
    content = locations.read(location)
    return identity_of(thumbnail_in_own_range(open_image(content))[0], np.empty((0, 4)), content)


def pick(count: int, doubts: Sequence[float], images: Identities, trained_on: Identities) -> list[int]:
    """The most doubtful images that are no near-copies of each other or of the training images, best first.

    When only near-copies are left, as with a fixed camera, doubt and difference both count. Copies are never picked.
    """
    pictures, directions = images[:, : COLOUR.stop] / COPY, _directions(images)
    is_open = ~is_blank(images)
    is_open[neighbours(pictures, trained_on[:, : COLOUR.stop] / COPY)[:, 0]] = False
    likeness, step = np.zeros(len(images), np.float32), max(BLOCK // max(len(images), 1), 1)
    for first in range(0, len(trained_on), step):
        likeness = np.maximum(likeness, (directions @ _directions(trained_on[first : first + step]).T).max(1))

    picked: list[int] = []
    priority = np.array(doubts)
    while len(picked) < count and is_open.any():
        if (is_new := is_open & (likeness < NEAR_COPY)).any():
            best = int(np.where(is_new, priority, -1).argmax())
        else:
            best = int(np.where(is_open, priority * (1 - likeness).clip(0), -1).argmax())
        picked.append(best)
        is_open &= np.abs(pictures - pictures[best]).max(1) >= 1
        likeness = np.maximum(likeness, directions @ directions[best])
    return picked


def _directions(images: Identities) -> NDArray[np.float32]:
    """Unit vectors, whose products are about the pictures' correlations, whatever their brightness and contrast."""
    sketches = images[:, SKETCH].astype(np.float32) - 128
    return np.asarray(sketches / np.linalg.norm(sketches, axis=1, keepdims=True).clip(1))

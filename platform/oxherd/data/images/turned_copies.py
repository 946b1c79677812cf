"""Finding the copies of a photo that were mirrored, or turned by right angles, together with their boxes."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.copies import LAYOUT_TOLERANCE, Pairs, alike
from oxherd.data.images.identity import (
    BOX_COUNT,
    COLOUR,
    LAYOUT,
    OBJECT_COLOUR,
    SKETCH,
    Identities,
    is_blank,
    sketch_of,
)

GreysOf = Callable[[NDArray[np.int64]], NDArray[np.uint8]]
"""Gives the grey thumbnails of those rows."""

BATCH = 1024  # thumbnails that are held as floats at a time

_PLACES = slice(BOX_COUNT + 1, LAYOUT.stop)  # x1, y1, x2, y2 of the boxes' extent, and x, y of their centre


class _Turn(NamedTuple):
    mirrors_x: bool
    mirrors_y: bool
    swaps_axes: bool


_TURNS = [_Turn(*steps) for steps in itertools.product((False, True), repeat=3) if any(steps)]


def turned_copies_between(first: Identities, second: Identities, greys_of: GreysOf) -> Pairs:
    """Rows of `first`, each with rows of `second` that show its photo in another orientation.

    A sketch cannot be turned, but the rest of an identity can. So only the few rows whose rest fits need their pixels.
    """
    turned = np.concatenate([_with_turned_boxes(first, turn) for turn in _TURNS])
    candidates = np.unique(alike(turned, second, slice(COLOUR.start, LAYOUT.stop))[:, 0])
    candidates = candidates[~is_blank(turned[candidates])]
    turns, rows = np.divmod(candidates, len(first))
    turned, distinct = turned[candidates], np.unique(rows)
    for some in (distinct[start : start + BATCH] for start in range(0, len(distinct), BATCH)):
        greys, is_in_batch = greys_of(some), np.isin(rows, some)
        for number in np.unique(turns[is_in_batch]):
            chosen = is_in_batch & (turns == number)
            turned[chosen, SKETCH] = _turned_sketches(greys[np.searchsorted(some, rows[chosen])], _TURNS[number])
    # Boxes that a turn leaves in place may be a fixed camera's, so there the colour in them must agree too.
    in_place = (np.abs(turned[:, LAYOUT].astype(int) - first[rows, LAYOUT]) <= 2 * LAYOUT_TOLERANCE).all(1)
    found = []
    for chosen, part in ((in_place, slice(OBJECT_COLOUR.stop)), (~in_place, slice(LAYOUT.stop))):
        pairs = alike(turned[chosen], second, part)
        found.append(np.column_stack([rows[chosen][pairs[:, 0]], pairs[:, 1]]))
    return np.concatenate(found)


def _with_turned_boxes(identities: Identities, turn: _Turn) -> Identities:
    x1, y1, x2, y2, x, y = identities[:, _PLACES].T
    if turn.mirrors_x:
        x1, x2, x = 255 - x2, 255 - x1, 255 - x
    if turn.mirrors_y:
        y1, y2, y = 255 - y2, 255 - y1, 255 - y
    places = np.column_stack([y1, x1, y2, x2, y, x] if turn.swaps_axes else [x1, y1, x2, y2, x, y])
    turned = identities.copy()
    turned[:, _PLACES] = places * (identities[:, [BOX_COUNT]] > 0)
    return turned


def _turned_sketches(greys: NDArray[np.uint8], turn: _Turn) -> np.ndarray:
    greys = greys[:, :: -1 if turn.mirrors_y else 1, :: -1 if turn.mirrors_x else 1]
    greys = greys.swapaxes(1, 2) if turn.swaps_axes else greys
    return sketch_of(greys.reshape(len(greys), -1).astype(np.float32)).round().clip(0, 255)

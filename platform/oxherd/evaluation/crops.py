"""The part of an image around some boxes, for a report."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from oxherd_runtime.drawing import Colour, Pixels, draw_boxes

CROP = 256

Outlines = Sequence[tuple[ArrayLike, Colour]]


def crop_around(pixels: Pixels, boxes: Outlines, others: Outlines = ()) -> Pixels:
    """A square with some of their surroundings. The `others` are drawn thinly, where they reach into it."""
    corners = np.array([box for box, _ in boxes]).reshape(-1, 2)
    low, high, size = corners.min(0), corners.max(0), np.array(pixels.shape[1::-1])
    extent = np.minimum(max(1.5 * (high - low).max(), 64), size).astype(int)
    left, top = origin = ((low + high - extent) / 2).clip(0, size - extent).astype(int)
    scale = CROP / extent.max()
    crop = pixels[top : top + extent[1], left : left + extent[0]]
    picture: Any = cv2.resize(crop, (extent * scale).clip(1).astype(int).tolist(), interpolation=cv2.INTER_AREA)
    for box, colour in others:
        first, second = ((np.reshape(box, (2, 2)) - origin) * scale).round().astype(int).tolist()
        cv2.rectangle(picture, first, second, colour)
    return draw_boxes(picture, (corners - origin) * scale, [colour for _, colour in boxes])

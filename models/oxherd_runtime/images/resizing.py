"""Fitting an image to the network's input. Training, scoring and prediction all do it here."""

from typing import Final, Literal

import cv2
import numpy as np

Resize = Literal["area to fit, top left", "bilinear to fit, top left"]
AREA: Final = "area to fit, top left"
"""Shrinks by averaging, and enlarges bilinearly. Every new model has it."""
BILINEAR: Final = "bilinear to fit, top left"
"""Megvii's, and that of models in format 1. It skips pixels when it shrinks by more than two."""

MIN_OVERSAMPLING = 2
"""A JPEG decodes faster at a reduced size. While that is this many times the input's, the average hardly changes."""


def fitted_size(width: int, height: int, side: int) -> tuple[int, int]:
    """The longer side becomes `side`. The other is rounded down, as the released weights expect."""
    longer = max(width, height)
    return max(width * side // longer, 1), max(height * side // longer, 1)


def box_scale(width: int, height: int, side: int, resize: Resize) -> np.ndarray:
    """From x1, y1, x2, y2 in the original to the input. Megvii's code overlooks that the shorter side is rounded."""
    if resize == BILINEAR:
        return np.full(4, side / max(width, height), np.float32)
    return np.tile(np.divide(fitted_size(width, height, side), (width, height)), 2)


def resized(pixels: np.ndarray, size: tuple[int, int], resize: Resize = AREA) -> np.ndarray:
    if size == pixels.shape[1::-1]:
        return pixels
    if resize == BILINEAR or max(size) >= max(pixels.shape[:2]):
        return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
    # Averaging a video frame by an odd factor takes OpenCV as long as the network takes, and halving a tenth of that.
    # What is left after halving is under a factor of two, where a bilinear resize skips no pixel.
    last_step = cv2.INTER_AREA
    while max(pixels.shape[:2]) >= 2 * max(size):
        height, width = pixels.shape[:2]
        if width % 2 or height % 2:
            return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        pixels, last_step = (
            cv2.resize(pixels, (width // 2, height // 2), interpolation=cv2.INTER_AREA),
            cv2.INTER_LINEAR,
        )
    return pixels if size == pixels.shape[1::-1] else cv2.resize(pixels, size, interpolation=last_step)


def shrunk(pixels: np.ndarray, width: int, height: int, side: int, resize: Resize = AREA) -> np.ndarray:
    """`width` and `height` are the original's, which `pixels` may be reduced from. A small image is left as it is."""
    return resized(pixels, fitted_size(width, height, side), resize) if max(width, height) > side else pixels


def reduction_before(width: int, height: int, side: int, resize: Resize = AREA) -> int:
    """How many times smaller to decode a JPEG that will be fitted. A side that it does not divide would be padded."""
    if resize != AREA:
        return 1
    exact = [n for n in (2, 4, 8) if width % n == height % n == 0]
    return max((n for n in exact if max(width, height) >= n * MIN_OVERSAMPLING * side), default=1)

"""Laying one small grey picture over another, to undo the shift, roll and zoom of the camera between them."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.identity import THUMBNAIL

Pictures = NDArray[np.float32]  # [pairs, THUMBNAIL, THUMBNAIL], in grey levels
Mask = NDArray[np.bool_]  # of the same shape, or of one picture

LARGEST_SHIFT = 6  # pixels of the thumbnail
LARGEST_DISTORTION = 0.2  # how far an entry of the linear map may be from the identity's
LEAST_PEAK = 0.3  # the correlation after a shift alone, below which no roll or zoom is tried
FAINT_DETAIL = 2  # grey levels
STEPS = 4

_CENTRES = (np.arange(THUMBNAIL, dtype=np.float32) + 0.5) / THUMBNAIL - 0.5
_PLACES = np.stack([*np.meshgrid(_CENTRES, _CENTRES), np.ones((THUMBNAIL, THUMBNAIL), np.float32)]).reshape(3, -1)
_BLUR = cv2.GaussianBlur(np.eye(THUMBNAIL, dtype=np.float32), (1, 0), 0, sigmaY=2)
_SLOPE = np.asarray(np.gradient(np.eye(THUMBNAIL), 1 / THUMBNAIL, axis=0), np.float32)
_PADDED = THUMBNAIL + LARGEST_SHIFT  # so that no shift within the limit wraps around
_SHIFTS = np.arange(-LARGEST_SHIFT, LARGEST_SHIFT + 1)


class Overlay(NamedTuple):
    pairs: NDArray[np.int64]  # the indices of those that could be aligned. The other fields have an entry for each
    motion: NDArray[np.float32]  # [pairs, 2, 3]: from the first picture to the second, in shares from the centre
    second: Pictures  # as the first camera would have seen it
    in_both: Mask


def detail_of(pictures: Pictures) -> Pictures:
    """Between -1 and 1. Strong edges count no more than clear ones, so that a few objects cannot outvote the ground."""
    detail = pictures - _BLUR @ pictures @ _BLUR.T
    return np.asarray(detail / (np.abs(detail) + 2 * FAINT_DETAIL))


def overlay(first: Pictures, second: Pictures) -> Overlay:
    first_detail, second_detail = detail_of(first), detail_of(second)
    shifts, peaks = _best_shifts(first_detail, second_detail)
    pairs = np.flatnonzero(peaks >= LEAST_PEAK)
    motion = np.tile(np.eye(2, 3, dtype=np.float32), (len(pairs), 1, 1))
    motion[:, :, 2] = shifts[pairs] / THUMBNAIL
    motion = _refined(motion, first_detail[pairs], second_detail[pairs])
    is_plausible = (
        np.abs(motion - np.eye(2, 3)) <= (LARGEST_DISTORTION, LARGEST_DISTORTION, LARGEST_SHIFT / THUMBNAIL)
    ).all((1, 2))
    pairs, motion = pairs[is_plausible], motion[is_plausible]
    return Overlay(pairs, motion, *warped(second[pairs], motion, cv2.INTER_CUBIC))


def moved_boxes(boxes: np.ndarray, motion: NDArray[np.float32]) -> np.ndarray:
    """Boxes of the second picture, where they lie in the first."""
    back = cv2.invertAffineTransform(motion)
    centres = ((boxes[:, :2] + boxes[:, 2:]) / 2 - 0.5) @ back[:, :2].T + back[:, 2] + 0.5
    reach = (boxes[:, 2:] - boxes[:, :2]) / 2 * back.diagonal()
    return np.hstack([centres - reach, centres + reach])


def _best_shifts(first: Pictures, second: Pictures) -> tuple[np.ndarray, np.ndarray]:
    """[pairs, 2] in whole pixels, and the correlation there."""
    from scipy.fft import irfft2, rfft2  # slow to import

    size = (_PADDED, _PADDED)
    products = irfft2(rfft2(first, size).conj() * rfft2(second, size), size)[:, _SHIFTS[:, None], _SHIFTS]
    overlap = 1 - np.abs(_SHIFTS) / THUMBNAIL
    products = (products / np.sqrt(overlap[:, None] * overlap)).reshape(len(first), -1)
    y, x = np.divmod(products.argmax(1), len(_SHIFTS))
    energy = np.sqrt(np.square(first).sum((1, 2)) * np.square(second).sum((1, 2)))
    return np.column_stack([_SHIFTS[x], _SHIFTS[y]]), products.max(1) / (energy + 1e-3)


def _refined(motion: NDArray[np.float32], first: Pictures, second: Pictures) -> NDArray[np.float32]:
    """Gauss-Newton steps on the difference of the pictures, as in Lucas and Kanade's method."""
    flat = (len(first), 1, THUMBNAIL**2)
    slopes = [(first @ _SLOPE.T).reshape(flat), (_SLOPE @ first).reshape(flat)]
    jacobian = np.concatenate([slope * _PLACES for slope in slopes], axis=1)  # [pairs, 6, pixels]
    jacobian *= warped(second, motion, cv2.INTER_NEAREST)[1].reshape(flat)
    inverse = np.linalg.inv(jacobian @ jacobian.transpose(0, 2, 1) + 10 * np.eye(6, dtype=np.float32))
    for _ in range(STEPS):
        moved, in_both = warped(second, motion, cv2.INTER_LINEAR)
        difference = ((first - moved) * in_both).reshape(flat).transpose(0, 2, 1)
        motion = motion + (inverse @ (jacobian @ difference)).reshape(-1, 2, 3)
    return motion


def warped(pictures: Pictures, motion: NDArray[np.float32], interpolation: int) -> tuple[Pictures, Mask]:
    """Also marks the pixels that lie inside both pictures, clear of the rim that blurring spoils."""
    if not len(pictures):
        return pictures, pictures > 0
    places = (motion @ _PLACES + 0.5) * THUMBNAIL - 0.5  # [pairs, 2, pixels]
    in_both = (np.abs(places - (THUMBNAIL - 1) / 2) < THUMBNAIL / 2 - 1).all(1).reshape(pictures.shape)
    in_both[:, [0, -1]] = in_both[:, :, [0, -1]] = False
    # One call serves all: the pictures lie below each other, each with its edge repeated.
    stacked = np.pad(pictures, ((0, 0), (2, 2), (0, 0)), "edge").reshape(-1, THUMBNAIL)
    tops = 2 + (THUMBNAIL + 4) * np.arange(len(pictures), dtype=np.float32)[:, None]
    x, y = places.clip(0, THUMBNAIL - 1).transpose(1, 0, 2)
    moved = cv2.remap(stacked, np.ascontiguousarray(x), y + tops, interpolation, None, cv2.BORDER_REPLICATE)
    return np.asarray(moved, np.float32).reshape(pictures.shape), in_both

"""The part of a picture outside its boxes, which stays the same while objects come and go."""

import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.identity import THUMBNAIL, colours_at
from oxherd.data.ingest.alignment import Mask, Pictures

LEAST_GROUND = 0.1  # of the picture
NOISE, CLEAR_CONTRAST = 3, 12  # grey levels
BY_CONTRAST = 0.1  # what an imperfect overlay adds to the noise, as a share of the ground's contrast
EXPOSURE_DRIFT, TINT_DRIFT = 0.1, 0.03  # of the brightness
DARK = 16  # grey levels, added to a brightness so that the noise of a black ground does not count as its tint
LONE_OBJECTS = 2  # more are enough to lay two frames over each other
LONE_CHANGE = 0.15  # of an object's size and of its contrast
BOX_NOISE = 0.015  # of the image

GROUND = np.dtype(
    [
        ("pixels", np.uint8, (THUMBNAIL, THUMBNAIL // 8)),  # a bit each
        ("colour", np.float16, 3),  # the median
        ("lone_objects", np.float16, (LONE_OBJECTS, 5)),  # size, and colour less the ground's; NaN for none
    ]
)

_CENTRES = (np.arange(THUMBNAIL, dtype=np.float32) + 0.5) / THUMBNAIL
_SPREAD = 1.5 / THUMBNAIL  # how far a thumbnail blurs an object beyond its box


def ground_of(thumbnail: NDArray[np.float32], boxes: np.ndarray) -> np.ndarray:
    """One `GROUND`."""
    starts, ends = boxes[:, :2], boxes[:, 2:]
    within = (starts[..., None] - _SPREAD < _CENTRES) & (ends[..., None] + _SPREAD > _CENTRES)  # [boxes, 2, pixels]
    is_ground = within[:, 1].T.astype(np.float32) @ within[:, 0] == 0
    colour, objects = np.zeros(3), np.full(GROUND["lone_objects"].shape, np.nan)
    if 0 < len(boxes) <= LONE_OBJECTS and is_ground.any():
        colour, centres = np.sort(thumbnail[is_ground], axis=0)[is_ground.sum() // 2], (starts + ends) / 2
        objects[: len(boxes)] = np.hstack([ends - starts, colours_at(thumbnail, centres) - colour])
    return np.array((np.packbits(is_ground, axis=-1), colour, objects), GROUND)


def share_a_lone_object(first: np.ndarray, second: np.ndarray) -> NDArray[np.bool_]:
    """Whether each pair of grounds has one colour, and an object that has kept its size and its colour."""
    drift = np.subtract(*(np.log(own["colour"].astype(np.float32) + DARK) for own in (first, second)))  # [pairs, 3]
    same_colour = (np.abs(drift.mean(1)) < EXPOSURE_DRIFT) & (np.ptp(drift, axis=1) < TINT_DRIFT)
    one, other = first["lone_objects"][:, :, None].astype(np.float32), second["lone_objects"][:, None]
    growth, change = np.split(np.abs(one - other), [2], axis=-1)  # [pairs, objects, objects, 2 or 3]
    same_size = (growth <= np.maximum(LONE_CHANGE * one[..., :2], BOX_NOISE)).all(-1)
    same_looks = change.max(-1) <= NOISE + LONE_CHANGE * np.abs(one[..., 2:]).max(-1)
    return np.asarray(same_colour & (same_size & same_looks).any((1, 2)))


def same_ground(first: Pictures, second: Pictures, in_both: Mask) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Whether each pair differs there only by exposure and noise, and whether a plain ground would do so too."""
    area = np.maximum(in_both.sum((1, 2), dtype=np.float32), 1)
    pictures = (np.stack([first, second]) * in_both).reshape(2, len(area), THUMBNAIL**2)
    means, squares = pictures.sum(2) / area, np.square(pictures).sum(2) / area  # [2, pairs]
    contrast = np.sqrt(np.maximum(squares - means**2, 0)).min(0)
    gain = (means[0] + 1) / (means[1] + 1)
    difference = np.sqrt(np.square(pictures[0] - gain[:, None] * pictures[1]).sum(1) / area)
    is_same = (area >= LEAST_GROUND * THUMBNAIL**2) & (difference < NOISE + BY_CONTRAST * contrast)
    return is_same, contrast < CLEAR_CONTRAST

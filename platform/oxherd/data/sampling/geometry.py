"""Affine maps as 3x3 matrices, and applying one to an image or to boxes.

Coordinates are continuous: pixel i covers i to i + 1, which is also how boxes are measured.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])  # indices into x1, y1, x2, y2


def shift(x: float, y: float) -> Matrix:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def zoom(x: float, y: float) -> Matrix:
    return np.array([[x, 0, 0], [0, y, 0], [0, 0, 1]], np.float64)


def rotate(degrees: float) -> Matrix:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def shear(x_degrees: float, y_degrees: float) -> Matrix:
    return np.array([[1, math.tan(math.radians(x_degrees)), 0], [math.tan(math.radians(y_degrees)), 1, 0], [0, 0, 1]])


def map_boxes(boxes: NDArray[np.floating], matrix: Matrix) -> NDArray[np.float64]:
    """The upright box round each mapped box."""
    corners = boxes[:, _CORNERS] @ matrix[:2, :2].T + matrix[:2, 2]  # [n, 4, 2]
    return np.concatenate([corners.min(1), corners.max(1)], axis=1)


def footprint(width: int, height: int, matrix: Matrix, canvas: tuple[int, ...]) -> tuple[slice, slice] | None:
    """The rows and columns of a canvas of that shape that a mapped image reaches, or None if it misses."""
    corners = np.array([[0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]]) @ matrix[:2].T
    frame = (np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * canvas[1::-1]).astype(np.float32)
    overlap: np.ndarray = corners.astype(np.float32)
    if _is_tilted(matrix):  # OpenCV's intersection can be wrong for an upright image on the frame's edge
        area, overlap = cv2.intersectConvexConvex(overlap, frame)
        if area <= 0:
            return None
    overlap = overlap.reshape(-1, 2).clip(0, canvas[1::-1])
    left, top, right, bottom = (round(float(edge)) for edge in (*overlap.min(0), *overlap.max(0)))
    return (slice(top, bottom), slice(left, right)) if left < right and top < bottom else None


def warp_into(
    canvas: NDArray[np.uint8],
    region: tuple[slice, slice],
    image: NDArray[np.uint8],
    matrix: Matrix,
    background: int | None,
) -> None:
    """`background` is the canvas's grey level while it is still blank: repainting that is faster than sparing it."""
    rows, columns = region
    target = canvas[region]
    # OpenCV puts a pixel's centre, not its corner, at whole coordinates.
    by_index = shift(-columns.start - 0.5, -rows.start - 0.5) @ matrix @ shift(0.5, 0.5)
    if not _is_tilted(matrix):  # sides along the axes fill the whole region; tilted ones leave corners
        border = cv2.BORDER_REPLICATE
    else:
        border = cv2.BORDER_TRANSPARENT if background is None else cv2.BORDER_CONSTANT
    cv2.warpAffine(image, by_index[:2], target.shape[1::-1], target, cv2.INTER_LINEAR, border, [background or 0] * 3)


def _is_tilted(matrix: Matrix) -> bool:
    return bool(np.count_nonzero(matrix[:2, :2]) > 2)

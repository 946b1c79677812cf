"""How much boxes overlap. Each function takes [n, 4] and [m, 4] boxes, and returns [n, m]."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def areas(boxes: NDArray[Any]) -> NDArray[Any]:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def ious(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    shared = _intersections(first, second)
    return shared / (areas(first)[:, None] + areas(second) - shared).clip(1e-9)


def shares_inside(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """The share of each first box that lies in each second one."""
    return _intersections(first, second) / areas(first)[:, None].clip(1e-9)


def _intersections(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    width, height = (
        (np.minimum(first[:, None, i + 2], second[:, i + 2]) - np.maximum(first[:, None, i], second[:, i])).clip(0)
        for i in (0, 1)
    )
    return width * height

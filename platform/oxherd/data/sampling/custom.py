"""Calling the user's own augmentation, and checking what it returns."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from oxherd.config.user_function import UserFunction
from oxherd.errors import OxherdError
from oxherd.text import first_line


def apply_custom(
    custom: UserFunction,
    canvas: NDArray[np.uint8],
    boxes: NDArray[Any],
    labels: NDArray[np.int64],
    rng: np.random.Generator,
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Changes the canvas in place. Returns the boxes that are still on it, and their labels."""
    function, given_labels = custom.load(), labels.copy()
    try:
        with _global_generators_seeded(int(rng.integers(2**32))):
            result = function(canvas, boxes, labels, rng)
    except Exception as error:
        raise OxherdError(f"{custom.name} raised {type(error).__name__}: {first_line(error)}") from error

    def require(condition: object, what: str) -> None:
        if not condition:
            raise OxherdError(f"{custom.name} must return {what}.")

    require(isinstance(result, tuple) and len(result) == 3, "three values: the image, its boxes and their labels")
    image, boxes, labels = map(np.asarray, result)
    require(
        image.shape == canvas.shape and image.dtype == np.uint8,
        f"a uint8 image of the shape that it got, {canvas.shape}, and not a {image.dtype} one of shape {image.shape}",
    )
    has_boxes = boxes.size or labels.size
    require(not has_boxes or (labels.ndim == 1 and boxes.shape == (len(labels), 4)), "[n, 4] boxes and n labels")
    require(np.isin(labels, given_labels).all(), "only labels that it got")
    boxes = boxes.astype(np.float64).reshape(-1, 4)
    require(np.isfinite(boxes).all() and (boxes[:, 2:] >= boxes[:, :2]).all(), "boxes as x1, y1, x2, y2, the low first")

    canvas[:] = image
    clipped = boxes.clip(0, np.tile(canvas.shape[1::-1], 2))
    is_visible = (clipped[:, 2:] > clipped[:, :2]).all(1) | (clipped == boxes).all(1)
    return clipped[is_visible], labels[is_visible].astype(np.int64)


@contextmanager
def _global_generators_seeded(seed: int) -> Iterator[None]:
    """Libraries draw from these. The process may be the caller's, so they are put back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)

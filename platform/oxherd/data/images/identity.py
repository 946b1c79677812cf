"""Knowing a photo by what it shows, whatever its name, format, quality or size.

An identity is a row of 49 bytes: a sketch of the picture, its mean colour, the layout of its boxes, the colour in them,
and a file hash. Datasets and models store them, so the constants here belong to both formats.
"""

import hashlib

import cv2
import numpy as np
from numpy.typing import NDArray

from oxherd_runtime.images.decoding import ImageFile
from oxherd_runtime.images.pixel_range import Range, common_range, span_of

Identities = NDArray[np.uint8]  # [images, BYTES]

BYTES = 49
SKETCH, COLOUR, LAYOUT, OBJECT_COLOUR, HASH = slice(0, 32), slice(32, 35), slice(35, 42), slice(42, 45), slice(45, 49)
BOX_COUNT = LAYOUT.start
THUMBNAIL = 32  # pixels a side
SKETCH_STEP = 4  # grey levels
LUMA = np.array([0.114, 0.587, 0.299], np.float32)

# Each number of the sketch sums 32 scattered pixels of the thumbnail, under mixed signs. So one small object changes a
# few of them by much, and the noise of compression changes them all by little.
_STREAM = np.frombuffer(hashlib.shake_256(b"oxherd identity").digest(4 * THUMBNAIL**2), "<u4")
_SCATTER, _SIGNS = np.argsort(_STREAM, kind="stable"), np.where(_STREAM % 2, 1, -1).astype(np.float32)


def thumbnail_in_own_range(image: ImageFile) -> tuple[NDArray[np.float32], Range | None]:
    """So that a deep image's identity does not depend on the other images. Also gives the span of its values."""
    span = span_of(image.raster.colour, image.raster.no_data) if image.raster and image.raster.is_deep else None
    return thumbnail_of(image, span and common_range([span])), span


def thumbnail_of(image: ImageFile, pixel_range: Range | None) -> NDArray[np.float32]:
    """The whole image, stretched to a square. This also finds out whether it decodes."""
    size = np.array(image.displayed_size)
    reduction = max((n for n in (2, 4, 8) if size.min() >= 4 * THUMBNAIL * n), default=1)
    pixels = image.decode(pixel_range, reduction)
    extent = size / reduction if pixels.shape[1] < size[0] else size  # a reduced JPEG's last pixels are part padding
    if extent.min() > 16 * THUMBNAIL:  # spares a large copy in floats
        extent = np.array([8 * THUMBNAIL] * 2)
        pixels = cv2.resize(pixels, extent.tolist(), interpolation=cv2.INTER_AREA)
    x, y = (THUMBNAIL / extent).tolist()
    small = cv2.resize(pixels.astype(np.float32), None, fx=x, fy=y, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(small, (3, 3), 0).astype(np.float32)


def identity_of(thumbnail: NDArray[np.float32], boxes: np.ndarray, content: bytes) -> NDArray[np.uint8]:
    """`boxes` is [n, 4], in shares of the image's width and height."""
    sketch = sketch_of((thumbnail @ LUMA).ravel())
    objects = np.zeros(9)  # their extent, centre and colour
    if len(boxes):
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        layout = 255 * np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0), centres.mean(0)])
        objects = np.concatenate([layout, colours_at(thumbnail, centres).mean(0)])
    planes = thumbnail.reshape(-1, 3).T.copy()  # [colour, pixels]: reducing along rows is ten times faster
    if np.ptp(planes, axis=1).max() < 0.001:
        sketch[:] = 0  # marks a blank picture. No real one has this sketch
    numbers = np.concatenate([sketch, thumbnail.mean((0, 1)), [len(boxes)], objects, list(file_hash(content))])
    return numbers.round().clip(0, 255).astype(np.uint8)


def colours_at(thumbnail: NDArray[np.float32], centres: np.ndarray) -> np.ndarray:
    """From [n, 2] in shares of the image, to [n, 3]."""
    x, y = (THUMBNAIL * centres.T[:, None] - 0.5).astype(np.float32, order="C")
    return np.asarray(cv2.remap(thumbnail, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)[0])


def sketch_of(luma: np.ndarray) -> np.ndarray:
    """From [..., THUMBNAIL**2] to [..., 32], not yet rounded."""
    signed = ((luma - luma.mean(-1, keepdims=True)) * _SIGNS)[..., _SCATTER]
    return np.asarray(signed.reshape(*luma.shape[:-1], SKETCH.stop, -1).sum(-1) / SKETCH_STEP + 128)


def is_blank(identities: Identities) -> NDArray[np.bool_]:
    """A picture of one colour, such as a placeholder, shows no photo and is the copy of none."""
    return np.asarray(~identities[:, SKETCH].any(1))


def file_hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[: HASH.stop - HASH.start]


def as_identities(content: bytes) -> Identities:
    return np.frombuffer(content, np.uint8).reshape(-1, BYTES)

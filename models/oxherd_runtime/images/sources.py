"""The forms in which a caller may give an image."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from oxherd_runtime.description import Description
from oxherd_runtime.drawing import Pixels
from oxherd_runtime.errors import OxherdError
from oxherd_runtime.files import Reader, read_local
from oxherd_runtime.images.decoding import ImageFile, Shrunk, as_colour, open_image
from oxherd_runtime.images.pixel_range import Range, to_8_bits
from oxherd_runtime.images.resizing import shrunk

ImageSource = str | os.PathLike[str] | bytes | Image.Image | Pixels


def is_one_image(given: object) -> bool:
    return isinstance(given, str | os.PathLike | bytes | Image.Image) or getattr(given, "ndim", None) in (2, 3)


def as_pixels(source: ImageSource, pixel_range: Range | None = None, read: Reader = read_local) -> Pixels:
    with _opened(source, pixel_range, read) as image:
        return image.decode(pixel_range) if isinstance(image, ImageFile) else as_colour(to_8_bits(image, pixel_range))


def as_shrunk(source: ImageSource | ImageFile, info: Description, read: Reader = read_local) -> Shrunk:
    """To fit that model's input."""
    resize, pixel_range = info.preprocessing.resize, info.preprocessing.deep_range
    with _opened(source, pixel_range, read) as image:
        if isinstance(image, ImageFile):
            return image.decode_shrunk(info.shape.side_for(*image.displayed_size), resize, pixel_range)
    height, width = image.shape[:2]
    side = info.shape.side_for(width, height)
    return Shrunk(as_colour(shrunk(to_8_bits(image, pixel_range), width, height, side, resize)), width, height)


@contextmanager
def _opened(
    source: ImageSource | ImageFile, pixel_range: Range | None, read: Reader
) -> Iterator[ImageFile | np.ndarray]:
    if not isinstance(source, str | os.PathLike):
        yield _in_memory(source, pixel_range)
        return
    if os.path.isdir(source):  # noqa: PTH112 - pathlib raises for a forbidden path
        raise OxherdError(f"{source} is a folder. Give its files, or use oxherd.predict(model, folder, out).")
    content = read(os.fspath(source))
    try:
        yield open_image(content)
    except OxherdError as error:
        raise OxherdError(f"Cannot read the image {source}: {error}") from error


def _in_memory(source: object, pixel_range: Range | None) -> ImageFile | np.ndarray:
    if isinstance(source, ImageFile):
        return source
    if isinstance(source, bytes):
        return open_image(source)
    if isinstance(source, Image.Image):
        upright = ImageOps.exif_transpose(source)
        if upright.mode == "RGB":
            return np.ascontiguousarray(np.asarray(upright)[..., ::-1])
        # Transparency and deep pixels get the treatment that they would get in a file.
        upright.save(file := io.BytesIO(), "PNG" if upright.has_transparency_data else "TIFF")
        return open_image(file.getvalue())
    if isinstance(source, np.ndarray) and source.size:
        # Without a range, nothing tells whether an array of floats runs to 1 or to 255, or is normalised.
        has_a_scale = source.dtype == np.uint8 or (pixel_range and source.dtype.kind in "uif")
        if has_a_scale and (source.ndim == 2 or source.shape[2:] == (3,)):
            return source
    shown = f"a {source.dtype} array of shape {source.shape}" if isinstance(source, np.ndarray) else type(source)
    raise OxherdError(
        f"An image is a path, a file's bytes, a PIL image or a uint8 [height, width, 3] BGR array, not {shown}."
    )

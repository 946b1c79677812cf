"""The forms in which a caller may give an image."""

import io
import os

import numpy as np
from PIL import Image, ImageOps

from oxherd import locations
from oxherd.data.images import decode_image
from oxherd.drawing import Pixels
from oxherd.errors import OxherdError

ImageSource = str | os.PathLike[str] | bytes | Image.Image | Pixels


def is_one_image(given: object) -> bool:
    return isinstance(given, str | os.PathLike | bytes | Image.Image) or getattr(given, "ndim", None) in (2, 3)


def as_pixels(source: ImageSource) -> Pixels:
    if isinstance(source, str | os.PathLike):
        if os.path.isdir(source):  # noqa: PTH112 - pathlib raises for a forbidden path
            raise OxherdError(f"{source} is a folder. Give its files, or use oxherd.predict(model, folder, out).")
        content = locations.read(locations.absolute(source))
        try:
            return decode_image(content)
        except OxherdError as error:
            raise OxherdError(f"Cannot read the image {source}: {error}") from error
    if isinstance(source, bytes):
        return decode_image(source)
    if isinstance(source, Image.Image):
        upright = ImageOps.exif_transpose(source)
        if upright.mode == "RGB":
            return np.ascontiguousarray(np.asarray(upright)[..., ::-1])
        # Transparency and deep pixels get the treatment that they would get in a file.
        upright.save(file := io.BytesIO(), "PNG" if upright.has_transparency_data else "TIFF")
        return decode_image(file.getvalue())
    if isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.size:
        if source.ndim == 2:
            return np.dstack([source] * 3)
        if source.ndim == 3 and source.shape[2] == 3:
            return source
    shown = f"a {source.dtype} array of shape {source.shape}" if isinstance(source, np.ndarray) else type(source)
    raise OxherdError(
        f"An image is a path, a file's bytes, a PIL image or a uint8 [height, width, 3] BGR array, not {shown}."
    )

"""Image files to 8-bit BGR pixels, in one way for preparation, training and prediction."""

import io
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from oxherd_runtime.errors import OxherdError
from oxherd_runtime.images.pixel_range import Range
from oxherd_runtime.images.raster import (
    DAMAGED,
    MAX_PIXELS,
    ORIENTATIONS,
    TIFF_SIGNATURES,
    Raster,
    TooManyPixelsError,
    apply_orientation,
    has_deep_colour,
    read_raster,
    read_tiff,
)
from oxherd_runtime.images.resizing import Resize, reduction_before, shrunk

GREY: Final = 114  # what an image is padded with, as the released weights expect
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a 200-megapixel phone photo

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "JPEG2000", "PPM")
_REDUCTION_FLAGS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


class Shrunk(NamedTuple):
    """An image at no more than the network's size, so that a batch of large photos takes little memory."""

    pixels: np.ndarray  # uint8 [height, width, 3], BGR
    width: int  # of the original
    height: int


@dataclass(frozen=True)
class ImageFile:
    content: bytes
    stored_size: tuple[int, int]
    orientation: int  # the EXIF turn
    raster: Raster | None  # None if OpenCV alone decodes the content rightly: 8 bits a channel, and opaque

    @property
    def displayed_size(self) -> tuple[int, int]:
        width, height = self.stored_size
        return (height, width) if self.orientation >= 5 else (width, height)

    @property
    def left_out(self) -> str | None:
        return self.raster.left_out if self.raster else None

    def decode(self, pixel_range: Range | None = None, reduction: int = 1) -> np.ndarray:
        """uint8 [height, width, 3] BGR, as a viewer displays it. Only a JPEG comes `reduction` times smaller."""
        return as_colour(self._decode(pixel_range, reduction))

    def decode_shrunk(self, side: int, resize: Resize, pixel_range: Range | None) -> Shrunk:
        size = self.displayed_size
        pixels = self._decode(pixel_range, reduction_before(*size, side, resize))
        return Shrunk(as_colour(shrunk(pixels, *size, side, resize)), *size)

    @property
    def can_be_stored_untouched(self) -> bool:
        """Ordinary JPEG, PNG and WebP files keep their bytes there, as do deep images and AVIF."""
        return self.raster is None or self.raster.is_deep or self.content[4:8] == b"ftyp"

    def as_png(self) -> bytes:
        """Not turned."""
        return cv2.imencode(".png", replace(self, orientation=1).decode())[1].tobytes()

    def _decode(self, pixel_range: Range | None, reduction: int) -> np.ndarray:
        if self.raster:
            return apply_orientation(self.raster.pixels(pixel_range), self.orientation)
        try:
            return apply_orientation(_decode_ordinary(self.content, reduction), self.orientation)
        except OxherdError:
            return apply_orientation(_decode_ordinary(_with_end_marker(self.content), reduction), self.orientation)


def open_image(content: bytes) -> ImageFile:
    """Of an ordinary file, it reads the header only."""
    if content.startswith(TIFF_SIGNATURES):
        raster = read_tiff(content)
        return ImageFile(content, (raster.colour.shape[1], raster.colour.shape[0]), 1, raster)
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise TooManyPixelsError from error
    except (OSError, ValueError, RuntimeError) as error:
        raise OxherdError("the file is not a readable image, such as JPEG, PNG, WebP, AVIF, BMP or TIFF") from error
    if image.width * image.height > MAX_PIXELS:
        raise TooManyPixelsError
    orientation = _orientation(image)
    return ImageFile(
        content, image.size, orientation, None if _is_ordinary(image, content) else read_raster(image, content)
    )


def open_stored(content: np.ndarray, size: tuple[int, int], orientation: int) -> ImageFile:
    """From a shard. `size` is that of the pixels once they are turned."""
    head = content[:32].tobytes()
    is_ordinary = head.startswith((_JPEG_START, b"RIFF")) or (head.startswith(b"\x89PNG") and head[24] < 16)
    raster = None if is_ordinary else open_image(content.tobytes()).raster
    stored_size = (size[1], size[0]) if orientation >= 5 else size
    return ImageFile(content.data, stored_size, orientation, raster)  # type: ignore[arg-type]


def as_colour(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if pixels.ndim == 2 else pixels


def _decode_ordinary(content: bytes, reduction: int) -> np.ndarray:
    flags = _REDUCTION_FLAGS[reduction if content[:2] == _JPEG_START else 1]
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise OxherdError(DAMAGED)
    return pixels


def _with_end_marker(content: bytes) -> bytes:
    """Some cameras leave out a JPEG's end marker. The picture is whole if what comes after the data has no effect."""
    ended, padded = bytes(content) + _JPEG_END, bytes(content) + b"\x55" * 64 + _JPEG_END
    if not np.array_equal(_decode_ordinary(ended, 8), _decode_ordinary(padded, 8)):
        raise OxherdError(DAMAGED)
    return ended


def _orientation(image: Image.Image) -> int:
    if "exif" not in image.info:
        return 1
    exif = Image.Exif()
    try:
        exif.load(image.info["exif"])
        orientation = exif.get(ExifTags.Base.Orientation)
    except Exception:  # viewers show a photo with a damaged EXIF block as it is stored
        return 1
    return int(orientation) if orientation in ORIENTATIONS else 1


def _is_ordinary(image: Image.Image, content: bytes) -> bool:
    return (
        image.format in ("JPEG", "MPO", "PNG", "WEBP")
        and image.mode in ("RGB", "L", "P", "1")
        and not image.has_transparency_data
        and (image.format == "MPO" or not getattr(image, "is_animated", False))  # MPO: a JPEG with extra views
        and not has_deep_colour(image, content)
    )

"""Image files to 8-bit BGR pixels, in one way for preparation, training and prediction."""

import io
from dataclasses import dataclass
from typing import Final

import cv2
import numpy as np
from PIL import ExifTags, Image

from oxherd.errors import OxherdError

GREY: Final = 114  # what an image is padded with, as the released weights expect
MAX_PIXELS = 2**28
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a 200-megapixel phone photo

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF", "JPEG2000", "PPM")
_REDUCTION_FLAGS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
# EXIF orientation -> (swap the axes, then flip with this code)
_TURNS = {2: (False, 1), 3: (False, -1), 4: (False, 0), 5: (True, None), 6: (True, 1), 7: (True, -1), 8: (True, 0)}
_SENSOR_DEPTHS = (8, 10, 12, 14, 16, 32)
_JPEG_END = b"\xff\xd9"
_DAMAGED = "the image is damaged or cut short"


class TooManyPixelsError(OxherdError):
    def __init__(self) -> None:
        super().__init__(
            f"the image has more than {MAX_PIXELS:,} pixels, the limit. Cut it into tiles or scale it down"
        )


@dataclass(frozen=True)
class PlainImage:
    """An encoded image that OpenCV alone decodes rightly: 8 bits a channel and opaque."""

    content: bytes
    stored_size: tuple[int, int]
    orientation: int

    @property
    def displayed_size(self) -> tuple[int, int]:
        width, height = self.stored_size
        return (height, width) if self.orientation >= 5 else (width, height)


def decode_image(content: bytes) -> np.ndarray:
    """uint8 [height, width, 3] BGR, as a viewer displays it."""
    image = _open(content)
    if _is_plain(image, content):
        return _turn(_decode_or_mend(content, reduction=1)[1], _orientation(image))
    return _turn(_flatten(image, content), _orientation(image))


def to_plain(content: bytes) -> PlainImage:
    """Checks that an image decodes. Ordinary JPEG, PNG and WebP files keep their bytes; the rest become PNG."""
    image = _open(content)
    if _is_plain(image, content):
        return PlainImage(_decode_or_mend(content, reduction=8)[0], image.size, _orientation(image))
    pixels = _flatten(image, content)
    return PlainImage(
        cv2.imencode(".png", pixels)[1].tobytes(), (pixels.shape[1], pixels.shape[0]), _orientation(image)
    )


def decode_plain(content: bytes | np.ndarray, orientation: int = 1, reduction: int = 1) -> np.ndarray:
    """Only JPEG can skip work by decoding smaller, so other formats ignore `reduction`."""
    encoded = np.frombuffer(content, np.uint8)
    flags = _REDUCTION_FLAGS[reduction if encoded[0] == 0xFF else 1]
    pixels = cv2.imdecode(encoded, flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise OxherdError(_DAMAGED)
    return _turn(pixels, orientation)


def reduction_for(scale: float) -> int:
    """JPEGs decode faster at 1/2, 1/4 or 1/8. This is the smallest that keeps the detail of a drawing at `scale`."""
    return max((reduction for reduction in _REDUCTION_FLAGS if reduction * scale <= 1), default=1)


def _decode_or_mend(content: bytes, reduction: int) -> tuple[bytes, np.ndarray]:
    """Some cameras leave out a JPEG's end marker. The picture is whole if what comes after the data has no effect."""
    try:
        return content, decode_plain(content, reduction=reduction)
    except OxherdError:
        pixels = decode_plain(content + _JPEG_END, reduction=reduction)
        if not np.array_equal(pixels, decode_plain(content + b"\x55" * 64 + _JPEG_END, reduction=reduction)):
            raise
        return content + _JPEG_END, pixels


def _open(content: bytes) -> Image.Image:
    """Reads the header only."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise TooManyPixelsError from error
    except (OSError, ValueError) as error:
        raise OxherdError("the file is not a readable JPEG, PNG, WebP, BMP or TIFF image") from error
    if image.width * image.height > MAX_PIXELS:
        raise TooManyPixelsError
    return image


def _orientation(image: Image.Image) -> int:
    """TIFF has no EXIF block: its own orientation tag is applied by the decoder."""
    if "exif" not in image.info:
        return 1
    exif = Image.Exif()
    try:
        exif.load(image.info["exif"])
        orientation = exif.get(ExifTags.Base.Orientation)
    except Exception:  # viewers show a photo with a damaged EXIF block as it is stored
        return 1
    return int(orientation) if orientation in _TURNS else 1


def _turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swap, flip = _TURNS.get(orientation, (False, None))
    pixels = cv2.transpose(pixels) if swap else pixels
    return pixels if flip is None else cv2.flip(pixels, flip)


def _is_deep_colour(image: Image.Image, content: bytes) -> bool:
    """Pillow presents 16-bit colour as 8-bit, so the depth is read from the header."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return bool(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) > 8)
    return image.format == "PNG" and content[24] == 16


def _is_plain(image: Image.Image, content: bytes) -> bool:
    return (
        image.format in ("JPEG", "MPO", "PNG", "WEBP")
        and image.mode in ("RGB", "L", "P", "1")
        and not image.has_transparency_data
        and (image.format == "MPO" or not getattr(image, "is_animated", False))  # MPO: a JPEG with extra views
        and not _is_deep_colour(image, content)
    )


def _flatten(image: Image.Image, content: bytes) -> np.ndarray:
    """Any mode and depth to uint8 BGR, with transparent parts shown on white."""
    try:
        if _is_deep_colour(image, content):
            pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        elif image.mode.startswith(("I", "F")):
            pixels = np.dstack([np.asarray(image)] * 3)
        else:
            pixels = cv2.cvtColor(np.asarray(image.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
    except (OSError, ValueError, SyntaxError, cv2.error) as error:
        raise OxherdError(_DAMAGED) from error
    if pixels is None:
        raise OxherdError(_DAMAGED)
    colour = _to_8_bits(pixels[..., :3])
    if pixels.shape[2] == 3 or not pixels[..., 3].any():  # an alpha channel that hides everything is padding
        return colour
    opacity = np.dstack([_to_8_bits(pixels[..., 3])] * 3)
    return 255 - cv2.multiply(255 - colour, opacity, scale=1 / 255)


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    """Cameras put 10, 12 or 14 bits in a 16-bit file, which would be nearly black if divided by 256."""
    if values.dtype == np.uint8:
        return np.ascontiguousarray(values)
    values = np.nan_to_num(values).clip(0, None)
    # The median hides hot pixels, one of which would otherwise darken the whole frame.
    peak = float(cv2.medianBlur(values.astype(np.float32), 3).max())
    if values.dtype.kind == "f" and peak < 2:  # from 0 to 1, give or take the overshoot of resampling
        return (values.clip(0, 1) * 255).round().astype(np.uint8)
    depth = next((depth for depth in _SENSOR_DEPTHS if peak < 2**depth), _SENSOR_DEPTHS[-1])
    return (values // 2 ** (depth - 8)).clip(0, 255).astype(np.uint8)

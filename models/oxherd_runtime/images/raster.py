"""An image's values as its file holds them, for files that are more than 8 bits of grey or colour."""

import io
import re
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import ExifTags, Image

from oxherd_runtime.errors import OxherdError
from oxherd_runtime.images.pixel_range import Range, to_8_bits

MAX_PIXELS = 2**28
MAX_VALUES = 4 * MAX_PIXELS  # over all bands
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
DAMAGED = "the image is damaged or cut short"
_PNM_LARGEST_VALUE = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*[\r\n])+(\d+)){3}")  # after the width and the height
_JPEG_2000_DEPTH = re.compile(rb"\xff\x4f\xff\x51.{38}(.)", re.DOTALL)  # the first band's bits, less one

# EXIF orientation -> (swap the axes, then flip with this code)
ORIENTATIONS = {
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}


class TooManyPixelsError(OxherdError):
    def __init__(self, limit: str = f"{MAX_PIXELS:,} pixels") -> None:
        super().__init__(f"the image has more than {limit}, the limit. Cut it into tiles or scale it down")


@dataclass(frozen=True)
class Raster:
    colour: np.ndarray  # [height, width] grey or [height, width, 3] BGR, of any type
    alpha: np.ndarray | None = None  # [height, width]
    left_out: str | None = None  # the file's other bands, pages or frames
    no_data: float | None = None  # the value that the file names for its empty parts

    @property
    def is_deep(self) -> bool:
        return bool(self.colour.dtype != np.uint8)

    def pixels(self, pixel_range: Range | None) -> np.ndarray:
        """uint8, and still grey if it was. Transparent parts are shown on white."""
        colour = to_8_bits(self.colour, pixel_range)
        if self.alpha is None:
            return np.ascontiguousarray(colour)
        opacity = to_8_bits(self.alpha, None)
        opacity = np.dstack([opacity] * 3) if colour.ndim == 3 else opacity
        return 255 - cv2.multiply(255 - colour, opacity, scale=1 / 255)


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swap, flip = ORIENTATIONS.get(orientation, (False, None))
    pixels = cv2.transpose(pixels) if swap else pixels
    return pixels if flip is None else cv2.flip(pixels, flip)


def read_raster(image: Image.Image, content: bytes) -> Raster:
    """From a file that Pillow has opened, but would give with 8 bits even if it has more."""
    frames = getattr(image, "n_frames", 1) if image.format != "TIFF" else 1
    left_out = f"all but the first of {frames} frames" if frames > 1 else None
    try:
        if has_deep_colour(image, content):
            flags = cv2.IMREAD_UNCHANGED
            if (values := cv2.imdecode(np.frombuffer(content, np.uint8), flags)) is None:
                raise OxherdError(DAMAGED)
        elif image.mode.startswith(("I", "F")) or (image.mode == "L" and not image.has_transparency_data):
            values = np.asarray(image)
        elif image.has_transparency_data:
            values = cv2.cvtColor(np.asarray(image.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
        else:
            values = cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)
    except (OSError, ValueError, SyntaxError, RuntimeError, cv2.error) as error:
        raise OxherdError(DAMAGED) from error
    if values.ndim == 2 or values.shape[2] == 3:
        return Raster(values, None, left_out)
    return Raster(values[..., :3], _meaningful_alpha(values[..., 3]), left_out)


def has_deep_colour(image: Image.Image, content: bytes) -> bool:
    """Also true of deep grey PNM, whose values Pillow would stretch by the largest that each file declares."""
    if image.format == "PPM":
        return bool((largest := _PNM_LARGEST_VALUE.match(content)) and int(largest[1]) > 255)
    if image.format == "JPEG2000" and image.mode in ("RGB", "RGBA"):
        return bool((depth := _JPEG_2000_DEPTH.search(content)) and 8 <= depth[1][0] < 16)
    return image.format == "PNG" and image.mode in ("RGB", "RGBA", "LA") and content[24] == 16


def read_tiff(content: bytes) -> Raster:
    """The first three bands of the first page, or the first band if there are fewer. TIFF's own turn is applied."""
    try:
        import imagecodecs  # noqa: F401 - without it, tifffile fails on a compressed file as on a damaged one
        import tifffile  # slow to import, and most datasets do without it
    except ImportError as error:
        raise OxherdError("reading TIFF needs two more packages: pip install tifffile imagecodecs") from error

    try:
        with tifffile.TiffFile(io.BytesIO(content)) as file:
            page = file.pages.first
            if page.imagewidth * page.imagelength > MAX_PIXELS:
                raise TooManyPixelsError
            if page.size > MAX_VALUES:
                raise TooManyPixelsError(f"{MAX_VALUES:,} values in all its bands")
            pages = sum(not (other.aspage().is_reduced or other.aspage().is_mask) for other in file.pages)
            left_out = [f"all but the first of {pages} pages"] if pages > 1 else []
            is_measured = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
            if page.samplesperpixel == 1 and page.bitspersample > 8 and page.colormap is None:
                is_measured = True  # Pillow reads few of these
            if not is_measured or page.bitspersample < 8 or page.compression == tifffile.COMPRESSION.OJPEG:
                shown = read_raster(Image.open(io.BytesIO(content), formats=["TIFF"]), content)  # a palette, or CMYK
                return Raster(shown.colour, shown.alpha, "".join(left_out) or None)
            planes, _, height, width, samples = page.shaped
            values = page.asarray(squeeze=False, maxworkers=1)[:, 0].transpose(1, 2, 0, 3)
            values = values.reshape(height, width, planes * samples)
            orientation = int(page.tags.valueof(ExifTags.Base.Orientation, 1))
            no_data = float(page.nodata) if "GDAL_NODATA" in page.tags else None
            first_extra = values.shape[2] - len(page.extrasamples)
            alpha_bands = [first_extra + index for index, kind in enumerate(page.extrasamples) if kind]
    except OxherdError:
        raise
    except Exception as error:  # each of TIFF's codecs has errors of its own
        raise OxherdError(DAMAGED) from error

    bands = [band for band in range(values.shape[2]) if band not in alpha_bands[:1]]
    used = bands[:3] if len(bands) >= 3 else bands[:1]
    unused = bands[len(used) :]
    alpha = _meaningful_alpha(values[..., alpha_bands[0]]) if alpha_bands else None
    if alpha is not None and not _is_a_mask(alpha):
        alpha, unused = None, sorted([*unused, alpha_bands[0]])
    if unused:
        numbers = f"band {unused[0] + 1}" if len(unused) == 1 else f"bands {unused[0] + 1} to {unused[-1] + 1}"
        left_out.append(f"{numbers} of {values.shape[2]}")
    colour = values[..., used[0]] if len(used) == 1 else np.take(values, used[::-1], axis=2)
    return Raster(
        _upright(colour, orientation),
        None if alpha is None else _upright(alpha, orientation),
        " and ".join(left_out) or None,
        no_data,
    )


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """As `apply_orientation`, for the types that OpenCV lacks."""
    swap, flip = ORIENTATIONS.get(orientation, (False, None))
    values = values.swapaxes(0, 1) if swap else values
    return np.ascontiguousarray(values if flip is None else np.flip(values, (0, 1) if flip < 0 else flip))


def _meaningful_alpha(alpha: np.ndarray) -> np.ndarray | None:
    """One that hides everything is padding."""
    return alpha if alpha.any() and to_8_bits(alpha, None).min() < 255 else None


def _is_a_mask(alpha: np.ndarray) -> bool:
    """Many tools mark any fourth band as alpha. A real one is mostly clear or opaque, and near infrared is not."""
    levels = to_8_bits(alpha, None)
    return bool(np.count_nonzero((levels == 0) | (levels == 255)) > levels.size / 2)

"""Boxes and their captions on a picture. Pillow draws the text, because OpenCV's fonts cover few scripts."""

import functools
import os
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from oxherd_runtime.errors import OxherdError

Pixels = NDArray[np.uint8]  # [height, width, 3], BGR
Colour = tuple[int, int, int]  # BGR

LONGEST_CAPTION = 48
MOST_CAPTIONS = 40  # more would hide the picture, so only the first ones are written


def colour_of(index: int) -> Colour:
    """Bright, and far in hue from the indices beside it."""
    hsv = np.array([[[(80 + 69 * index) % 180, 180, 255]]], np.uint8)
    blue, green, red = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)[0, 0]
    return int(blue), int(green), int(red)


def draw_boxes(picture: Pixels, boxes: ArrayLike, colours: Iterable[Colour], captions: Iterable[str] = ()) -> Pixels:
    """In place. Lines and text grow with the picture."""
    side = max(picture.shape[:2])
    corners = list(zip(np.reshape(boxes, (-1, 4)).round().astype(int).tolist(), colours, strict=True))
    thickness = max(side // 500, 1)
    if len(corners) <= MOST_CAPTIONS:
        thickness += 1
    for (x1, y1, x2, y2), colour in corners:
        cv2.rectangle(picture, (x1, y1), (x2, y2), colour, thickness)
    for ((x, y, _, _), colour), caption in reversed(list(zip(corners[:MOST_CAPTIONS], captions, strict=False))):
        write_above(picture, caption, x, y, colour)
    return picture


def write_above(picture: Pixels, caption: str, x: int, y: int, background: Colour) -> None:
    """In place, and moved as far as it takes to stay in the picture."""
    font = _font(os.environ.get("OXHERD_FONT"), max(max(picture.shape[:2]) // 70, 12))
    rendered = _render_caption(caption, background, font)[: picture.shape[0], : picture.shape[1]]
    top, left = np.clip((y - len(rendered), x), 0, np.subtract(picture.shape[:2], rendered.shape[:2]))
    picture[top : top + rendered.shape[0], left : left + rendered.shape[1]] = rendered


def side_by_side(tiles: Sequence[Pixels], columns: int) -> Pixels:
    """Tiles of one size, each in a white frame."""
    columns = min(columns, len(tiles))
    blanks = [np.full_like(tiles[0], 255)] * (-len(tiles) % columns)
    framed = [np.pad(tile, ((2, 2), (2, 2), (0, 0)), constant_values=255) for tile in (*tiles, *blanks)]
    return np.vstack([np.hstack(framed[first : first + columns]) for first in range(0, len(framed), columns)])


def as_jpeg(picture: Pixels) -> bytes:
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


@functools.lru_cache(maxsize=1024)
def _render_caption(caption: str, colour: Colour, font: ImageFont.FreeTypeFont) -> Pixels:
    text = " ".join(caption.split())
    text = text if len(text) <= LONGEST_CAPTION else f"{text[: LONGEST_CAPTION - 9]}…{text[-8:]}"
    rendered = Image.new("RGB", (round(font.getlength(text)) + 4, sum(font.getmetrics())), colour)
    ImageDraw.Draw(rendered).text((2, 0), text, "black", font)
    return np.asarray(rendered)


@functools.cache
def _font(file: str | None, size: int) -> ImageFont.FreeTypeFont:
    """By default DejaVu Sans, which comes with Matplotlib; without that, Pillow's own, which is Latin only."""
    if not file:
        matplotlib = find_spec("matplotlib")
        if not (matplotlib and matplotlib.origin):
            return cast(ImageFont.FreeTypeFont, ImageFont.load_default(size))
        file = str(Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf")
    try:
        return ImageFont.truetype(file, size)
    except OSError as error:
        raise OxherdError(f"Cannot read the font {file}. Set OXHERD_FONT to a .ttf, .otf or .ttc file.") from error

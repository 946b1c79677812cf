"""The report's sample grid: images as the trainer will decode them, with their boxes."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from oxherd.data.shards import Record

SAMPLES = 12
COLUMNS = 4
TILE = 400
CAPTION = 20
MOST_NAMED_BOXES = 12
"""In a denser image only the first box of each class is named."""


def draw_sample(record: Record, class_names: Sequence[str]) -> np.ndarray:
    scale = (TILE - 4) / max(record.width, record.height)
    size = max(round(record.width * scale), 1), max(round(record.height * scale), 1)
    reduction = max((factor for factor in (2, 4, 8) if factor * scale <= 1), default=1)
    picture = cv2.resize(record.decode(reduction), size, interpolation=cv2.INTER_AREA)
    boxes = list(zip((record.boxes * scale).round().astype(int).tolist(), record.labels.tolist(), strict=True))
    for (x1, y1, x2, y2), label in boxes:
        cv2.rectangle(picture, (x1, y1), (x2, y2), _colour(label), 2 if len(boxes) <= MOST_NAMED_BOXES else 1)
    named = set()
    for ((x1, y1, _, _), label), ignored in zip(boxes, record.crowd | record.difficult, strict=True):
        if len(boxes) <= MOST_NAMED_BOXES or label not in named:
            named.add(label)
            _write(picture, class_names[label] + " (ignored)" * bool(ignored), x1, y1 - 14, _colour(label))
    tile = np.full((TILE + CAPTION, TILE, 3), 255, np.uint8)
    tile[CAPTION : CAPTION + size[1], 2 : 2 + size[0]] = picture
    _write(tile, record.file_name[:56], 2, 4, (255, 255, 255))
    return tile


def sample_grid(tiles: Sequence[np.ndarray]) -> bytes:
    """As a JPEG file."""
    columns = min(COLUMNS, len(tiles))
    padded = [*tiles, *[np.full_like(tiles[0], 255)] * (-len(tiles) % columns)]
    grid = np.vstack([np.hstack(padded[start : start + columns]) for start in range(0, len(padded), columns)])
    return cv2.imencode(".jpg", grid, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def _colour(label: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep neighbouring classes far apart in hue."""
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb((0.45 + label * 0.618) % 1, 0.7, 1))


def _write(picture: np.ndarray, text: str, x: int, y: int, background: tuple[int, ...]) -> None:
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.42, 1)
    x, y = max(min(x, picture.shape[1] - width - 2), 0), max(y, 0)
    cv2.rectangle(picture, (x, y), (x + width + 2, y + 14), background, cv2.FILLED)
    cv2.putText(picture, text, (x + 1, y + 11), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (0, 0, 0), 1, cv2.LINE_AA)

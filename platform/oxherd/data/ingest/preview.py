"""The report's sample grid: images as the trainer will decode them, with their boxes."""

from collections.abc import Sequence

import cv2
import numpy as np

from oxherd.data.store.shards import Record
from oxherd_runtime.drawing import Pixels, as_jpeg, colour_of, draw_boxes, side_by_side, write_above

SAMPLES = 12
COLUMNS = 4
TILE = 400
CAPTION = 20
MOST_NAMED_BOXES = 12
"""In a denser image only the first box of each class is named."""


def draw_sample(record: Record, class_names: Sequence[str]) -> Pixels:
    scale = TILE / max(record.width, record.height)
    width, height = max(round(record.width * scale), 1), max(round(record.height * scale), 1)
    tile = np.full((CAPTION + TILE, TILE, 3), 255, np.uint8)
    picture = tile[CAPTION : CAPTION + height, :width]
    picture[:] = cv2.resize(record.decode_shrunk(TILE), (width, height), interpolation=cv2.INTER_AREA)
    boxes, labels, ignored = record.boxes * scale, record.labels, record.crowd | record.difficult
    draw_boxes(picture, boxes, map(colour_of, labels))
    named = range(len(labels)) if len(labels) <= MOST_NAMED_BOXES else np.unique(labels, return_index=True)[1]
    for index in named:
        name = class_names[labels[index]]
        if ignored[index]:
            name += " (ignored)"
        write_above(picture, name, round(boxes[index, 0]), round(boxes[index, 1]), colour_of(labels[index]))
    write_above(tile, record.file_name, 0, CAPTION, (255, 255, 255))
    return tile


def sample_grid(tiles: Sequence[Pixels]) -> bytes:
    """As a JPEG file."""
    return as_jpeg(side_by_side(tiles, COLUMNS))

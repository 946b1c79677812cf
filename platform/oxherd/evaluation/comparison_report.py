"""A comparison as a page, with the images that got worse as each model sees them."""

import numpy as np

from oxherd.data.dataset import Record, Split
from oxherd.evaluation.comparison import Comparison, Detected, interval_in_words, mistakes_in, verdict_in_words
from oxherd.evaluation.gains import CONFIDENCE
from oxherd.evaluation.matching import match_split
from oxherd.evaluation.metrics import MATCH_IOU
from oxherd.evaluation.pages import FOUND_COLOUR, TRUE_COLOUR, inline_jpeg, render
from oxherd_runtime.drawing import draw_boxes
from oxherd_runtime.images.resizing import AREA, fitted_size, resized

MOST_IMAGES = 12
PICTURE_SIDE = 448
RIGHT_COLOUR = (255, 255, 255)


def comparison_page(
    comparison: Comparison, a: Detected, b: Detected, split: Split, classes: tuple[str, ...], title: str
) -> bytes:
    shown = comparison.worse_images[:MOST_IMAGES]
    pictures = {
        row: [_picture(split[row], row, detected, classes) for detected in (a, b)]
        for row in sorted(image.row for image in shown)
    }
    return render(
        "comparison.jinja",
        title=title,
        comparison=comparison,
        verdict=verdict_in_words(comparison),
        span=interval_in_words,
        confidence=f"{CONFIDENCE:.0%}",
        match_iou=MATCH_IOU,
        shown=shown,
        pictures=pictures,
    )


def _picture(record: Record, row: int, detected: Detected, classes: tuple[str, ...]) -> str:
    image, threshold = detected.images[row], detected.info.score_threshold
    is_missed, is_false = mistakes_in(match_split([image]), threshold)
    size = fitted_size(record.width, record.height, PICTURE_SIDE)
    picture = np.array(resized(record.decode_shrunk(PICTURE_SIDE), size, AREA))
    scale = PICTURE_SIDE / max(record.width, record.height)
    right = image.boxes[(image.scores > threshold) & ~is_false]
    draw_boxes(picture, right * scale, [RIGHT_COLOUR] * len(right))
    for boxes, labels, colour in (
        (image.true_boxes[is_missed], image.true_labels[is_missed], TRUE_COLOUR),
        (image.boxes[is_false], image.labels[is_false], FOUND_COLOUR),
    ):
        draw_boxes(picture, boxes * scale, [colour] * len(boxes), [classes[label] for label in labels])
    return inline_jpeg(picture)

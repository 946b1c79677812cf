"""A model that was trained on tiles. Its network is stood in for by a search for white patches."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from oxherd_runtime import OxherdError
from oxherd_runtime.description import Description, Tiles
from oxherd_runtime.detector import Detector
from oxherd_runtime.nms import Candidates

INFO = Description(classes=("a",), image_size=128, input_size=(128, 96), tiles=Tiles(side=128, usual_image=(640, 480)))


def detector(whole_image_score, info=INFO):
    """Like a network, it is unsure of the whole image, which comes first, and places its boxes there less exactly."""
    calls = []

    def white_patches(batch, threshold):
        (pixels,) = batch
        boxes = np.float32(cv2.connectedComponentsWithStats(np.uint8(pixels[..., 0] > 127))[2][1:, :4])
        boxes[:, 2:] += boxes[:, :2]
        scores = np.full(len(boxes), 0.9 if calls else whole_image_score, np.float32)
        calls.append(pixels)
        return [Candidates(boxes, scores, np.zeros(len(boxes), np.int64)).select(np.flatnonzero(scores > threshold))]

    return Detector(info, white_patches)


def image_with(boxes):
    image = np.zeros((480, 640, 3), np.uint8)
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = 255
    return image


@pytest.mark.parametrize("whole_image_score", [0, 0.01, 0.99], ids=["missed", "barely seen", "seen"])
@pytest.mark.parametrize("size", [(7, 7), (16, 15), (40, 12), (60, 60), (290, 30), (280, 200)], ids=str)
def test_an_object_of_any_size_is_found_once_and_whole_wherever_the_tiles_cut_it(size, whole_image_score):
    for offset in (0, 9, 23):
        xs, ys = (range(offset, extent - side, side + 23) for extent, side in zip((640, 480), size, strict=True))
        boxes = np.array([(x, y, x + size[0], y + size[1]) for x in xs for y in ys])
        (found,) = detector(whole_image_score).predict(image_with(boxes), score_threshold=0.001)

        is_from_tiles = whole_image_score < 0.5 or max(size) < 20
        errors = np.abs(boxes[:, None] - found.boxes).max(2).min(1)
        assert len(found) == len(boxes) and errors.max() <= (0 if is_from_tiles else 5)


def test_tiles_can_be_turned_off_and_a_wrong_one_is_named():
    image = image_with([(300, 300, 302, 302)])
    assert len(detector(0.9).predict(image)[0]) == 1
    assert len(detector(0.9).predict(image, tile=0)[0]) == 0
    assert len(detector(0.9, replace(INFO, tiles=None)).predict(image)[0]) == 0
    for wrong in (32, "640"):
        with pytest.raises(OxherdError, match=f"tile cannot be {wrong!r}"):
            detector(0.9).predict(image, tile=wrong)


@pytest.mark.parametrize("tiles", ['{"side": 0, "usual_image": [9, 9]}', '{"side": 64}', "640"])
def test_damaged_tiles_are_refused(tiles):
    with pytest.raises(OxherdError, match="damaged"):
        Description.parse(f'{{"format_version": 3, "classes": ["a"], "image_size": 64, "tiles": {tiles}}}', "a.onnx")

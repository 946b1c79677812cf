from itertools import pairwise

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import batched_nms, nms

import oxherd
from oxherd import OxherdError
from oxherd.api.load import read_model
from oxherd.model.device_nms import suppress_on_device
from oxherd_models.decode import Decoded, decode
from oxherd_models.grid import make_grid
from oxherd_runtime import tiles
from oxherd_runtime.box_overlap import ious
from oxherd_runtime.detections import Detections
from oxherd_runtime.nms import Candidates, apply_nms


@pytest.fixture(scope="module")
def detector(reference_weights):
    return oxherd.load(reference_weights)


@pytest.fixture(scope="module")
def photo(shared_data):
    return sorted((shared_data / "coco_val74" / "val2017").iterdir())[1]


def found(*rows, classes=("a", "b")):
    """Rows of x1, y1, x2, y2, score, class."""
    table = np.reshape(rows, (-1, 6)).astype(np.float32)
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64), classes)


def test_the_folded_network_gives_what_the_trained_one_does(reference_weights):
    model, images = read_model(reference_weights, None), 255 * torch.rand(1, 3, 416, 416)
    deployed = model.deployed()
    with torch.inference_mode():
        expected = decode(model.network().eval()(images), make_grid(416, 416).cells)
        torch.testing.assert_close(deployed(images)[:2], expected[:2], rtol=1e-3, atol=1e-2)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in deployed.modules())


@pytest.mark.parametrize("threshold", [0, 0.5, 1])
@pytest.mark.parametrize("nms_iou", [0, 0.65, 1])
@pytest.mark.parametrize("across_classes", [False, True])
def test_nms_keeps_the_boxes_that_torchvisions_does(threshold, nms_iou, across_classes):
    generator = torch.Generator().manual_seed(0)
    corners, sizes = 60 * torch.rand(500, 2, generator=generator) - 20, 30 + 9 * torch.rand(500, 2, generator=generator)
    scores, classes = torch.rand(500, generator=generator), torch.randint(4, (500,), generator=generator)
    decoded = Decoded(torch.cat([corners, corners + sizes], 1), scores, classes)

    sure = [field[scores > threshold] for field in decoded]
    kept = nms(*sure[:2], nms_iou) if across_classes else batched_nms(*sure, nms_iou)
    actual = apply_nms(Candidates(*(field.numpy() for field in decoded)), threshold, nms_iou, across_classes)
    torch.testing.assert_close(actual, [field[kept].numpy() for field in sure], rtol=0, atol=0)


@pytest.mark.parametrize("threshold", [0, 0.5, 1])
@pytest.mark.parametrize("across", [False, True])
def test_the_nms_for_gpus_keeps_the_same_boxes_also_outside_the_image_and_among_equal_scores(threshold, across):
    generator = torch.Generator().manual_seed(0)
    corners = 90 * torch.rand(3, 200, 2, generator=generator) - 80
    boxes = torch.cat([corners, corners + 30 + 9 * torch.rand(3, 200, 2, generator=generator)], 2)
    scores, classes = (
        torch.randint(20, (3, 200), generator=generator) / 20,
        torch.randint(4, (3, 200), generator=generator),
    )
    scores[1] /= 2
    images = map(Candidates, boxes.numpy(), scores.numpy(), classes.numpy())
    expected = [apply_nms(image, threshold, 0.5, across) for image in images]
    actual = suppress_on_device(Decoded(boxes, scores, classes), threshold, 0.5, across)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_pil_image_is_read_as_its_file_is_whatever_its_mode_or_rotation(detector, photo, shared_data, tmp_path):
    for mode in ("RGBA", "L", "P"):
        Image.open(photo).convert(mode).save(tmp_path / f"{mode}.png")
    turned = Image.open(photo).transpose(Image.Transpose.ROTATE_90)
    exif = Image.Exif()
    exif[274] = 6
    turned.save(tmp_path / "turned.jpg", exif=exif)

    for path in (photo, *tmp_path.iterdir()):
        (from_file,), (from_pil,) = detector.predict(path), detector.predict(Image.open(path))
        assert from_pil.labels == from_file.labels != []
        np.testing.assert_allclose(from_pil.boxes, from_file.boxes, atol=0.5)


@pytest.mark.parametrize("array", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8)])
def test_an_array_of_another_kind_is_refused_with_what_it_is(detector, array):
    with pytest.raises(OxherdError, match=rf"BGR array, not a {array.dtype} array"):
        detector.predict(array)


def test_a_threshold_given_in_percent_is_refused(detector, photo):
    with pytest.raises(OxherdError, match="from 0 to 1"):
        detector.predict(photo, 50)


def test_detections_draw_on_a_copy_and_convert_to_supervision(detector, photo):
    pixels = cv2.imread(str(photo))
    (objects,) = detector.predict(pixels)

    drawn = np.asarray(objects.draw(pixels))[..., ::-1]
    changed = (drawn != pixels).any(2)
    x1, y1, _, y2 = objects.boxes[0].round().astype(int)
    assert changed[y1:y2, x1].all() and changed.mean() < 0.2

    converted = objects.to_supervision()
    assert converted["class_name"].tolist() == objects.labels and (converted.xyxy == objects.boxes).all()
    assert len(found().to_supervision()) == 0


@pytest.mark.parametrize("names", [("кот", "пёс"), ("γάτα", "λύκο"), ("قطة", "كلب")])
def test_captions_in_other_scripts_are_letters_rather_than_one_placeholder(names):
    blank = np.zeros((100, 200, 3), np.uint8)
    first, second = (found([20, 40, 90, 90, 0.5, 0], classes=(name,)).draw(blank) for name in names)
    assert first != second


def test_a_font_that_cannot_be_read_is_named(monkeypatch):
    monkeypatch.setenv("OXHERD_FONT", "missing.ttf")
    with pytest.raises(OxherdError, match=r"font missing\.ttf"):
        found([0, 0, 1, 1, 0.5, 0]).draw(np.zeros((4, 4, 3), np.uint8))


@pytest.mark.parametrize(("height", "width"), [(100, 100), (50, 1000), (101, 333)])
def test_tiles_cover_the_image_and_overlap(height, width):
    whole, *rest = tiles.windows(height, width, 100).tolist()
    assert whole == [0, 0, width, height]
    for axis, extent in enumerate((width, height)):
        spans = sorted({(place[axis], place[axis + 2]) for place in rest or [whole]})
        assert (spans[0][0], spans[-1][1]) == (0, extent)
        assert all(end - start >= 20 for (_, end), (start, _) in pairwise(spans))


def test_tiles_have_the_shape_of_the_input():
    _, *rest = tiles.windows(1000, 1000, 640, (320, 192))
    assert {(x2 - x1, y2 - y1) for x1, y1, x2, y2 in rest} == {(640, 384)}


def test_an_object_on_a_seam_is_reported_once_and_whole_though_its_fragment_is_surer():
    places = tiles.windows(100, 180, 100)
    left = found([85, 10, 100, 30, 0.9, 0], [82, 50, 96, 70, 0.6, 1], [0, 0, 10, 10, 0.4, 0])
    right = found([5, 10, 40, 30, 0.7, 0], [2, 50, 17, 70, 0.5, 1])
    joined = tiles.join([found(), left, right], places)
    assert joined.boxes.tolist() == [[85, 10, 120, 30], [82, 50, 96, 70], [0, 0, 10, 10]]


def test_a_sliver_at_a_tiles_edge_is_left_to_the_neighbour_but_a_wide_piece_is_not():
    left = found([97, 10, 100, 30, 0.9, 0], [85, 50, 100, 70, 0.6, 0])
    assert tiles.join([found(), left, found()], tiles.windows(100, 180, 100)).boxes.tolist() == [[85, 50, 100, 70]]


def test_tiles_find_what_is_too_small_in_the_whole_image(detector, photo):
    small = cv2.resize(cv2.imread(str(photo)), (200, 150), interpolation=cv2.INTER_AREA)
    large = np.full((800, 5000, 3), 114, np.uint8)
    large[500:650, 3000:3200] = small
    (alone,), (plain,), (tiled,) = detector.predict(small), detector.predict(large), detector.predict(large, tile=640)

    expected = alone.boxes[:1] + np.array([3000, 500, 3000, 500])
    assert not (ious(expected, plain.boxes) > 0.5).any()
    assert (ious(expected, tiled.boxes[tiled.class_indices == alone.class_indices[0]]) > 0.5).sum() == 1


def test_what_imread_gives_for_a_wrong_path_and_a_threshold_in_quotes_are_named(detector, photo):
    with pytest.raises(OxherdError, match="NoneType"):
        detector.predict(None)
    with pytest.raises(OxherdError, match=r"cannot be '0\.5'"):
        detector.predict(photo, score_threshold="0.5")

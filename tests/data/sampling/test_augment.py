import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from oxherd.config.schema import AugmentConfig
from oxherd.data.ingest.preparation import prepare
from oxherd.data.sampling import augment
from oxherd.data.sampling.aiming import aimed
from oxherd.data.sampling.augment import GREY, Augmenter
from oxherd.data.sampling.geometry import footprint
from oxherd.data.sampling.order import SampleOrder
from oxherd.data.store.shards import Record
from oxherd_models.boxes import IGNORED
from oxherd_runtime.images.resizing import fitted_size, resized

SIDE = 128
NO_COLOUR = {"hue": 0, "saturation": 0, "value": 0}
STILL = NO_COLOUR | {"scale_min": 1, "scale_max": 1, "translate": 0, "flip_prob": 0}


def coco_dataset(folder, images, suffix=".png"):
    """images: a list of (pixels, [(x, y, width, height, extra fields)]), used for both splits."""
    for split in ("train", "val"):
        (folder / "source" / split).mkdir(parents=True)
        content = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "patch"}]}
        for number, (pixels, boxes) in enumerate(images):
            cv2.imwrite(str(folder / "source" / split / f"{number}{suffix}"), pixels)
            size = {"width": pixels.shape[1], "height": pixels.shape[0]}
            content["images"].append({"id": number, "file_name": f"{number}{suffix}"} | size)
            for *box, extra in boxes:
                identity = {"id": len(content["annotations"]), "image_id": number, "category_id": 1}
                content["annotations"].append(identity | {"bbox": [int(value) for value in box]} | extra)
        (folder / "source" / split / "_annotations.coco.json").write_text(json.dumps(content))
    return prepare(str(folder / "source"), str(folder / "prepared"))


@pytest.fixture(scope="module", params=[".png", ".jpg"])
def patches(request, tmp_path_factory):
    """Black images of many shapes, each with one white rectangle."""
    rng, images = np.random.default_rng(0), []
    for width, height in rng.integers(60, 700, (8, 2)):
        x, y = rng.integers(5, width // 3), rng.integers(5, height // 3)
        w, h = rng.integers(width // 3, width // 2), rng.integers(height // 3, height // 2)
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[y : y + h, x : x + w] = 255
        images.append((pixels, [(x, y, w, h, {})]))
    return coco_dataset(tmp_path_factory.mktemp("patches"), images, request.param)


def draw(dataset, position, plain=False, seed=0, side=SIDE, **settings):
    canvas = np.empty((side, side, 3), np.uint8)
    augmenter = Augmenter(
        SampleOrder(dataset.split("train"), seed), AugmentConfig(**{"mosaic_prob": 1} | settings), seed, SIDE
    )
    return canvas, augmenter.draw(position, plain, canvas)


def box_mask(boxes, margin):
    centres = np.arange(SIDE) + 0.5
    mask = np.zeros((SIDE, SIDE), bool)
    for x1, y1, x2, y2 in boxes + np.array([-1, -1, 1, 1]) * margin:
        mask |= ((y1 < centres) & (centres < y2))[:, None] & ((x1 < centres) & (centres < x2))
    return mask


@pytest.mark.parametrize("aim_prob", [0, 1])
@pytest.mark.parametrize("position", range(20))
def test_upright_boxes_cover_exactly_their_objects(patches, position, aim_prob):
    settings = NO_COLOUR | {
        "mosaic_prob": 0.7,
        "aim_prob": aim_prob,
        "affine_prob": 0.5,
        "scale_min": 0.4,
        "scale_max": 2,
        "min_visibility": 0,
        "vertical_flip_prob": 0.5,
        "quarter_turn_prob": 0.5,
    }
    canvas, labels = draw(patches, position, **settings)
    white = canvas[..., 0] > 200
    assert white[box_mask(labels.boxes, -1.5)].all()
    assert not white[1:-1, 1:-1][~box_mask(labels.boxes, 0.5)[1:-1, 1:-1]].any()


@pytest.mark.parametrize("position", range(20))
def test_turned_boxes_enclose_their_objects_tightly(patches, position):
    settings = NO_COLOUR | {"rotation": 40, "shear": 10, "scale_min": 0.25, "scale_max": 0.3, "translate": 0}
    canvas, labels = draw(patches, position, mosaic_prob=0, **settings)
    rows, columns = np.nonzero(canvas[..., 0] > 150)
    np.testing.assert_allclose(labels.boxes, [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], atol=2)


def test_a_turned_tile_does_not_paint_over_its_neighbours(patches):
    for position in range(10):
        canvas, labels = draw(patches, position, rotation=45, scale_min=0.2, scale_max=0.25, translate=0, **NO_COLOUR)
        x, y = ((labels.boxes[:, :2] + labels.boxes[:, 2:]) / 2).astype(int).T
        assert len(x) == 4 and (canvas[y, x] > 150).all()


@pytest.fixture(scope="module")
def specks(tmp_path_factory):
    """Each image has one small object, at a corner, an edge or the middle. The last has a crowd as well."""
    pixels = np.zeros((400, 400, 3), np.uint8)
    images = [(pixels + x // 9, [(x, y, 20, 20, {})]) for x, y in [(0, 0), (100, 380), (380, 30), (190, 190)]]
    images[-1][1].append((0, 0, 20, 20, {"iscrowd": 1}))
    return coco_dataset(tmp_path_factory.mktemp("specks"), images)


def test_an_aimed_mosaic_shows_a_whole_object_in_each_pane_and_no_padding(specks):
    for position in range(20):
        canvas, (boxes, classes) = draw(specks, position, aim_prob=1, **STILL | {"flip_prob": 0.5})
        np.testing.assert_allclose((boxes[:, 2:] - boxes[:, :2])[classes == 0], np.full((4, 2), 20 * SIDE / 400))
        assert canvas.max() < GREY


def test_a_pane_is_aimed_at_a_class_as_often_as_its_weight_says_and_anywhere_if_there_is_no_object(specks):
    boxes, pane = np.array([[0.0, 0, 20, 20], [380, 380, 400, 400]]), np.array([0, 0, 50, 50])
    record, rng = replace(specks.split("train")[0], boxes=boxes, labels=np.array([0, 1])), np.random.default_rng(0)

    def shifts(is_crowd):
        marked = replace(record, crowd=np.full(2, is_crowd), difficult=np.zeros(2, bool))
        return np.array([aimed(marked, np.eye(3), pane, np.array([1, 4]), rng)[0, 2] for _ in range(400)])

    assert (shifts(is_crowd=False) == -350).mean() == pytest.approx(0.8, abs=0.06)
    assert np.histogram(shifts(is_crowd=True), 4, (-350, 0))[0] == pytest.approx([100] * 4, abs=30)


def test_an_image_whose_side_lies_on_the_canvass_edge_reaches_only_the_canvas():
    matrix = np.array([[-0.47939802157390266, 0, 40.74883183378172], [0, 0.4925924625346523, -52], [0, 0, 1]])
    assert footprint(85, 1090, matrix, (448, 448, 3)) == (slice(0, 448), slice(0, 41))


def test_mixup_blends_at_half_strength_and_keeps_both_images_boxes(patches):
    settings = STILL | {"mosaic_prob": 0, "affine_prob": 0, "mixup_scale_min": 1, "mixup_scale_max": 1}
    (alone, first), (mixed, both) = draw(patches, 0, **settings), draw(patches, 0, mixup_prob=1, **settings)
    np.testing.assert_array_equal(both.boxes[:1], first.boxes)
    (second,) = both.boxes[1:]
    inside = box_mask(second[None], -1.5)
    np.testing.assert_allclose(mixed[inside], (alone[inside] + 255.0) / 2, atol=8)


@pytest.mark.parametrize(
    ("width", "height", "suffix"),
    [(2048, 1365, ".png"), (701, 1003, ".jpg"), (1500, 37, ".png"), (129, 127, ".png"), (90, 61, ".png")],
)
def test_a_plain_sample_is_what_prediction_sees(tmp_path, width, height, suffix):
    texture = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    dataset = coco_dataset(tmp_path, [(texture, [(10, 10, 50, 20, {})])], suffix)
    pixels = cv2.imread(str(tmp_path / "source" / "train" / f"0{suffix}"))
    fitted = resized(pixels, fitted_size(width, height, SIDE))
    rounding = 0 if max(width, height) > SIDE else 1

    for flip_prob, shown in [(0, fitted), (1, fitted[:, ::-1])]:
        canvas, _ = draw(dataset, 0, plain=True, mixup_prob=1, rotation=30, flip_prob=flip_prob, **NO_COLOUR)
        expected = np.full_like(canvas, GREY)
        expected[: fitted.shape[0], : fitted.shape[1]] = shown
        np.testing.assert_allclose(canvas.astype(int), expected, atol=rounding)


def test_each_source_is_warped_once_and_unseen_tiles_are_never_decoded(patches, monkeypatch):
    decoded, warped = [], []
    decode, warp = Record.decode_shrunk, augment.warp_into
    monkeypatch.setattr(Record, "decode_shrunk", lambda *arguments: decoded.append(1) or decode(*arguments))
    monkeypatch.setattr(augment, "warp_into", lambda *arguments: warped.append(1) or warp(*arguments))

    draw(patches, 0, mixup_prob=1, scale_min=0.3, scale_max=0.3)
    assert len(decoded) == len(warped) == 5
    decoded.clear()
    for position in range(20):  # zoomed in this far, the junction is nearly always out of sight
        draw(patches, position, scale_min=20, scale_max=20)
    assert len(decoded) < 30


def test_no_box_is_dropped_for_being_late_or_tiny_and_crowds_are_never_targets(tmp_path):
    boxes = [(4 * (n % 100), 4 * (n // 100), 2, 2, {}) for n in range(600)] + [(0, 100, 90, 90, {"iscrowd": 1})]
    dataset = coco_dataset(tmp_path, [(np.zeros((400, 400, 3), np.uint8), boxes)])
    assert draw(dataset, 0, plain=True)[1].classes.tolist() == [0] * 600 + [IGNORED]


def test_a_crowd_is_kept_however_little_of_it_is_in_the_frame(tmp_path):
    boxes = [(0, 0, 100, 100, {}), (0, 0, 99, 99, {"iscrowd": 1})]
    dataset = coco_dataset(tmp_path, [(np.zeros((100, 100, 3), np.uint8), boxes)])
    _, labels = draw(dataset, 0, mosaic_prob=0, scale_min=4, scale_max=4)
    assert (labels.classes.tolist(), labels.boxes.tolist()) == ([IGNORED], [[0, 0, SIDE, SIDE]])


@pytest.mark.parametrize(
    "change",
    [
        *({"mosaic_prob": 0}, {"aim_prob": 1}, {"affine_prob": 0}, {"mixup_prob": 0}, {"flip_prob": 0}),
        *({"scale_min": 0.3}, {"scale_max": 2}, {"mixup_scale_min": 0.2}, {"mixup_scale_max": 2}),
        *({"rotation": 5}, {"shear": 5}, {"translate": 0.3}, {"min_visibility": 0.9}),
        *({"hue": 40}, {"saturation": 90}, {"value": 90}),
    ],
    ids=str,
)
def test_every_setting_changes_the_samples(shapes, change):
    def samples(**settings):
        drawn = [draw(shapes, position, **{"mosaic_prob": 0.5, "mixup_prob": 0.5} | settings) for position in range(8)]
        return [(canvas.tobytes(), labels.boxes.tobytes()) for canvas, labels in drawn]

    assert samples(**change) != samples() == samples()


def test_hue_wraps_round_while_saturation_and_value_stop_at_their_ends():
    def shifted(pixel, *shifts):
        canvas = np.full((4, 4, 3), pixel, np.uint8)
        augment._shift_colours(canvas, *shifts)
        return canvas[3, 3].astype(int)

    np.testing.assert_allclose(shifted((0, 0, 250), -30, 30, 30), (255, 0, 255), atol=8)  # red to magenta
    np.testing.assert_allclose(shifted((250, 0, 250), 60, 0, 0), (0, 250, 250), atol=8)  # magenta to yellow
    np.testing.assert_allclose(shifted((90, 100, 100), 0, -60, -30), (70, 70, 70), atol=1)


@pytest.mark.parametrize(("width", "height", "shape"), [(320, 180, (96, 128)), (100, 400, (128, 32))])
def test_batches_take_the_shape_of_a_dataset_whose_images_share_one(tmp_path, width, height, shape):
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[height // 2 :, width // 2 :] = 255  # in the far corner, which trimming must not cut
    dataset = coco_dataset(tmp_path, [(pixels, [(width // 2, height // 2, width // 2, height // 2, {})])] * 2)
    order = SampleOrder(dataset.split("train"), 0)
    assert Augmenter(order, AugmentConfig(trim=False), 0, SIDE).canvas_shape(SIDE) == (SIDE, SIDE)
    augmenter, canvas = (
        Augmenter(order, AugmentConfig(**NO_COLOUR, min_visibility=0), 0, SIDE),
        np.empty((*shape, 3), np.uint8),
    )
    assert augmenter.canvas_shape(SIDE) == shape

    for position, plain in [(0, True), *((position, False) for position in range(20))]:
        boxes, covered = augmenter.draw(position, plain, canvas).boxes, np.zeros(shape, bool)
        assert (boxes[:, 2:] <= shape[::-1]).all()
        for x1, y1, x2, y2 in boxes.round().astype(int):
            covered[y1:y2, x1:x2] = True
        assert (covered != (canvas[..., 0] > 200)).mean() < 0.03
        if plain:
            np.testing.assert_allclose(
                boxes[0, 2:] - boxes[0, :2], np.array([width, height]) * SIDE / max(width, height) / 2
            )


def test_flips_and_quarter_turns_give_all_eight_orientations_without_blurring(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (SIDE // 2, SIDE, 3), np.uint8)
    dataset = coco_dataset(tmp_path, [(pixels, [(1, 2, 30, 20, {})])])
    orientations = [np.rot90(each, turns) for each in (pixels, pixels[:, ::-1]) for turns in range(4)]

    def seen(**chances):
        canvases = (draw(dataset, position, plain=True, **STILL | chances)[0] for position in range(60))
        return {
            next(n for n, each in enumerate(orientations) if np.array_equal(canvas[: len(each), : each.shape[1]], each))
            for canvas in canvases
        }

    assert seen(vertical_flip_prob=1) == {6}
    assert seen(quarter_turn_prob=1) == {1, 3}
    assert seen(flip_prob=0.5, vertical_flip_prob=0.5, quarter_turn_prob=0.5) == set(range(8))
    turning = Augmenter(SampleOrder(dataset.split("train"), 0), AugmentConfig(quarter_turn_prob=0.1), 0, SIDE)
    assert turning.canvas_shape(SIDE) == (SIDE, SIDE)


def test_blur_softens_edges_and_changes_nothing_else_and_ends_with_the_mosaic(patches):
    (sharp, boxes), (blurred, same_boxes) = draw(patches, 0), draw(patches, 0, blur_prob=1, blur_sigma=8)
    assert cv2.Laplacian(blurred, cv2.CV_32F).var() < cv2.Laplacian(sharp, cv2.CV_32F).var() / 2
    assert np.array_equal(boxes.boxes, same_boxes.boxes) and blurred.mean() == pytest.approx(sharp.mean(), abs=2)
    assert np.array_equal(draw(patches, 0, plain=True)[0], draw(patches, 0, plain=True, blur_prob=1)[0])

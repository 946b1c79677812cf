import json

import cv2
import numpy as np
import pytest
import torch

import oxherd
from oxherd import OxherdError
from oxherd.cli import main
from oxherd.data.class_names import match_classes
from oxherd.evaluation.analysis import analyse
from oxherd.evaluation.metrics import ScoredImage, score
from oxherd.evaluation.scoring import detect_in_split
from oxherd.model.detector import Detector
from oxherd.model.reading import read_weights
from oxherd_runtime.box_overlap import ious
from oxherd_runtime.description import Tiles
from tests.data.builders import Photo, write_coco

both_scorers = pytest.mark.parametrize("scorer", ["hotcoco", "pycocotools"])


def image(truth, found, crowd=(), difficult=()):
    truth, found = np.reshape(truth, (-1, 4)).astype(float), np.reshape(found, (-1, 4)).astype(float)
    flags = [np.isin(np.arange(len(truth)), chosen) for chosen in (crowd, difficult)]
    areas = (truth[:, 2:] - truth[:, :2]).prod(1)
    labels = [np.zeros(len(boxes), int) for boxes in (truth, found)]
    return ScoredImage(truth, labels[0], areas, *flags, found, labels[1], np.linspace(0.9, 0.5, len(found)))


def test_the_released_weights_score_their_known_ap(shared_data, reference_weights, tmp_path, capsys):
    arguments = [str(reference_weights), "--data", str(shared_data / "coco_val74"), "--storage", str(tmp_path)]
    main(["evaluate", *arguments, "--image-size", "416", "--json"])
    metrics = json.loads(capsys.readouterr().out.splitlines()[-1])["metrics"]
    assert (metrics["AP"], metrics["AP50"]) == pytest.approx((0.3216, 0.5154), abs=0.002)

    reference = oxherd.evaluate(reference_weights, shared_data / "coco_val74", scorer="pycocotools", storage=tmp_path)
    assert metrics == pytest.approx(reference.metrics, abs=1e-9)


@both_scorers
def test_the_cocoapi_example_gives_its_published_figures(shared_data, scorer):
    folder = shared_data / "reference" / "cocoapi"
    truth = json.loads((folder / "instances_val2014_100.json").read_text())
    found = json.loads((folder / "instances_val2014_fakebbox100_results.json").read_text())
    classes = [category["id"] for category in truth["categories"]]

    def columns(rows, image_id, *extra):
        rows = [row for row in rows if row["image_id"] == image_id]
        boxes = np.array([row["bbox"] for row in rows]).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        labels = np.array([classes.index(row["category_id"]) for row in rows], int)
        return boxes, labels, *(np.array([row.get(key, 0) for row in rows]) for key in extra)

    images = [
        ScoredImage(*columns(truth["annotations"], i, "area", "iscrowd", "difficult"), *columns(found, i, "score"))
        for i in sorted(entry["id"] for entry in truth["images"])
    ]
    metrics = score(images, [str(name) for name in classes], scorer).metrics
    assert [round(metrics[name], 3) for name in ("AP", "AP50", "AP75")] == [0.505, 0.697, 0.573]


@both_scorers
def test_nothing_found_scores_zero_and_absent_figures_are_left_out(scorer):
    scores = score([image([0, 0, 10, 10], []), image([], [])], ["present", "absent"], scorer)
    assert scores.per_class == {"present": 0}
    assert scores.metrics == dict.fromkeys(["AP", "AP50", "AP75", "APs", "AR1", "AR10", "AR100", "ARs"], 0)


@both_scorers
def test_difficult_boxes_are_neither_missed_nor_false_and_do_not_excuse_like_crowds(scorer):
    truth, inside_the_second = [[0, 0, 10, 10], [20, 20, 90, 90]], [30, 30, 40, 40]

    def ap(found, **flags):
        return score([image(truth, found, **flags)], ["a"], scorer).metrics["AP"]

    assert ap(truth[:1], difficult=[1]) == ap(truth[::-1], difficult=[1]) == pytest.approx(1)
    assert ap([inside_the_second, truth[0]], difficult=[1]) == pytest.approx(0.5)
    assert ap([inside_the_second, truth[0]], crowd=[1]) == pytest.approx(1)


@both_scorers
def test_dense_images_get_the_standard_figure_and_one_that_fits_which_selects_the_model(scorer):
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(400)]
    scores = score([image(boxes, boxes)], ["a"], scorer)
    assert scores.metrics["AP"] == pytest.approx(0.25, abs=0.01)
    assert scores.fitness == scores.metrics["AP_dense"] == pytest.approx(1)


def test_a_model_and_a_dataset_with_no_class_in_common_are_refused(reference_weights, shapes, tmp_path):
    with pytest.raises(OxherdError, match=r"person, bicycle.*circle, square.*no name in common"):
        oxherd.evaluate(reference_weights, shapes.location, storage=tmp_path)


@pytest.mark.parametrize(("tiles", "scale"), [(None, 32 / 128), (Tiles(side=64, usual_image=(128, 96)), 32 / 64)])
def test_a_boxs_size_in_the_input_follows_the_view_that_the_model_has(reference_weights, tmp_path, tiles, scale):
    source = write_coco(tmp_path / "source", {"val": [Photo("a.jpg", [("cat", 0, 0, 40, 40)], (128, 96))]})
    dataset, model = oxherd.prepare(source, tmp_path / "prepared"), read_weights(reference_weights)
    detector = Detector(model.changed(model.info.changes((32, 32)) | {"tiles": tiles}))
    images = list(detect_in_split(detector, dataset.split("val"), dataset.classes, range(1), 0.5))
    assert analyse(images, dataset.classes).by_class[0].sides[1] == 40 * scale


@pytest.fixture(scope="module")
def a_photo(shared_data, reference_weights, tmp_path_factory):
    """A dataset of a photo and its mirror image, labelled with what the reference model finds in the first."""
    pixels = cv2.imread(str(sorted((shared_data / "coco_val74" / "val2017").iterdir())[1]))
    pixels, folder = cv2.resize(pixels, (256, 192)), tmp_path_factory.mktemp("a photo")
    (found,) = oxherd.load(reference_weights, image_size=128).predict(pixels, score_threshold=0.1)
    items = [
        Photo(
            f"{step}.png",
            [("thing", *found.boxes[0].tolist())],
            (256, 192),
            cv2.imencode(".png", pixels[:, ::step])[1].tobytes(),
        )
        for step in (1, -1)
    ]
    source = write_coco(folder / "source", {"val": items}, ("thing",))
    return oxherd.prepare(source, folder / "prepared"), found.labels[0]


@pytest.mark.parametrize("tiles", [None, Tiles(side=192, usual_image=(256, 192))])
def test_boxes_in_the_mirror_image_come_back_in_the_images_frame(a_photo, reference_weights, tiles):
    split, model = a_photo[0].split("val"), read_weights(reference_weights)
    detector = Detector(model.changed(model.info.changes((128, 128)) | {"tiles": tiles}))
    (mirrored,) = detect_in_split(detector, split, model.info.classes, range(1), 0.05, mirror=True)
    (twin,) = detect_in_split(detector, split, model.info.classes, range(1, 2), 0.05)
    assert len(twin.boxes)
    np.testing.assert_allclose(
        mirrored.boxes, twin.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (256, 0, 256, 0), atol=0.01
    )


def test_classes_that_were_merged_after_training_give_one_box_for_an_object(a_photo, reference_weights):
    split, model = a_photo[0].split("val"), read_weights(reference_weights)
    model = model.changed(model.info.changes((128, 128)))
    (apart,) = detect_in_split(Detector(model), split, model.info.classes, range(1), 0.001)
    (merged,) = detect_in_split(
        Detector(model.changed({"classes": ("thing",) * 80})), split, ["thing"], range(1), 0.001
    )
    overlap_apart, overlap_merged = (np.triu(ious(each.boxes, each.boxes), 1).max() for each in (apart, merged))
    assert overlap_merged <= model.info.nms_iou < overlap_apart and merged.scores[0] == apart.scores[0]


def test_rename_may_name_a_class_that_only_the_model_has(a_photo, reference_weights, tmp_path):
    dataset, name = a_photo
    settings = {"image_size": 128, "storage": tmp_path, "report": "none"}
    names = ["thing" if each == name else each for each in read_weights(reference_weights).info.classes]
    renamed = oxherd.evaluate(reference_weights, dataset.location, rename=f"{name}=thing", **settings)
    named = oxherd.evaluate(reference_weights, dataset.location, class_names=names, **settings)
    assert renamed.per_class["thing"] == named.per_class["thing"] > 0
    with pytest.raises(OxherdError, match="--rename names 'yeti'"):
        oxherd.evaluate(reference_weights, dataset.location, rename="yeti=thing", **settings)


def test_every_spelling_of_a_name_finds_its_class():
    assert match_classes(["Cat", "cat", "Hot-Dog", "yak"], ["hot dog", "cat"]) == {0: 1, 1: 1, 2: 0}


def test_a_path_bytes_and_an_array_give_the_same_boxes_in_the_originals_pixels(shared_data, reference_weights):
    detector = oxherd.load(reference_weights)
    path = sorted((shared_data / "coco_val74" / "val2017").iterdir())[1]
    pixels = cv2.imread(str(path))
    doubled = cv2.resize(pixels, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)

    *same, larger = detector.predict([path, path.read_bytes(), pixels, doubled])

    assert same[0].labels and (same[0].scores > 0.3).all()
    for found in [*same, *detector.predict(str(path))]:
        np.testing.assert_allclose(found.boxes, same[0].boxes, atol=0.01)
    np.testing.assert_allclose(larger.boxes[0], 2 * same[0].boxes[0], atol=0.02 * max(doubled.shape))
    with pytest.raises(OxherdError, match=r"Cannot read .*missing\.jpg: it does not exist"):
        detector.predict(["missing.jpg"])


@pytest.fixture
def nameless(shared_data, reference_weights, tmp_path):
    """A .pth that finds people, chairs and cars, in that order, and COCO's photos with those classes in any order."""
    tensors, rows = torch.load(reference_weights)["model"], [0, 56, 2]
    tensors = {key: tensor[rows] if "cls_preds" in key else tensor for key, tensor in tensors.items()}
    torch.save({"model": tensors}, tmp_path / "three.pth")
    coco = oxherd.prepare(shared_data / "coco_val74", tmp_path / "coco")

    def evaluate(*classes, **settings):
        items = []
        for record in coco.split("val"):
            boxes = [
                (coco.classes[label], *box) for label, box in zip(record.labels, record.boxes.tolist(), strict=True)
            ]
            size = record.width, record.height
            items.append(
                Photo(f"{record.row}.jpg", [box for box in boxes if box[0] in classes], size, bytes(record.content))
            )
        data = write_coco(tmp_path / "-".join(classes), {"val": items}, classes)
        return oxherd.evaluate(
            tmp_path / "three.pth", data, storage=tmp_path, image_size=192, report="none", **settings
        )

    return evaluate


def test_the_order_of_a_checkpoints_unnamed_classes_is_stated_checked_and_can_be_given(nameless, capsys):
    right = nameless("person", "chair", "car")
    assert "in this order: 0 person, 1 chair, 2 car" in capsys.readouterr().err and right.per_class["person"] > 0.1
    with pytest.raises(OxherdError, match=r"fit another order of the classes better: person,.*--class-names"):
        nameless("car", "chair", "person")
    capsys.readouterr()
    assert nameless("car", "chair", "person", class_names="person, chair, car").per_class == right.per_class
    assert "class names" not in capsys.readouterr().err


def test_cocos_names_are_never_given_to_a_checkpoint_without_a_word(reference_weights, capsys):
    oxherd.load(reference_weights)
    assert "no class names, so its 80 classes are taken to be COCO's" in capsys.readouterr().err
    with pytest.raises(OxherdError, match="has 80 classes, so give that many"):
        oxherd.load(reference_weights, class_names=["cat", "dog"])

"""Small defects are repaired or skipped and reported by file; large ones are refused."""

import io
import json
import os
import shutil
from dataclasses import replace

import pytest
from rich.console import Console

from oxherd.data.ingest.data_report import terminal_report
from oxherd.errors import OxherdError
from tests.data.builders import (
    TWO_SPLITS,
    WRITERS,
    Photo,
    all_boxes,
    edit_json,
    noise,
    photos,
    prepared,
    problems,
    put,
    write_coco,
    write_voc,
    write_yolo,
)

TRAIN_JSON = "annotations/instances_train2017.json"


def files_with(dataset, kind):
    return " ".join(json.loads(dataset.report_files()["report.json"])["problems"][kind]["files"])


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize(
    ("kind", "written", "kept"),
    [
        ("degenerate_box", [(5, 5, 5, 9)], []),
        ("duplicate_box", [(5, 5, 9, 9), (5, 5, 9, 9)], [(5, 5, 9, 9)]),
        ("reversed_box", [(9, 5, 5, 9)], [(5, 5, 9, 9)]),
        ("out_of_frame_box", [(-2, 40, 9, 50)], [(0, 40, 9, 48)]),
        ("box_outside_image", [(70, 5, 80, 9)], []),
    ],
)
def test_a_defective_box_is_repaired_or_skipped_and_named(tmp_path, write, kind, written, kept):
    odd = Photo("odd.jpg", [("cat", *box) for box in written])
    dataset = prepared(write(tmp_path / "source", TWO_SPLITS | {"train": [odd, *photos(3)]}))
    assert all_boxes(dataset)["odd.jpg"] == [("cat", *box) for box in kept]
    assert problems(dataset) == {kind: 1}
    assert "odd.jpg" in files_with(dataset, kind)


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_unreadable_and_missing_images_are_skipped_and_named(tmp_path, write):
    contents = {"empty.jpg": b"", "page.jpg": b"<html>", "cut.jpg": noise("cut")[:1200], "gone.jpg": None}
    broken = [replace(photos(1)[0], name=name, content=content) for name, content in contents.items()]
    root = write(tmp_path / "source", TWO_SPLITS | {"train": photos(8) + broken})
    next(root.rglob("gone.jpg")).unlink()
    dataset = prepared(root)
    assert dataset.summary()["splits"]["train"] == {"images": 8, "boxes": 16}
    assert sorted(problems(dataset).values()) == [1, 3]
    assert all(name[:-4] in dataset.report_files()["report.txt"].decode() for name in contents)


def test_stray_coco_entries_are_counted(tmp_path):
    root = write_coco(tmp_path / "source", TWO_SPLITS)
    put(root / "train2017/extra.jpg", noise("extra"))
    good = {"image_id": 0, "category_id": 1, "bbox": [1, 1, 5, 5]}
    stray = [{"image_id": 99}, {"category_id": 7}, {"bbox": [1, 2]}, {"bbox": [float("nan"), 1, 5, 5]}]
    edit_json(root / TRAIN_JSON, lambda document: document["annotations"].extend(good | entry for entry in stray))
    dataset = prepared(root)
    assert problems(dataset) == {"orphan_labels": 1, "unknown_class": 1, "malformed_box": 2, "unlisted_image": 1}
    assert dataset.split("train").boxes == 12


@pytest.mark.parametrize(
    ("write", "file"), [(write_voc, "Annotations/img0.xml"), (write_yolo, "labels/train/img0.txt")]
)
def test_an_image_with_broken_labels_is_not_taken_for_background(tmp_path, write, file):
    put(write(tmp_path / "source", TWO_SPLITS) / file, "<annotation><object>")
    dataset = prepared(tmp_path / "source")
    assert "img0.jpg" not in all_boxes(dataset)
    assert problems(dataset) == {"unreadable_labels": 1}


def test_images_without_label_files_are_background_up_to_a_quarter(tmp_path):
    root = write_yolo(tmp_path / "source", {"train": photos(10), "val": photos(2, "held")})
    labels = sorted((root / "labels/train").iterdir())
    for file in labels[:2]:
        file.unlink()
    assert problems(prepared(root)) == {"image_without_labels": 2}
    assert prepared(root).summary()["splits"]["train"] == {"images": 10, "boxes": 16}
    labels[2].unlink()
    with pytest.raises(OxherdError, match="3 of 10 train images have no label file"):
        prepared(root)
    assert len(prepared(root, unlabelled="skip").split("train")) == 7
    assert len(prepared(root, unlabelled="background").split("train")) == 10


def test_a_test_split_may_have_no_labels_but_not_half_of_them(tmp_path):
    root = write_yolo(tmp_path / "source", TWO_SPLITS | {"test": photos(4, "new")})
    for number in (0, 1):
        (root / f"labels/test/new{number}.txt").unlink()
    with pytest.raises(OxherdError, match="2 of 4 test images have no label file"):
        prepared(root)
    shutil.rmtree(root / "labels/test")
    assert prepared(root).summary()["splits"]["test"] == {"images": 4, "boxes": 0}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_an_image_in_a_folder_without_labels_is_named(tmp_path, write):
    put(write(tmp_path / "source", TWO_SPLITS) / "train/negatives/empty_room.jpg", noise("room"))
    dataset = prepared(tmp_path / "source")
    assert "empty_room.jpg" not in all_boxes(dataset)
    assert [files_with(dataset, kind) for kind in problems(dataset)] == ["train/negatives/empty_room.jpg"]


def test_a_split_whose_labels_were_all_forgotten_is_refused(tmp_path):
    root = write_yolo(tmp_path / "source", TWO_SPLITS)
    (root / "data.yaml").unlink()
    shutil.rmtree(root / "labels/val")
    with pytest.raises(OxherdError, match="3 of 3 val images have no label file"):
        prepared(root)


@pytest.mark.parametrize(
    ("recorded", "box", "setting", "kind", "kept"),
    [
        ((128, 96), (20, 20, 100, 80), "auto", "size_mismatch_scaled", (10, 10, 50, 40)),
        ((128, 192), (20, 40, 100, 160), "auto", "size_mismatch_scaled", (10, 10, 50, 40)),
        ((16, 16), (10, 10, 50, 40), "auto", "size_mismatch_kept", (10, 10, 50, 40)),
        ((48, 64), (10, 10, 40, 60), "auto", "size_mismatch_skipped", None),
        ((100, 100), (10, 10, 40, 40), "auto", "size_mismatch_skipped", None),
        ((100, 100), (10, 10, 40, 40), "keep", "size_mismatch_kept", (10, 10, 40, 40)),
    ],
    ids=["resized", "stretched", "wrong-record", "turned", "undecidable", "decided-by-user"],
)
def test_a_recorded_size_that_disagrees_with_the_image(tmp_path, recorded, box, setting, kind, kept):
    odd = Photo("odd.jpg", [("cat", *box)], recorded, noise("odd", (64, 48)))
    dataset = prepared(write_voc(tmp_path / "source", TWO_SPLITS | {"train": [odd, *photos(3)]}), size_mismatch=setting)
    assert problems(dataset) == {kind: 1}
    assert all_boxes(dataset).get("odd.jpg") == (kept and [("cat", *kept)])


def test_a_class_that_a_split_lacks_is_reported(tmp_path):
    dataset = prepared(
        write_yolo(tmp_path / "source", {"train": photos(2), "val": [Photo("a.jpg", [("cat", 1, 1, 9, 9)])]})
    )
    assert problems(dataset) == {"class_missing_from_split": 1}
    assert files_with(dataset, "class_missing_from_split") == "dog in val"


def test_one_photo_cannot_be_trained_on(tmp_path):
    with pytest.raises(OxherdError, match="too few different images"):
        prepared(write_voc(tmp_path / "source", {"train": photos(1)})).require_trainable()


def test_a_validation_split_without_boxes_cannot_select_a_model(tmp_path):
    with pytest.raises(OxherdError, match="val split has no boxes"):
        prepared(write_coco(tmp_path / "source", {"train": photos(2), "val": [Photo("a.jpg")]})).require_trainable()


def overwrite(pattern, content):
    return lambda root: [put(file, content) for file in root.glob(pattern)]


def each_bbox(bbox):
    def change(document):
        for index, entry in enumerate(document["annotations"]):
            entry["bbox"] = [value * (1 + index / 100) for value in bbox]

    return lambda root: [edit_json(file, change) for file in root.glob("annotations/*")]


def in_train_json(change):
    return lambda root: edit_json(root / TRAIN_JSON, change)


REFUSALS = {
    "pixels": (write_yolo, overwrite("labels/train/img3.txt", "0 20 20 10 10"), r"img3\.txt, line 1, .* pixel coord"),
    "from-one": (write_yolo, overwrite("labels/*/*", "2 .5 .5 .2 .2"), r"never class 0, but .*data\.yaml"),
    "unknown-classes": (write_yolo, overwrite("labels/train/*", "7 .5 .5 .2 .2"), r"does not list.*img0\.txt"),
    "bad-yaml": (write_yolo, overwrite("data.yaml", "names: [cat"), r"data\.yaml, line \d+ is not valid YAML"),
    "bad-names": (write_yolo, overwrite("data.yaml", "names: cat"), "must be a list of class names"),
    "unreadable": (write_voc, overwrite("JPEGImages/img[012].jpg", "x"), r"3 of the 6 train images.*img\d\.jpg"),
    "missing": (write_coco, lambda root: [f.unlink() for f in root.glob("val2017/*")], r"3 of the 3 val.*held0\.jpg"),
    "cut-json": (write_coco, overwrite(TRAIN_JSON, '{"images": [{"id'), r"train2017\.json is not valid JSON"),
    "empty-json": (write_coco, overwrite(TRAIN_JSON, ""), r"train2017\.json is not valid JSON"),
    "shares": (write_coco, each_bbox([0.1, 0.1, 0.5, 0.5]), "look like shares of the image"),
    "corners": (write_coco, each_bbox([40, 30, 60, 45]), "Check the order of the numbers"),
    "same-id": (write_coco, in_train_json(lambda d: d["images"][1].update(id=0)), "id 0 to both img0.jpg and img1.jpg"),
    "no-name": (write_coco, in_train_json(lambda d: d["images"][1].pop("file_name")), "has no 'file_name'"),
    "null-class": (write_coco, in_train_json(lambda d: d["categories"][0].update(name=None)), "no name to the class"),
    "many-boxes": (write_yolo, overwrite("labels/train/img0.txt", "0 .5 .5 .1 .1\n" * 20_001), "limit is 20,000"),
    "huge-json": (write_coco, lambda root: os.truncate(root / TRAIN_JSON, 2**31 + 1), "larger than 2,048 MiB"),
    "no-labels": (write_coco, lambda root: [f.unlink() for f in root.glob("annotations/*")], "Found no COCO JSON"),
}


@pytest.mark.parametrize(("write", "damage", "message"), REFUSALS.values(), ids=REFUSALS)
def test_what_would_make_training_meaningless_is_refused_and_leaves_nothing(tmp_path, write, damage, message):
    damage(write(tmp_path / "source", TWO_SPLITS))
    with pytest.raises(OxherdError, match=message):
        prepared(tmp_path / "source")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_names_reach_the_terminal_as_text(tmp_path):
    name = "[red]x[/bold]:cat:\x1b[2J"
    photo = Photo("[link=a]b.jpg", [(name, 1, 1, 9, 9), (name, 1, 1, 9, 9)])
    dataset = prepared(write_coco(tmp_path / "source", {"val": [photo]}, (name,)))
    screen = io.StringIO()
    Console(file=screen, width=200).print(terminal_report(dataset))
    assert dataset.classes == (name,)
    assert r"[red]x[/bold]:cat:\x1b[2J" in screen.getvalue()
    assert "[link=a]b.jpg" in screen.getvalue()

"""Boxes, entries and files that are there more than once."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from oxherd.data.ingest.problems import Problems
from oxherd.data.ingest.repair import repair_boxes
from oxherd.errors import OxherdError
from tests.data.builders import (
    Photo,
    all_boxes,
    coco_document,
    noise,
    photos,
    prepared,
    problems,
    put,
    put_images,
    put_yolo,
    voc_xml,
    write_coco,
)

CAT, DOG = ("cat", 2, 2, 30, 30), ("dog", 34, 10, 60, 40)
SECOND_CAT, SECOND_DOG = ("cat", 4, 5, 31, 28), ("dog", 32, 12, 58, 42)


@pytest.mark.parametrize(
    ("entries", "kept", "kind"),
    [
        ([[CAT, DOG], [SECOND_CAT, SECOND_DOG]], [CAT, DOG], "image_labelled_twice"),
        ([[CAT], [SECOND_CAT, SECOND_DOG]], [SECOND_CAT, SECOND_DOG], "image_labelled_twice"),
        ([[CAT], [("dog", *SECOND_CAT[1:])]], [CAT], "image_labelled_twice"),
        ([[CAT], [DOG]], [CAT, DOG], "image_entries_joined"),
        ([[CAT, DOG], [CAT, DOG]], [CAT, DOG], "repeated_image"),
    ],
    ids=["two-annotators", "one-saw-more", "classes-differ", "entry-for-each-box", "same-entry"],
)
def test_an_image_with_several_entries_has_each_object_once(tmp_path, entries, kept, kind):
    dataset = prepared(write_coco(tmp_path / "source", {"val": [Photo("a.jpg", boxes) for boxes in entries]}))
    assert all_boxes(dataset) == {"a.jpg": kept}
    assert problems(dataset).keys() - {"class_missing_from_split"} == {kind}


def test_a_file_with_an_entry_for_each_box_keeps_objects_that_overlap(tmp_path):
    boxes = {"a.jpg": [CAT, DOG], "b.jpg": [CAT, DOG], "c.jpg": [CAT, SECOND_CAT]}
    entries = [Photo(name, [box]) for name in boxes for box in boxes[name]]
    assert all_boxes(prepared(write_coco(tmp_path / "source", {"val": entries}))) == boxes


@pytest.mark.parametrize(
    ("other", "found"),
    [
        (("dog", 2, 2, 30, 30), {"box_with_two_classes": 1}),
        (("dog", 2, 2, 30, 31), {"box_with_two_classes": 1}),
        (("cat", 2, 2, 30, 31), {"near_duplicate_box": 1}),
        (SECOND_CAT, {}),
    ],
)
def test_boxes_that_lie_on_one_another_are_kept_and_reported(tmp_path, other, found):
    items = [Photo("a.jpg", [CAT, DOG, other]), Photo("b.jpg", [CAT])]
    dataset = prepared(write_coco(tmp_path / "source", {"val": items}))
    assert (all_boxes(dataset)["a.jpg"], problems(dataset)) == ([CAT, DOG, other], found)


def test_the_most_boxes_that_an_image_may_have_are_compared_in_little_memory():
    rows, found = np.zeros((20_000, 8)), Problems()
    rows[:, :4] = np.array([10, 10, 500, 500]) + np.random.default_rng(0).random((20_000, 4))
    tracemalloc.start()
    repair_boxes(rows, np.zeros(20_000, int), np.array([[600, 600]]), ["a.jpg"], found)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.counts["near_duplicate_box"] > 15_000
    assert peak < 50 * 2**20


@pytest.mark.parametrize("labels", ["coco", "voc", "yolo"])
def test_identical_copies_of_an_image_are_one_image_and_different_namesakes_are_not(tmp_path, labels):
    root, items = tmp_path / "source", photos(4)
    put_images(root, items)
    put_images(root / "images", items)
    if labels == "coco":
        put(root / "annotations/default.json", json.dumps(coco_document(items)))
    elif labels == "voc":
        for photo in items:
            put(root / f"annotations/{photo.stem}.xml", voc_xml(photo))
    else:
        put_yolo(root / "images", put(root / "labels/classes.txt", "cat\ndog").parent, items)
    dataset = prepared(root)
    assert all_boxes(dataset) == {photo.name: photo.boxes for photo in items}
    assert sum(split["images"] for split in dataset.summary()["splits"].values()) == 4
    put_images(root, [replace(photo, content=noise("other")) for photo in items])
    with pytest.raises(OxherdError, match="several images have this name"):
        prepared(root)

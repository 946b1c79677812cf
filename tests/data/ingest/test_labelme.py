"""LabelMe's JSON, in the layouts and with the shapes that its versions and X-AnyLabeling write."""

import base64
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from oxherd.errors import OxherdError
from tests.data.builders import (
    TWO_SPLITS,
    Photo,
    all_boxes,
    boxes_of,
    encode,
    expected,
    labelme_document,
    labelme_shape,
    noise,
    photos,
    prepared,
    problems,
    put,
    put_images,
    read_labels,
    write_voc,
)


def write(root, labels="{}", images="{}", image_path="{1}", embed=False, splits=TWO_SPLITS):
    """The folders are formatted with the split, and `image_path` with the split and the image's name."""
    for split, items in splits.items():
        if images:
            put_images(root / images.format(split), items)
        for photo in items:
            document = labelme_document(photo) | {"imagePath": image_path.format(split, photo.name)}
            if embed:
                document["imageData"] = base64.b64encode(photo.encoded()).decode()
            put(root / labels.format(split) / f"{photo.stem}.json", json.dumps(document, sort_keys=embed))
    return root


def with_shapes(root, *shapes):
    put_images(root, [Photo("a.jpg")])
    put(root / "a.json", json.dumps(labelme_document(Photo("a.jpg")) | {"shapes": shapes}))
    return root


LAYOUTS = {
    "beside": {},
    "apart": {"labels": "annotations/{}", "images": "images/{}", "image_path": "..\\..\\images\\{}\\{}"},
    "moved": {"labels": "jsons", "images": "photos/{}", "image_path": "C:\\Users\\me\\Desktop\\{1}"},
    "renamed": {"image_path": "img1.jpg"},
    "embedded-too": {"embed": True},
    "embedded-only": {"images": None, "embed": True},
    "embedded-and-moved": {"labels": "jsons", "images": "photos/{}", "embed": True},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_boxes_written(tmp_path, layout):
    put(tmp_path / "source/train/img0.jpg.json", '{"title": "what a photo service knows of it"}')
    found, annotations = read_labels(write(tmp_path / "source", **layout))
    assert (found, annotations.problems.counts, annotations.lost) == (expected(TWO_SPLITS), {}, {})


@pytest.mark.parametrize("given", ["drawn", "drawn/img0.json"])
def test_a_folder_of_labels_alone_follows_its_paths_to_the_images(tmp_path, given):
    splits = {"train": photos(2)}
    root = write(tmp_path / "source", "drawn", "camera", "..\\camera\\{1}", splits=splits)
    assert read_labels(root / given)[0] == expected(splits)


def test_an_embedded_image_is_stored_as_its_own_file_would_be(tmp_path):
    embedded = prepared(write(tmp_path / "embedded", images=None, embed=True))
    assert boxes_of(embedded) == expected(TWO_SPLITS)
    assert bytes(embedded.split("val")[0].content) == noise("held0.jpg")
    assert "imageData in the label files: 9 images" in embedded.manifest.notes[0]


def test_an_embedded_image_outranks_a_namesake_in_another_folder(tmp_path):
    other = Photo("img0.jpg", [("dog", 1, 1, 9, 9)], content=noise("other"))
    write(tmp_path / "source", "monday", "monday", splits={"": photos(1)})
    _, annotations = read_labels(write(tmp_path / "source", "friday", None, embed=True, splits={"": [other]}))
    assert {image.name: (image.is_embedded, len(image.rows)) for image in annotations.images} == {
        "friday/img0.jpg": (True, 1),
        "monday/img0.jpg": (False, 2),
    }


CORNERS = [[5, 6], [20, 6], [20, 30], [5, 30]]
SHAPES = {
    "from-bottom-right": ("rectangle", [[20, 30], [5, 6]], (5, 6, 20, 30), None),
    "from-bottom-left": ("rectangle", [[5, 30], [20, 6]], (5, 6, 20, 30), None),
    "four-points": ("rectangle", CORNERS, (5, 6, 20, 30), None),
    "polygon": ("polygon", [[5, 6], [20, 9], [7, 30]], (5, 6, 20, 30), "shape_to_box"),
    "untyped": (None, CORNERS, (5, 6, 20, 30), "shape_to_box"),
    "circle": ("circle", [[20, 20], [23, 24]], (15, 15, 25, 25), "shape_to_box"),
    "mask": ("mask", [[5, 6], [19, 29]], (5, 6, 20, 30), "shape_to_box"),
    "turned": ("oriented_rectangle", [[10, 5], [15, 10], [10, 15], [5, 10]], (5, 5, 15, 15), "shape_to_box"),
    "line": ("line", [[5, 6], [20, 30]], None, "shape_without_box"),
    "linestrip": ("linestrip", CORNERS, None, "shape_without_box"),
    "point": ("point", [[5, 6]], None, "shape_without_box"),
    "one-corner": ("rectangle", [[5, 6]], None, "malformed_box"),
    "not-a-number": ("polygon", [*CORNERS, [float("nan"), 1]], None, "malformed_box"),
}


@pytest.mark.parametrize(("kind", "points", "box", "problem"), SHAPES.values(), ids=SHAPES)
def test_a_shape_gives_its_upright_box_or_is_counted(tmp_path, kind, points, box, problem):
    found, annotations = read_labels(with_shapes(tmp_path / "source", labelme_shape("cat", points, kind)))
    assert found["train"]["a.jpg"] == ([("cat", *box)] if box else [])
    assert annotations.problems.counts == ({problem: 1} if problem else {})


def test_a_group_joins_the_outlines_of_one_class_and_never_rectangles(tmp_path):
    left, right = [[1, 1], [9, 1], [9, 9]], [[30, 20], [40, 20], [40, 30]]
    root = with_shapes(
        tmp_path / "source",
        *(labelme_shape("cat", points, "polygon", group_id=0) for points in (left, right)),
        labelme_shape("hat", left, "polygon", group_id=0),
        *(labelme_shape("dog", points[::2], group_id=1) for points in (left, right)),
        labelme_shape("dog", right, "polygon", group_id=1),
        labelme_shape("__ignore__", left, "polygon"),
    )
    boxes = [("cat", 1, 1, 40, 30), ("hat", 1, 1, 9, 9), ("dog", 1, 1, 9, 9), ("dog", 30, 20, 40, 30)]
    assert read_labels(root)[0]["train"]["a.jpg"] == boxes


def test_crowd_and_difficult_flags_are_kept(tmp_path):
    extras = [{"flags": {"iscrowd": True}}, {"difficult": True}, {"flags": {"difficult": False}}]
    root = with_shapes(tmp_path / "source", *(labelme_shape("cat", CORNERS, **extra) for extra in extras))
    assert read_labels(root)[1].images[0].rows[:, 5:7].tolist() == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(("size", "noted"), [((48, 64), {}), ((64, 48), {"exif_ignored": 1})])
def test_the_recorded_size_shows_whether_the_tool_turned_the_photo(tmp_path, size, noted):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = Photo("a.jpg", [("cat", 1, 1, 9, 9)], size, encode(np.zeros((48, 64, 3), np.uint8), exif=exif))
    dataset = prepared(write(tmp_path / "source", splits={"val": [photo]}))
    record = dataset.split("val")[0]
    assert ((record.width, record.height), problems(dataset)) == (size, noted)


def test_an_image_with_damaged_labels_or_data_is_skipped_and_one_with_none_is_background(tmp_path):
    root = write(tmp_path / "source", splits={"val": photos(9)})
    put(root / "val/img0.json", "")
    put(root / "val/img1.json", '{"imagePath": "img1.jpg", "shapes": null}')
    put(root / "val/lost.json", json.dumps(labelme_document(photos(1, "lost")[0]) | {"imageData": "broken"}))
    (root / "val/img2.json").unlink()
    dataset = prepared(root)
    assert all_boxes(dataset) == expected({"": [replace(photos(3)[2], boxes=[]), *photos(9)[3:]]})[""]
    assert problems(dataset) == {"unreadable_labels": 2, "unreadable_image": 1, "image_without_labels": 1}


def test_labelme_files_give_way_to_an_export_made_from_them(tmp_path):
    root = write_voc(tmp_path / "source", TWO_SPLITS)
    alone = prepared(root).fingerprint
    dataset = prepared(write(root, "JPEGImages", None))
    assert dataset.fingerprint == alone
    assert "labelme (JPEGImages/held0.json)" in dataset.manifest.notes[0]
    assert read_labels(root, format="labelme")[1].images[0].label_file.endswith(".json")


def test_labelme_files_beside_a_table_are_refused_with_both_named(tmp_path):
    put(write(tmp_path / "source") / "boxes.csv", "img0.jpg,1,2,30,20,cat\n")
    with pytest.raises(OxherdError, match=r"labelme \(train/img0.json\), csv \(boxes.csv\).*--format"):
        read_labels(tmp_path / "source")

"""Each reader gives back the labels that were written, however the files were saved."""

import codecs
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oxherd.errors import OxherdError
from tests.data.builders import (
    TWO_SPLITS,
    WRITERS,
    Photo,
    all_boxes,
    boxes_of,
    edit_json,
    expected,
    photos,
    prepared,
    problems,
    put,
    write_coco,
    write_cvat,
    write_voc,
    write_yolo,
)

each_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
NAMES = ("Yak", "no", "007", "a&b <c>", "traffic light", "猫", "[bold]x")


@st.composite
def datasets(draw):
    def photo(name):
        width, height = draw(st.integers(8, 60)), draw(st.integers(8, 60))
        xs, ys = (st.lists(st.integers(0, 4 * side), min_size=2, max_size=2, unique=True) for side in (width, height))
        drawn = draw(st.lists(st.tuples(st.sampled_from(NAMES), xs, ys), max_size=5))
        boxes = [(name, min(x) / 4, min(y) / 4, max(x) / 4, max(y) / 4) for name, x, y in drawn]
        return Photo(name, list(dict.fromkeys(boxes)), (width, height))

    stems = draw(st.lists(st.text("ab .é犬[1%", max_size=5), min_size=1, max_size=4))
    items = [photo(f"x{stem}_{i}{draw(st.sampled_from(['.jpg', '.JPG', '.jpeg']))}") for i, stem in enumerate(stems)]
    return {"train": [*photos(1), *items[1:]], "val": items[:1]}


@each_format
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(splits=datasets())
def test_any_dataset_prepares_to_the_boxes_written_in_every_format(write, splits):
    with tempfile.TemporaryDirectory() as folder:
        dataset = prepared(write(Path(folder) / "source", splits, ("cat", "dog", *NAMES)))
        assert boxes_of(dataset) == expected(splits)


@each_format
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_damaged_label_files_give_valid_boxes_or_a_message_and_never_a_crash(write, data):
    with tempfile.TemporaryDirectory() as folder:
        root = write(Path(folder) / "source", {"train": photos(2), "val": photos(1, "held")})
        file = data.draw(st.sampled_from(sorted(p for p in root.rglob("*.*") if p.suffix != ".jpg")))
        content = file.read_bytes()
        start, length = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 6))
        insert = data.draw(st.sampled_from([b"", b"-", b"1e999", b"NaN", b"null", b"[]", b"\xff", b"\0", b"\n", b"99"]))
        file.write_bytes(content[:start] + insert + content[start + length :])
        try:
            dataset = prepared(root)
        except OxherdError:
            return
        for record in (record for split in dataset.summary()["splits"] for record in dataset.split(split)):
            assert (record.boxes[:, 2:] > record.boxes[:, :2]).all()
            assert ((record.boxes >= 0) & (record.boxes <= [record.width, record.height] * 2)).all()
            assert set(record.labels) <= set(range(len(dataset.classes)))


@each_format
@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
        lambda text: text.rstrip().encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
    ],
    ids=["bom-crlf", "blank-lines", "no-final-newline", "utf-16", "cr"],
)
def test_text_as_people_save_it_gives_the_same_dataset(tmp_path, write, save):
    clean = prepared(write(tmp_path / "clean", TWO_SPLITS))
    for file in write(tmp_path / "saved", TWO_SPLITS).rglob("*.*"):
        if file.suffix != ".jpg":
            file.write_bytes(save(file.read_text()))
    assert prepared(tmp_path / "saved").fingerprint == clean.fingerprint


@each_format
def test_no_box_is_dropped_from_a_crowded_image(tmp_path, write):
    crowd = Photo("crowd.jpg", [("cat", x, y, x + 2, y + 2) for x in range(50) for y in range(40)])
    dataset = prepared(write(tmp_path / "source", {"train": [crowd], "val": photos(1)}))
    assert boxes_of(dataset)["train"]["crowd.jpg"] == crowd.boxes
    assert dataset.manifest.splits["train"].max_boxes == 2000


@each_format
def test_a_train_split_without_boxes_is_refused(tmp_path, write):
    with pytest.raises(OxherdError, match=r"train split .* has no boxes"):
        prepared(write(tmp_path / "source", {"train": [Photo("a.jpg")], "val": photos(2)}))


def test_spellings_that_look_the_same_are_one_class(tmp_path):
    boxes = [("café table", 1, 1, 9, 9), ("cafe\u0301\xa0table ", 2, 2, 9, 9)]
    assert prepared(write_voc(tmp_path / "source", {"val": [Photo("a.jpg", boxes)]})).classes == ("café table",)


def test_splits_that_number_their_classes_differently_are_matched_by_name(tmp_path):
    write_coco(tmp_path / "source", {"train": TWO_SPLITS["train"]}, ("cat", "dog"))
    dataset = prepared(write_coco(tmp_path / "source", {"val": TWO_SPLITS["val"]}, ("bird", "dog", "cat")))
    assert boxes_of(dataset) == expected(TWO_SPLITS)
    assert (dataset.classes, dataset.category_ids) == (("cat", "dog", "bird"), (1, 2, 3))


def test_coco_keeps_ids_crowds_and_areas_and_takes_boxes_from_polygons(tmp_path):
    root = write_coco(tmp_path / "source", {"val": photos(1)})
    document = {
        "images": [{"id": "802", "file_name": "img0.jpg"}],
        "categories": [{"id": 90, "name": "brush"}, {"id": 3, "name": "car"}],
        "annotations": [
            {"image_id": 802, "category_id": 90, "bbox": [1, 1, 10, 10], "area": 42.5, "iscrowd": 1},
            {"image_id": 802.0, "category_id": "3", "bbox": ["2", 2, 5, 4], "iscrowd": "0"},
            {"image_id": 802, "category_id": 3, "bbox": [], "segmentation": [[5, 6, 20, 9, 7, 30]]},
        ],
    }
    put(root / "annotations/instances_val2017.json", json.dumps(document))
    dataset = prepared(root)
    record = dataset.split("val")[0]
    assert (dataset.classes, dataset.category_ids, record.image_id) == (("car", "brush"), (3, 90), 802)
    assert record.boxes.tolist() == [[1, 1, 11, 11], [2, 2, 7, 6], [5, 6, 20, 30]]
    assert (record.areas.tolist(), record.crowd.tolist()) == ([42.5, 20, 360], [True, False, False])


def test_a_mask_drawn_in_cvat_is_no_crowd_unless_it_is_marked_as_one(tmp_path):
    root = write_coco(tmp_path / "source", {"val": [Photo("a.jpg", [("cat", x, 1, x + 5, 9) for x in (1, 20, 40)])]})
    extras = [{"attributes": {"occluded": False}}, {"attributes": {"occluded": False, "is_crowd": True}}, {}]

    def as_masks(document):
        for entry, extra in zip(document["annotations"], extras, strict=True):
            entry.update(extra, iscrowd=1, segmentation={"counts": [5, 3067], "size": [48, 64]})

    edit_json(root / "annotations/instances_val2017.json", as_masks)
    assert prepared(root).split("val")[0].crowd.tolist() == [False, True, True]


def test_roboflows_parent_category_is_no_class_even_under_its_childs_name(tmp_path):
    root = write_coco(tmp_path / "source", {"val": photos(1)})

    def add_parent(document):
        children = [category | {"supercategory": "cat"} for category in document["categories"]]
        document["categories"] = [{"id": 0, "name": "cat", "supercategory": "none"}, *children]

    edit_json(root / "annotations/instances_val2017.json", add_parent)
    dataset = prepared(root)
    assert (dataset.classes, dataset.category_ids, problems(dataset)) == (("cat", "dog"), (1, 2), {})


def test_voc_keeps_difficult_flags_and_reads_tags_in_any_case(tmp_path):
    root = write_voc(tmp_path / "source", {"val": photos(1)})
    file = root / "Annotations/img0.xml"
    file.write_text(file.read_text().replace("<difficult>0", "<difficult>1", 1).replace("bndbox", "BndBox"))
    assert prepared(root).split("val")[0].difficult.tolist() == [True, False]


@pytest.mark.parametrize(
    ("row", "extra"),
    [
        ("1 0.25 0.25 0.75 0.25 0.5 0.75", ""),
        ("1.0\t5e-1\t0.5\t0.5\t0.5  # checked", ""),
        ("1 0,5 0,5 0,5 0,5", ""),
        ("1,0.5,0.5,0.5,0.5", ""),
        ("1 0.5 0.5 0.5 0.5 17", ""),
        ("1 0.5 0.5 0.5 0.5 0.1 0.1 2 0.9 0.9 2", "kpt_shape: [2, 3]\n"),
        ("1 0.5 0.5 0.5 0.5 0.1 0.1 2 0.9 0.9 2", ""),
        ("1 0.5 0.5 0.5 0.5 0.1 0.1 1", ""),
        ("1 0.5 0.5 0.5 0.5 0 0 0 0 0 0", ""),
    ],
    ids=["polygon", "tabs", "decimal-commas", "commas", "track-id", "keypoints", "pose", "one-point", "unseen"],
)
def test_each_kind_of_yolo_row_becomes_its_box(tmp_path, row, extra):
    root = write_yolo(tmp_path / "source", {"val": photos(1)})
    put(root / "labels/val/img0.txt", row)
    put(root / "data.yaml", (root / "data.yaml").read_text() + extra)
    assert boxes_of(prepared(root)) == {"val": {"img0.jpg": [("dog", 16, 12, 48, 36)]}}


def test_a_polygon_that_touches_the_edges_is_not_taken_for_keypoints(tmp_path):
    root = write_yolo(tmp_path / "source", {"val": photos(1)})
    put(root / "labels/val/img0.txt", "1 0.5 0.5 0.75 0.25 0.75 0.5 1 0.75 0.5 1\n0 0.25 0.25 0.75 0.25 0.5 0.75")
    assert all_boxes(prepared(root)) == {"img0.jpg": [("dog", 32, 12, 64, 48), ("cat", 16, 12, 48, 36)]}


@pytest.mark.parametrize(
    ("names", "numbers", "meant"),
    [
        ("cat\n\ndog\n\nbird\n\n", [0, 2], ["cat", "bird"]),
        ("cat\n\ndog\nbird", [1, 2], ["dog", "bird"]),
        ("cat\ndog\n\nbird", [0, 1], ["cat", "dog"]),
        ("cat\n\ndog\nbird", [0, 2], None),
        ("cat\n\ndog", [0, 2], None),
    ],
)
def test_a_blank_line_among_class_names_is_refused_only_if_it_may_be_a_class(tmp_path, names, numbers, meant):
    root = write_yolo(tmp_path / "source", {"val": photos(1)})
    (root / "data.yaml").unlink()
    put(root / "classes.txt", names)
    put(root / "labels/val/img0.txt", "".join(f"{number} 0.5 0.5 0.5 0.5\n" for number in numbers))
    if meant:
        assert [box[0] for box in all_boxes(prepared(root))["img0.jpg"]] == meant
    else:
        with pytest.raises(OxherdError, match=r"classes\.txt has a blank line above dog"):
            prepared(root)


def test_a_box_rotated_in_cvat_is_turned_in_its_coco_and_voc_exports_too(tmp_path):
    splits = {"val": [Photo("a.jpg", [("cat", 10, 15, 30, 25)])]}
    coco, voc = write_coco(tmp_path / "coco", splits), write_voc(tmp_path / "voc", splits)
    edit_json(next(coco.rglob("*.json")), lambda file: file["annotations"][0].update(attributes={"rotation": 90.0}))
    turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object>"
    put(voc / "Annotations/a.xml", (voc / "Annotations/a.xml").read_text().replace("</object>", turn))
    for dataset in (prepared(coco), prepared(voc)):
        assert all_boxes(dataset) == {"a.jpg": [("cat", 15, 10, 25, 30)]}
        assert problems(dataset)["shape_to_box"] == 1


def test_an_lvis_image_is_found_by_the_end_of_its_url(tmp_path):
    def with_urls(document):
        for image in document["images"]:
            image["coco_url"] = f"http://images.example.org/val2017/{image.pop('file_name')}"

    root = write_coco(tmp_path / "source", TWO_SPLITS)
    edit_json(root / "annotations/instances_val2017.json", with_urls)
    assert boxes_of(prepared(root)) == expected(TWO_SPLITS)


@pytest.mark.parametrize(
    "points",
    [
        "<x1>1</x1><y1>2</y1><x2>9</x2><y2>4</y2><x3>6</x3><y3>8</y3>",
        "<username>a</username><pt><x>1</x><y>2</y></pt><pt><x>9</x><y>4</y></pt><pt><x>6</x><y>8</y></pt>",
    ],
    ids=["roboflow", "labelme"],
)
def test_a_voc_polygon_becomes_its_box(tmp_path, points):
    file = write_voc(tmp_path / "source", {"val": [Photo("a.jpg")]}) / "Annotations/a.xml"
    shape = f"<object><name>dog</name><polygon>{points}</polygon></object></annotation>"
    put(file, file.read_text().replace("</annotation>", shape))
    dataset = prepared(tmp_path / "source")
    assert all_boxes(dataset) == {"a.jpg": [("dog", 1, 2, 9, 8)]}
    assert problems(dataset) == {"shape_to_box": 1}


def test_cvat_video_tracks_are_refused_with_the_export_to_use(tmp_path):
    file = write_cvat(tmp_path / "source", {"val": [Photo("a.jpg")]}) / "annotations.xml"
    put(file, file.read_text().replace("</annotations>", '<track id="0" label="cat"/></annotations>'))
    with pytest.raises(OxherdError, match=r"video tracks.*CVAT for images"):
        prepared(tmp_path / "source")


def test_a_class_count_that_disagrees_with_the_names_loses_to_them(tmp_path):
    root = write_yolo(tmp_path / "source", TWO_SPLITS)
    put(root / "data.yaml", "nc: 80\nnames:\n  1: dog\n  0: cat\n")
    dataset = prepared(root)
    assert boxes_of(dataset) == expected(TWO_SPLITS)
    assert "nc: 80" in dataset.manifest.notes[0]


def test_cvat_shapes_with_an_area_become_boxes_and_the_rest_are_counted(tmp_path):
    root = write_cvat(tmp_path / "source", {"val": [Photo("a.jpg")]})
    shapes = """
        <box label="cat" xtl="10" ytl="15" xbr="30" ybr="25" rotation="90">
            <attribute name="difficult">true</attribute></box>
        <polygon label="dog" points="1,2;9,4;6,8"/><ellipse label="dog" cx="20" cy="20" rx="5" ry="3"/>
        <mask label="cat" rle="1, 2" left="3" top="4" width="5" height="6"/><points label="cat" points="1,1"/>"""
    put(root / "annotations.xml", (root / "annotations.xml").read_text().replace("</image>", shapes + "</image>"))
    dataset = prepared(root)
    boxes = [("cat", 15, 10, 25, 30), ("dog", 1, 2, 9, 8), ("dog", 15, 17, 25, 23), ("cat", 3, 4, 8, 10)]
    assert boxes_of(dataset) == {"val": {"a.jpg": boxes}}
    assert dataset.split("val")[0].difficult.tolist() == [True, False, False, False]
    assert problems(dataset) == {"shape_to_box": 4, "shape_without_box": 1}


@pytest.mark.parametrize(("write", "file"), [(write_voc, "Annotations/img0.xml"), (write_cvat, "annotations.xml")])
def test_xml_entities_are_refused(tmp_path, write, file):
    path = write(tmp_path / "source", TWO_SPLITS) / file
    root_tag = path.read_text()[1:].partition(">")[0]
    put(path, f'<!DOCTYPE {root_tag} [<!ENTITY a "cat">]>' + path.read_text().replace(">cat<", ">&a;<"))
    with pytest.raises(OxherdError, match=f"{path.name} declares XML entities"):
        prepared(tmp_path / "source")


def test_yaml_tags_are_not_run(tmp_path):
    root, marker = write_yolo(tmp_path / "source", TWO_SPLITS), tmp_path / "made"
    put(root / "data.yaml", f"names: [cat, dog]\ndownload: !!python/object/apply:os.mkdir ['{marker}']\n")
    assert prepared(root).classes == ("cat", "dog")
    assert not marker.exists()

"""Labels find their images wherever those lie, and no photo is left out without a word."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from oxherd.errors import OxherdError
from tests.data.builders import (
    TWO_SPLITS,
    WRITERS,
    Photo,
    all_boxes,
    boxes_of,
    edit_json,
    encode,
    expected,
    noise,
    photos,
    prepared,
    problems,
    put,
    put_images,
    voc_xml,
    write_coco,
    write_voc,
    write_yolo,
)

each_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
LABEL_FILES = {"coco": "annotations/instances_val2017.json", "voc": "Annotations/img0.xml", "yolo": "data.yaml"}


def files_with(dataset, kind):
    return json.loads(dataset.report_files()["report.json"])["problems"][kind]["files"]


def apart(tmp_path, name, folders=("train", "val")):
    """A dataset whose images were moved to another disk."""
    root, store = WRITERS[name](tmp_path / "work/source", TWO_SPLITS), tmp_path / "disk/store"
    for file in list(root.rglob("*.jpg")):
        file.unlink()
    for folder, items in zip(folders, TWO_SPLITS.values(), strict=True):
        put_images(store / folder, items)
    return root, store


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("folders", [("train", "val"), ("", "")], ids=["by-split", "flat"])
@pytest.mark.parametrize("given", ["folder", "file"])
def test_images_may_lie_apart_from_their_labels(tmp_path, name, folders, given):
    root, store = apart(tmp_path, name, folders)
    source = root / LABEL_FILES.get(name, "annotations.xml") if given == "file" else root
    dataset = prepared(source, images=str(store))
    only_val = (name, given) == ("coco", "file")
    assert boxes_of(dataset) == expected({"val": TWO_SPLITS["val"]} if only_val else TWO_SPLITS)
    assert dataset.split("val")[0].file_name == f"{folders[1]}/held0.jpg".lstrip("/")


@pytest.mark.parametrize("name", WRITERS)
def test_images_that_are_not_found_lead_to_the_setting(tmp_path, name):
    root, store = apart(tmp_path, name)
    with pytest.raises(OxherdError, match="--images"):
        prepared(root)
    with pytest.raises(OxherdError, match=r"no folder .*typo.*--images"):
        prepared(root, images=str(store / "typo"))
    with pytest.raises(OxherdError, match=r"looked for in .*others.*--images"):
        prepared(root, images=str(put(store / "others/x.jpg", noise("x")).parent))


def test_the_given_image_folder_outranks_namesakes_beside_the_labels(tmp_path):
    root = write_voc(tmp_path / "source", TWO_SPLITS)
    shutil.copytree(root / "JPEGImages", tmp_path / "store")
    for file in root.rglob("*.jpg"):
        file.write_bytes(b"")
    dataset = prepared(root, images=str(tmp_path / "store"))
    assert (boxes_of(dataset), problems(dataset)) == (expected(TWO_SPLITS), {})
    assert "9 images such as JPEGImages/held0.jpg" in dataset.manifest.notes[0]


@pytest.mark.parametrize(
    ("name", "labels", "images"),
    [
        ("coco", "annotations", None),
        ("voc", "Annotations", None),
        ("voc", "Annotations", "JPEGImages"),
        ("yolo", "labels", None),
        ("yolo", "labels", "images"),
    ],
)
def test_a_folder_of_labels_finds_the_images_names_and_splits_beside_it(tmp_path, name, labels, images):
    root = WRITERS[name](tmp_path / "source", TWO_SPLITS)
    assert prepared(root / labels, images=images and str(root / images)).fingerprint == prepared(root).fingerprint


@pytest.mark.parametrize("versions", [("labels_old", "labels_new"), ("truth/old", "truth/new")])
@pytest.mark.parametrize("file", ["", "img0.xml"])
def test_one_of_two_versions_of_the_labels_can_be_chosen(tmp_path, versions, file):
    root, items = tmp_path / "source", photos(4)
    put_images(root / "images", items)
    for photo in items:
        put(root / versions[0] / f"{photo.stem}.xml", voc_xml(replace(photo, boxes=[("bird", 1, 1, 9, 9)])))
        put(root / versions[1] / f"{photo.stem}.xml", voc_xml(photo))
    dataset = prepared(root / versions[1] / file)
    assert (all_boxes(dataset), dataset.classes) == ({photo.name: photo.boxes for photo in items}, ("cat", "dog"))


def test_an_image_whose_labels_are_in_the_folder_not_chosen_is_no_background(tmp_path):
    root = write_voc(tmp_path / "source", {"val": photos(5)})
    (root / "Annotations/img4.xml").rename(put(root / "Annotations_extra/img4.xml", ""))
    dataset = prepared(root / "Annotations")
    assert boxes_of(dataset) == expected({"val": photos(4)})
    assert files_with(dataset, "unlisted_image") == ["JPEGImages/img4.jpg"]


@pytest.mark.parametrize("given", ["lists/data.yaml", "lists"])
def test_a_yaml_file_in_a_subfolder_finds_the_dataset_around_it(tmp_path, given):
    root = write_yolo(tmp_path / "source", TWO_SPLITS)
    (root / "data.yaml").unlink()
    for split, items in TWO_SPLITS.items():
        put(root / f"lists/{split}.txt", "".join(f"D:\\pets\\images\\{split}\\{photo.name}\n" for photo in items))
    put(root / "lists/data.yaml", "train: D:\\pets\\lists\\train.txt\nval: val.txt\nnames: [cat, dog]")
    put(root / "lists/plot.png", noise("plot"))
    assert boxes_of(prepared(root / given)) == boxes_of(prepared(root / given)) == expected(TWO_SPLITS)


@each_format
def test_photos_of_unread_kinds_and_videos_are_counted_and_named(tmp_path, write):
    avif = replace(photos(1)[0], name="b.avif", content=encode(np.full((48, 64, 3), 90, np.uint8), "AVIF"))
    read = [*photos(4), avif, replace(photos(1)[0], name="c.heic.jpg")]
    root = write(tmp_path / "source", {"val": [*read, replace(photos(1)[0], name="a.HEIC")]})
    put(next(root.rglob("img0.jpg")).with_suffix(".dng"), "raw")
    put(root / "clip.mp4", "video")
    put(root / "stream.ts", (b"G" + bytes(187)) * 5)
    put(root / "viewer.ts", "Global.draw();\n" * 100)
    dataset = prepared(root)
    assert boxes_of(dataset) == expected({"val": read})
    assert problems(dataset) == {"unread_image": 2, "video": 2}
    assert [name.rpartition("/")[2] for name in files_with(dataset, "unread_image")] == ["a.HEIC", "img0.dng"]
    assert files_with(dataset, "video") == ["clip.mp4", "stream.ts"]


@each_format
def test_a_dataset_of_unread_photos_is_refused_for_that_reason(tmp_path, write):
    items = [replace(photo, name=f"{photo.stem}.heic") for photo in photos(3)]
    with pytest.raises(OxherdError, match=r"3 of the 3 .* kind that is not read.*img0\.heic"):
        prepared(write(tmp_path / "source", {"train": items}))


def test_images_that_a_chosen_file_does_not_list_are_told_of(tmp_path):
    root = write_coco(tmp_path / "source", TWO_SPLITS)
    put(root / "val2017/extra.jpg", noise("extra"))
    dataset = prepared(root / LABEL_FILES["coco"])
    assert files_with(dataset, "unlisted_image") == ["val2017/extra.jpg"]
    assert "6 images such as train2017/img0.jpg" in dataset.manifest.notes[0]


def test_images_outside_a_chosen_yaml_files_dataset_are_told_of(tmp_path):
    write_yolo(tmp_path / "source/pets", TWO_SPLITS)
    put(tmp_path / "source/new/extra.jpg", noise("extra"))
    file = put(tmp_path / "source/pets.yaml", "path: pets\ntrain: images/train\nval: images/val\nnames: [cat, dog]")
    assert "1 image such as new/extra.jpg" in prepared(file).manifest.notes[0]


def portrait(name, box):
    """48 x 64 as displayed, with a white object, and stored on its side."""
    upright, exif = Image.new("RGB", (48, 64)), Image.Exif()
    upright.paste("white", box)
    exif[0x112] = 6
    content = encode(upright.transpose(Image.Transpose.ROTATE_90), exif=exif)
    return Photo(name, [("cat", *box)], (64, 48), content)


@pytest.mark.parametrize("evidence", ["label-studio", "a-box-fits-only-upright"])
def test_boxes_drawn_on_upright_photos_lie_on_their_objects_whatever_size_is_recorded(tmp_path, evidence):
    items = [portrait("a.jpg", (4, 20, 20, 44))]
    if evidence != "label-studio":
        items.append(portrait("b.jpg", (4, 30, 20, 60)))
    root = write_coco(tmp_path / "source", {"val": items}, ("cat",))
    if evidence == "label-studio":
        edit_json(root / LABEL_FILES["coco"], lambda document: document.update(info={"contributor": "Label Studio"}))
    dataset = prepared(root)
    assert (boxes_of(dataset), problems(dataset)) == (expected({"val": items}), {})
    for record in dataset.split("val"):
        x1, y1, x2, y2 = record.boxes[0].astype(int)
        assert record.decode()[y1:y2, x1:x2].mean() > 240


def test_a_box_over_the_edge_of_an_unturned_photo_does_not_turn_the_others(tmp_path):
    items = [portrait("a.jpg", (4, 20, 20, 44)), Photo("b.jpg", [("cat", 4, 30, 20, 60)])]
    assert problems(prepared(write_coco(tmp_path / "source", {"val": items})))["exif_ignored"] == 1

"""Folders as tools export them. Each case writes the same two splits, and returns the path that a user would give."""

import json
import shutil
import unicodedata
from dataclasses import replace

import pytest

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.ingest.formats import read_source
from oxherd.data.ingest.source import Source
from oxherd.data.ingest.split_names import split_in
from oxherd.errors import OxherdError
from tests.data.builders import (
    TWO_SPLITS,
    Photo,
    all_boxes,
    boxes_of,
    coco_document,
    expected,
    noise,
    photos,
    prepared,
    problems,
    put,
    put_images,
    put_yolo,
    voc_xml,
    write_coco,
    write_cvat,
    write_voc,
    write_yolo,
)

# Both splits have an img0.jpg, with different boxes.
SAME_NAMES = {"train": photos(4), "val": [Photo("img0.jpg", [("dog", 5, 5, 9, 9), ("cat", 1, 1, 4, 4)], (32, 32))]}
FOLDERS = {"train": "train", "val": "valid"}
NAMES = "names: [cat, dog]\n"


def coco_with_paths(root, file, images, written):
    for split, items in SAME_NAMES.items():
        put_images(root / images.format(FOLDERS[split]), items)
        renamed = [replace(photo, name=written.format(FOLDERS[split], photo.name)) for photo in items]
        put(root / file.format(FOLDERS[split]), json.dumps(coco_document(renamed)))
    return root


def yolo_with(root, images, labels, files):
    for split, items in SAME_NAMES.items():
        put_yolo(root / images.format(FOLDERS[split]), root / labels.format(FOLDERS[split]), items)
    for name, text in files.items():
        put(root / name, text)
    return root


def lists(line, train="train.txt", val="valid.txt"):
    names = {"train": train, "val": val}
    return {
        names[split]: "".join(line.format(FOLDERS[split], photo.name) + "\n" for photo in items)
        for split, items in SAME_NAMES.items()
    }


def ultralytics(root, files):
    return yolo_with(root, "images/{}", "labels/{}", files)


def voc_in_folders(root, images, labels, suffix=".xml"):
    for split, items in SAME_NAMES.items():
        put_images(root / images.format(FOLDERS[split]), items)
        for photo in items:
            put(root / labels.format(FOLDERS[split]) / (photo.stem + suffix), voc_xml(replace(photo, name="stale.jpg")))
    return root


def coco_among_other_tasks(root):
    put(root / "annotations/captions_train2017.json", '{"images": [], "annotations": [{"caption": "a"}]}')
    put(root / "annotations/person_keypoints_val2017.json", json.dumps(coco_document(photos(1))))
    return write_coco(root, SAME_NAMES)


def unzipped_on_a_mac(root):
    write_yolo(root / "my_test_project", SAME_NAMES)
    put(root / "__MACOSX/my_test_project/data.yaml", NAMES)
    put(root / "my_test_project/images/train/._img0.jpg", b"\0\5\x16\7")
    return root


def linked(root):
    write_coco(root.parent / "store", SAME_NAMES)
    root.mkdir()
    for entry in (root.parent / "store").iterdir():
        (root / entry.name).symlink_to(entry)
    (root / "loop").symlink_to(root)
    return root


def yaml_apart_from_its_data(root):
    ultralytics(root.parent / "elsewhere", {})
    return put(root / "pets.yml", f"path: {root.parent}/elsewhere\ntrain: images/train\nval: images/valid\n{NAMES}")


def yaml_among_other_datasets(root):
    write_yolo(root / "birds", {"test": photos(9, "bird")})
    ultralytics(root / "pets", {})
    put(root / "birds.yaml", "path: birds\nnames: [bird]\n")
    return put(root / "pets.yaml", f"path: ../datasets/pets\ntrain: images/train\nval: images/valid\n{NAMES}")


def lists_apart_from_their_images(root):
    ultralytics(root.parent / "elsewhere", {})
    for name, text in lists(f"{root.parent}/elsewhere/images/{{}}/{{}}").items():
        put(root / name, text)
    return put(root / "data.yaml", f"train: train.txt\nval: valid.txt\n{NAMES}")


def labelimg_with_a_class_list_in_each_folder(root):
    for split, classes in (("train", ("cat", "dog")), ("val", ("dog", "cat"))):
        put_yolo(root / split, root / split, SAME_NAMES[split], classes)
        put(root / split / "classes.txt", "\n".join(classes))
    return root


LAYOUTS = {
    "coco-roboflow": lambda root: coco_with_paths(root, "{}/_annotations.coco.json", "{}", "{1}"),
    "coco-cvat": lambda root: coco_with_paths(root, "annotations/instances_{}.json", "images/{}", "{1}"),
    "coco-windows": lambda root: coco_with_paths(root, "{}.json", "images/{}", "C:\\Users\\me\\{}\\{}"),
    "coco-absolute": lambda root: coco_with_paths(root, "{}.json", "pictures/{}", "/home/me/set/{}/{}"),
    "coco-other-tasks": coco_among_other_tasks,
    "coco-linked": linked,
    "cvat-file": lambda root: write_cvat(root, SAME_NAMES) / "annotations.xml",
    "voc-beside": lambda root: voc_in_folders(root, "{}", "{}", ".XML"),
    "voc-own-folder": lambda root: voc_in_folders(root, "{}/Images", "{}/ANNOTATIONS"),
    "voc-odd-folders": lambda root: voc_in_folders(root, "{}_photos", "{}_boxes"),
    "yolo-roboflow": lambda root: yolo_with(
        root, "{}/images", "{}/labels", {"data.yaml": f"train: ../train/images\nval: ../valid/images\n{NAMES}"}
    ),
    "yolo-other-machine": lambda root: ultralytics(
        root,
        {"my set.YML": f"path: D:\\sets\\pets\ntrain: images\\train\nval: [/content/images/valid]\ntest:\n{NAMES}"},
    ),
    "yolo-lists": lambda root: ultralytics(
        root, {"d.yaml": f"train: a.txt\nval: b.txt\n{NAMES}"} | lists("./images/{}/{}", "a.txt", "b.txt")
    ),
    "yolo-darknet": lambda root: yolo_with(
        root,
        "obj_{}_data",
        "obj_{}_data",
        {"obj.names": "cat\ndog\n", "obj.data": "train = data/train.txt\nvalid = data/test.txt\n"}
        | lists("data/obj_{}_data/{}", val="test.txt"),
    ),
    "yolo-label-studio": lambda root: ultralytics(
        root, {"classes.txt": "cat\ndog\n", "notes.json": '{"categories": [{"id": 0, "name": "cat"}], "info": {}}'}
    ),
    "yolo-no-names-key": lambda root: yolo_with(
        root, "{}-x/images", "{}-x/labels", {"d.yaml": "train: train-x\nval: valid-x\nnc: 2", "classes.txt": "cat\ndog"}
    ),
    "coco-beside-a-yaml": lambda root: put(write_coco(root, SAME_NAMES) / "data.yaml", NAMES).parent,
    "yolo-labelimg": labelimg_with_a_class_list_in_each_folder,
    "yolo-mac": unzipped_on_a_mac,
    "yolo-apart": yaml_apart_from_its_data,
    "yolo-lists-apart": lists_apart_from_their_images,
    "yolo-among-others": yaml_among_other_datasets,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_gives_each_image_its_own_labels_and_split(tmp_path, layout):
    dataset = prepared(layout(tmp_path / "source"))
    assert boxes_of(dataset) == expected(SAME_NAMES)
    assert problems(dataset) == {}


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("instances_val2017.json", "val"),
        ("obj_Validation_data", "val"),
        ("trainImages", "train"),
        ("train_val", "train"),
        ("TEST", "test"),
        ("interval", None),
        ("contest", None),
    ],
)
def test_split_names_are_whole_words(name, split):
    assert split_in(name) == split


def test_vocdevkit_reads_the_main_lists_and_passes_over_masks(tmp_path):
    root = write_voc(tmp_path / "source/VOCdevkit/VOC2007", TWO_SPLITS)
    put(root / "ImageSets/Main/trainval.txt", "\n".join(p.stem for items in TWO_SPLITS.values() for p in items))
    put(root / "ImageSets/Main/cat_val.txt", "img0 -1\n")
    put(root / "ImageSets/Segmentation/val.txt", "img1\n")
    put(root / "SegmentationClass/img5.png", noise("mask"))
    (root / "JPEGImages/img5.jpg").unlink()
    dataset = prepared(tmp_path / "source")
    assert boxes_of(dataset) == expected(TWO_SPLITS | {"train": photos(5)})
    assert problems(dataset) == {"orphan_labels": 1}


def test_one_annotation_file_finds_its_images_in_a_sibling_folder(tmp_path):
    dataset = prepared(write_coco(tmp_path / "source", SAME_NAMES) / "annotations/instances_val2017.json")
    assert boxes_of(dataset) == expected({"val": SAME_NAMES["val"]})


def test_one_split_of_an_export_stays_whole_and_cannot_be_trained_on(tmp_path):
    dataset = prepared(voc_in_folders(tmp_path / "source", "{}", "{}") / "valid")
    assert boxes_of(dataset) == expected({"val": SAME_NAMES["val"]})
    with pytest.raises(OxherdError, match="no train split"):
        dataset.require_trainable()


def test_a_folder_that_happens_to_be_called_test_is_trained_on(tmp_path):
    put_yolo(tmp_path / "test", tmp_path / "test", photos(5))
    assert prepared(tmp_path / "test").summary()["splits"].keys() == {"train", "val"}


def test_names_match_across_letter_case_accents_url_quoting_and_suffixes(tmp_path):
    written = {
        "A.JPG": "a.jpg",
        unicodedata.normalize("NFD", "é.jpg"): "é.jpg",
        "b c.jpg": "b%20c.jpg",
        "d.jpg": "d.png",
    }
    items = [replace(photo, name=name) for photo, name in zip(photos(4), written, strict=True)]
    put_images(tmp_path / "source/images", items)
    put(tmp_path / "source/result.json", json.dumps(coco_document([replace(p, name=written[p.name]) for p in items])))
    assert all_boxes(prepared(tmp_path / "source")) == {photo.name: photo.boxes for photo in items}


@pytest.mark.parametrize("layout", ["coco-roboflow", "coco-cvat", "coco-windows", "voc-odd-folders", "yolo-lists"])
def test_a_missing_image_does_not_lend_its_labels_to_its_namesake_in_another_split(tmp_path, layout):
    root = LAYOUTS[layout](tmp_path / "source")
    next(path for path in root.rglob("img0.jpg") if "train" in str(path.relative_to(root))).unlink()
    assert boxes_of(prepared(root)) == expected(SAME_NAMES | {"train": photos(4)[1:]})


def test_a_whole_missing_split_is_not_filled_with_namesakes(tmp_path):
    root = LAYOUTS["coco-roboflow"](tmp_path / "source")
    (root / "valid/img0.jpg").unlink()
    with pytest.raises(OxherdError, match="1 of the 1 val images"):
        prepared(root)


def test_split_files_may_share_one_folder_called_train(tmp_path):
    for split, items in TWO_SPLITS.items():
        put_images(tmp_path / "source/train", items)
        put(tmp_path / f"source/{split}.json", json.dumps(coco_document(items)))
    assert boxes_of(prepared(tmp_path / "source")) == expected(TWO_SPLITS)


def test_two_paths_in_one_file_never_share_an_image(tmp_path):
    items = photos(6)
    put_images(tmp_path / "source", items)
    put(tmp_path / "source/all.json", json.dumps(coco_document([*items, Photo("img0.png", [("cat", 1, 1, 5, 5)])])))
    dataset = prepared(tmp_path / "source")
    assert all_boxes(dataset) == {photo.name: photo.boxes for photo in items}
    assert problems(dataset) == {"missing_image": 1}


def test_a_file_of_all_annotations_beside_the_split_files_does_not_leak(tmp_path):
    for name, items in (TWO_SPLITS | {"annotations": TWO_SPLITS["train"] + TWO_SPLITS["val"]}).items():
        put_images(tmp_path / "source/images", items)
        put(tmp_path / f"source/{name}.json", json.dumps(coco_document(items)))
    assert boxes_of(prepared(tmp_path / "source")) == expected(TWO_SPLITS)


def test_two_versions_of_the_labels_are_refused(tmp_path):
    root = write_coco(tmp_path / "source", TWO_SPLITS)
    put(root / "annotations/train_old.json", json.dumps(coco_document([Photo("img0.jpg", [("cat", 1, 1, 5, 5)])])))
    with pytest.raises(OxherdError, match=r"train_old\.json give .*img0\.jpg different labels"):
        prepared(root)


def test_labels_in_two_formats_need_a_choice(tmp_path):
    root = write_voc(tmp_path / "source", TWO_SPLITS)
    shutil.copy(write_coco(tmp_path / "other", TWO_SPLITS) / "annotations/instances_val2017.json", root)
    with pytest.raises(OxherdError, match=r"several formats: coco .* voc .*--format"):
        prepared(root)
    assert boxes_of(prepared(root, format="voc")) == expected(TWO_SPLITS)
    assert boxes_of(prepared(root, format="coco")) == expected({"val": TWO_SPLITS["val"]})


@pytest.mark.parametrize(
    "entries",
    [
        "train: images/train\nval: images/valid\ntest: test/images\n",
        "train: ../train/images\nval: ../valid/images\n",
        "train: first/images\nval: second/images\n",
        "train: images\nval: images/valid\n",
    ],
    ids=["absent-test", "roboflow", "renamed", "nested"],
)
def test_a_yaml_entry_does_not_swallow_the_other_splits(tmp_path, entries):
    assert boxes_of(prepared(ultralytics(tmp_path / "source", {"data.yaml": entries + NAMES}))) == expected(SAME_NAMES)


@pytest.mark.parametrize(
    "folders", [("train/test_tube", "val/train_station"), ("training/train_images", "training/val_images")]
)
def test_a_folder_named_for_its_split_outranks_one_named_for_its_subject(tmp_path, folders):
    for folder, items in zip(folders, TWO_SPLITS.values(), strict=True):
        put_yolo(tmp_path / "source" / folder, tmp_path / "source" / folder, items)
    put(tmp_path / "source/classes.txt", "cat\ndog")
    assert boxes_of(prepared(tmp_path / "source")) == expected(TWO_SPLITS)


@pytest.mark.parametrize(
    ("file", "splits"),
    [
        ("covid_test_kits.json", {"train", "val"}),
        ("train/test_tubes.json", {"train", "val"}),
        ("test_tubes.json", {"train", "val"}),
        ("valid_tickets.json", {"train", "val"}),
        ("pets_test.json", {"test"}),
        ("test-dev2017.json", {"test"}),
        ("val_small.json", {"val"}),
    ],
)
def test_a_word_in_the_subject_of_a_lone_annotation_file_is_no_split(tmp_path, file, splits):
    put_images(put(tmp_path / "source" / file, json.dumps(coco_document(photos(5)))).parent, photos(5))
    assert prepared(tmp_path / "source").summary()["splits"].keys() == splits


@pytest.mark.parametrize(
    "splits",
    [
        {"beaker": None, "test_tube": None},
        {"train_station": None, "test_track": None},
        {"tube": None, "test_tube": None},
        {"valid_ticket": None, "invalid_ticket": None},
        {"thermometer": None, "covid_test": None},
        {"pets": None, "pets_test": "test"},
        {"train_pets": "train", "test_pets": "test"},
        {"train": "train", "test_night": "test"},
        {"train_day": "train", "valid_night": "val"},
        {"day": None, "val_night": "val"},
    ],
    ids="+".join,
)
@pytest.mark.parametrize("named", ["folders", "files"])
def test_an_everyday_word_is_a_split_only_if_the_names_beside_it_are(tmp_path, splits, named):
    root = tmp_path / "source"
    for number, name in enumerate(splits):
        items = photos(1, f"img{number}")
        if named == "folders":
            put_yolo(root / "images" / name, root / "labels" / name, items)
        else:
            put_images(put(root / f"{name}.json", json.dumps(coco_document(items))).parent, items)
    _, annotations = read_source(Source(str(root)), DatasetConfig())
    assert [image.split for image in sorted(annotations.images, key=lambda i: i.path[-6:])] == list(splits.values())
    assert any("test_tube" in note for note in annotations.notes) == ("test_tube" in splits)


def test_a_chosen_file_is_a_split_if_the_files_beside_it_are(tmp_path):
    for split in ("train", "test"):
        put_images(put(tmp_path / f"source/{split}_pets.json", json.dumps(coco_document(photos(2)))).parent, photos(2))
    assert boxes_of(prepared(tmp_path / "source/test_pets.json")) == expected({"test": photos(2)})


def test_vott_gives_its_splits_in_a_list_for_each_class(tmp_path):
    root = write_voc(tmp_path / "source", TWO_SPLITS)
    for split, items in TWO_SPLITS.items():
        (root / f"ImageSets/Main/{split}.txt").unlink()
        for name, flag in (("cat", 1), ("sea_bird", -1)):
            put(root / f"ImageSets/Main/{name}_{split}.txt", "\n".join(f"{photo.name} {flag}" for photo in items))
    dataset = prepared(root)
    assert (boxes_of(dataset), problems(dataset)) == (expected(TWO_SPLITS), {})


@pytest.mark.parametrize(
    "foreign",
    [
        {"images": [{"filename": "icon.png", "scale": "2x"}], "info": {}},
        {"name": "viewer", "licenses": [{"type": "MIT"}]},
        {"images": ["a.png"], "categories": ["shoes"]},
        {"images": [{"uri": "data:" + "A" * 70_000}]},
    ],
    ids=["icons", "package", "shop", "long"],
)
@pytest.mark.parametrize("write", [write_yolo, write_coco])
def test_another_programs_json_is_not_taken_for_coco(tmp_path, write, foreign):
    root = write(tmp_path / "source", TWO_SPLITS)
    put(root / "app/contents.json", json.dumps(foreign))
    assert boxes_of(prepared(root)) == expected(TWO_SPLITS)


@pytest.mark.parametrize("other", ["no_mask", "faces"])
def test_photos_in_a_class_folder_called_mask_are_used(tmp_path, other):
    for folder in ("mask", other):
        items = [replace(p, name=f"{p.stem}.png", content=noise(folder + p.name)) for p in photos(3)]
        put_yolo(tmp_path / "source/val" / folder, tmp_path / "source/val" / folder, items)
    assert prepared(tmp_path / "source").summary()["splits"] == {"val": {"images": 6, "boxes": 12}}


@pytest.mark.parametrize("ending", [".png", "_mask.png"])
def test_masks_named_after_the_photos_are_left_out_with_a_note(tmp_path, ending):
    root = yolo_with(tmp_path / "source", "{}/images", "{}/labels", {"d.yaml": f"train: train\nval: valid\n{NAMES}"})
    for photo in SAME_NAMES["train"]:
        put(root / "train/masks" / (photo.stem + ending), noise("mask"))
    dataset = prepared(root)
    assert boxes_of(dataset) == expected(SAME_NAMES)
    assert "train/masks was left out" in dataset.manifest.notes[0]

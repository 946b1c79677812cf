"""Other people's exports, against tallies made here without Oxherd's readers."""

import json
import re
from collections import Counter

import cv2
import numpy as np
import pytest

from oxherd.data.ingest.preparation import prepare
from oxherd.errors import OxherdError
from tests.data.builders import WRITERS, Photo, prepared, problems

COCO_PAIR = {"train": (1, 1), "val": (1, 2)}
ROBOFLOW_PAIR = {"train": (2, 2), "val": (1, 2)}
# (images, boxes), read off the files. CVAT's polygons count as boxes, except one that has no label.
DATUMARO = {
    "coco_dataset/coco_instances": COCO_PAIR,
    "coco_dataset/coco_roboflow": COCO_PAIR,
    "coco_dataset/mmdet_coco": COCO_PAIR,
    "cvat_dataset/for_images/export_project": {"train": (2, 2), "val": (2, 2), "test": (2, 2)},
    "cvat_dataset/for_images/export_task": {"train": (2, 1)},
    "kaggle_dataset/relaxed_coco": {"train": (2, 2)},
    "kaggle_dataset/relaxed_voc1": {"train": (2, 2)},
    "kaggle_dataset/relaxed_voc2": {"train": (2, 2)},
    "kaggle_dataset/relaxed_yolo": {"train": (2, 4)},
    "roboflow_dataset/coco": ROBOFLOW_PAIR,
    "roboflow_dataset/voc": ROBOFLOW_PAIR,
    "roboflow_dataset/yolo": ROBOFLOW_PAIR,
    "voc_dataset/voc_dataset1": {"train": (1, 2), "test": (1, 0)},
    "voc_dataset/voc_dataset3": {"train": (1, 1)},
    "yolo_dataset/annotations": {"train": (1, 2)},
    "yolo_dataset/labels": {"train": (1, 2), "val": (1, 2)},
    "yolo_dataset/strict": {"train": (1, 2)},
}
NOT_BOX_DATASETS = {
    "coco_dataset/coco_captions": r"captions_train\.json holds captions",
    "coco_dataset/coco_panoptic": r"panoptic_train\.json holds panoptic segments",
    "coco_dataset/coco_image_info": r"no boxes .*image_info_train\.json",
    "roboflow_dataset/yolo_obb": r"train_001\.txt holds oriented boxes",
    "voc_dataset/voc_dataset2": r"5 of the 5 train images .* belong to no image",
}


@pytest.fixture
def real(shared_data, tmp_path):
    return lambda name: prepare(str(shared_data / name), str(tmp_path / "out"))


def stored(dataset, *splits):
    """By image name, the number of boxes of each class."""
    records = [record for split in splits for record in dataset.split(split)]
    return {r.file_name.rpartition("/")[2]: Counter(dataset.classes[label] for label in r.labels) for r in records}


@pytest.mark.parametrize("name", DATUMARO)
def test_datumaro_box_datasets_prepare(real, name):
    splits = real(f"formats/datumaro/{name}").summary()["splits"]
    assert {split: (counts["images"], counts["boxes"]) for split, counts in splits.items()} == DATUMARO[name]


@pytest.mark.parametrize("name", NOT_BOX_DATASETS)
def test_the_other_datumaro_datasets_are_refused(real, name):
    with pytest.raises(OxherdError, match=NOT_BOX_DATASETS[name]):
        real(f"formats/datumaro/{name}")


def test_bccd_matches_its_xml(real, shared_data):
    dataset = real("bccd")
    pattern = r"<name>(\w+).*?<xmin>(\d+).*?<ymin>(\d+).*?<xmax>(\d+).*?<ymax>(\d+)"
    for split in ("train", "val", "test"):
        tally = {}
        for stem in (shared_data / f"bccd/ImageSets/Main/{split}.txt").read_text().split():
            found = re.findall(pattern, (shared_data / f"bccd/Annotations/{stem}.xml").read_text(), re.DOTALL)
            tally[f"{stem}.jpg"] = Counter(name for name, x1, y1, x2, y2 in found if x1 != x2 and y1 != y2)
        assert stored(dataset, split) == tally
    assert problems(dataset) == {"degenerate_box": 2, "near_duplicate_box": 7}


def test_aquarium_matches_its_text_files(real, shared_data):
    dataset = real("aquarium")
    names = ["fish", "jellyfish", "penguin", "puffin", "shark", "starfish", "stingray"]
    for split, folder in {"train": "train", "val": "valid", "test": "test"}.items():
        tally = {}
        for file in (shared_data / "aquarium" / folder / "labels").iterdir():
            rows = np.array(file.read_text().split(), float).reshape(-1, 5)
            tally[f"{file.stem}.jpg"] = Counter(names[int(row[0])] for row in rows if row[3] and row[4])
        assert stored(dataset, split) == tally
    assert problems(dataset) == {"degenerate_box": 2}


def test_nanoshapes_keeps_every_box_and_each_photos_copies_on_one_side(real, shared_data):
    dataset = real("nanoshapes")
    document = json.loads((shared_data / "nanoshapes/train/_annotations.coco.json").read_text())
    tally = {image["file_name"]: Counter() for image in document["images"]}
    for entry in document["annotations"]:
        tally[document["images"][entry["image_id"]]["file_name"]][
            document["categories"][entry["category_id"]]["name"]
        ] += 1
    assert stored(dataset, "train", "val") == tally
    assert max(counts.total() for counts in tally.values()) == 510
    assert dataset.summary()["splits"]["test"] == {"images": 4, "boxes": 230}
    assert (dataset.classes, dataset.category_ids) == (("Cube", "Octahedron", "Sphere"), (1, 2, 3))
    train, val = ({name.partition(".rf.")[0] for name in stored(dataset, split)} for split in ("train", "val"))
    assert (len(train), len(val), train & val) == (23, 8, set())


def test_coco_keeps_every_annotation_as_written(real, shared_data):
    dataset = real("coco_val74")
    entries = json.loads((shared_data / "coco_val74/annotations/instances_val2017.json").read_text())["annotations"]
    assert dataset.summary()["splits"] == {"val": {"images": 74, "boxes": len(entries)}}
    for record in dataset.split("val"):
        own = [entry for entry in entries if entry["image_id"] == record.image_id]
        corners = [[x, y, x + w, y + h] for x, y, w, h in (entry["bbox"] for entry in own)]
        np.testing.assert_allclose(record.boxes, np.reshape(corners, (-1, 4)), atol=1e-4)
        assert [dataset.category_ids[label] for label in record.labels] == [entry["category_id"] for entry in own]
        assert record.areas.tolist() == [entry["area"] for entry in own]
        assert record.crowd.tolist() == [entry["iscrowd"] == 1 for entry in own]


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_one_box_covers_the_same_waterfall_in_all_four_exif_examples(shared_data, tmp_path, write):
    files = sorted((shared_data / "formats/exif").glob("*.jpg"))
    items = [Photo(file.name, [("cat", 1020, 200, 1340, 900)], (1800, 1200), file.read_bytes()) for file in files]
    crops = []
    for record in prepared(write(tmp_path / "source", {"val": items})).split("val"):
        x1, y1, x2, y2 = (record.boxes[0] / 4).round().astype(int)
        crops.append(record.decode(4)[y1:y2, x1:x2])
    upright = cv2.imread(str(files[0]), cv2.IMREAD_REDUCED_COLOR_4)[50:225, 255:335]
    assert len(crops) == 4
    assert all(cv2.absdiff(crop, upright).mean() < 5 for crop in crops)

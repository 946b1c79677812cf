"""A prepared dataset in the layouts that the peers read, so that every side trains on the same images and boxes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oxherd.data.dataset import Dataset, Record

SPLITS = ("train", "val")


def coco_document(records: Mapping[str, Record], classes: Sequence[str]) -> dict[str, Any]:
    """The records are by their file names."""
    images, annotations = [], []
    for row, (name, record) in enumerate(records.items()):
        images.append({"id": row, "file_name": name, "width": record.width, "height": record.height})
        for (x1, y1, x2, y2), label, crowd in zip(record.boxes.tolist(), record.labels, record.crowd, strict=True):
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": int(crowd)}
            annotations.append({"id": len(annotations) + 1, "image_id": row, "category_id": int(label)} | box)
    categories = [{"id": index, "name": name} for index, name in enumerate(classes)]
    return {"images": images, "annotations": annotations, "categories": categories}


def write_coco(dataset: Dataset, folder: Path) -> Path:
    (folder / "annotations").mkdir(parents=True)
    for split in SPLITS:
        (folder / f"{split}2017").mkdir()
        records = {f"{row}.jpg": record for row, record in enumerate(dataset.split(split))}
        for name, record in records.items():
            (folder / f"{split}2017" / name).write_bytes(record.content)
        content = coco_document(records, dataset.classes)
        (folder / "annotations" / f"instances_{split}2017.json").write_text(json.dumps(content))
    return folder


def write_yolo(dataset: Dataset, folder: Path) -> Path:
    """Returns its data.yaml."""
    for split in SPLITS:
        images, labels = folder / "images" / split, folder / "labels" / split
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for row, record in enumerate(dataset.split(split)):
            (images / f"{row}.jpg").write_bytes(record.content)
            corners = record.boxes.reshape(-1, 2, 2) / (record.width, record.height)
            rows = np.column_stack([record.labels, corners.mean(1), corners[:, 1] - corners[:, 0]])
            np.savetxt(labels / f"{row}.txt", rows[~record.crowd], ["%d", *["%.6f"] * 4])
    description = {"path": str(folder), "names": dataset.classes} | {split: f"images/{split}" for split in SPLITS}
    (folder / "data.yaml").write_text(json.dumps(description))
    return folder / "data.yaml"

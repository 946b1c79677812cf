import json

import numpy as np
import pytest

from oxherd import OxherdError
from tests.data.builders import Photo, prepared, put, put_images


def entry(label, shape="rectanglelabels", **value):
    value = value or {"x": 25, "y": 50, "width": 50, "height": 25}
    size = {"original_width": 64, "original_height": 48}
    return {"result": [{"type": shape, "value": value | {shape: [label]}, **size}]}


def export(root, tasks):
    put_images(root / "images", [Photo(f"{name}.jpg") for name in tasks])
    addresses = ["/data/upload/3/0a1b2c3d-{}.jpg", "s3://photos/pets/{}.jpg", "/data/local-files/?d=pets%2F{}.jpg"]
    listed = [
        {"id": number, **task, "data": {"note": 1, "image": addresses[number % 3].format(name)}}
        for number, (name, task) in enumerate(tasks.items())
    ]
    put(root / "project-3.json", json.dumps(listed))
    return root


def boxes_by_name(dataset):
    return {
        record.file_name: [
            (dataset.classes[label], *np.round(box, 2).tolist())
            for label, box in zip(record.labels, record.boxes, strict=True)
        ]
        for split in dataset.manifest.splits
        for record in dataset.split(split)
    }


def test_an_export_gives_each_tasks_latest_annotation_and_no_prediction(tmp_path):
    old, new = entry("cat") | {"updated_at": "2026-01-01"}, entry("dog") | {"updated_at": "2026-02-01"}
    tasks = {
        "twice": {"annotations": [new, old], "predictions": [7]},
        "turned": {"annotations": [entry("cat", x=50, y=25, width=25, height=50, rotation=90)]},
        "polygon": {"annotations": [entry("cat", "polygonlabels", points=[[25, 25], [75, 50], [50, 75]])]},
        "empty": {"annotations": [{"result": []}], "predictions": [entry("cat")]},
        "skipped": {"annotations": [{"result": [], "was_cancelled": True}]},
        "waiting": {"annotations": [], "predictions": [entry("cat")]},
    }
    dataset = prepared(export(tmp_path / "export", tasks))
    assert boxes_by_name(dataset) == {
        "images/twice.jpg": [("dog", 16, 24, 48, 36)],
        "images/turned.jpg": [("cat", 8, 12, 32, 28)],
        "images/polygon.jpg": [("cat", 16, 12, 48, 36)],
        "images/empty.jpg": [],
    }
    assert dataset.classes == ("cat", "dog") and dataset.manifest.problems["unlisted_image"].count == 2
    assert "model-labelled" not in str(dataset.manifest.notes)


def test_predictions_alone_are_called_model_labelled(tmp_path):
    dataset = prepared(export(tmp_path / "export", {"a": {"predictions": [entry("cat")]}}))
    assert "1 model-labelled image" in str(dataset.manifest.notes)


def test_a_damaged_task_is_named(tmp_path):
    with pytest.raises(OxherdError, match=r"project-3\.json is not valid Label Studio JSON: an entry has no 'y'"):
        prepared(export(tmp_path / "export", {"a": {"annotations": [entry("cat", x=1)]}}))

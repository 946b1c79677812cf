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


def test_ellipses_separate_classes_and_ground_truth_are_read(tmp_path):
    box = {"x": 25, "y": 50, "width": 50, "height": 25, "rotation": "0"}

    def region(**values):
        return {"result": [{"id": "r", "type": kind, "value": box | value} for kind, value in values.items()]}

    ellipse = entry("cat", "ellipselabels", x=50, y=50, radiusX=25, radiusY=12.5, rotation=90)
    tasks = {
        "ellipse": [ellipse],
        "choice": [region(rectangle={}, choices={"choices": ["dog"]})],
        "label": [region(rectangle={}, choices={"choices": ["blurred"]}, labels={"labels": ["dog"]})],
        "truth": [entry("cat") | {"ground_truth": True}, entry("dog") | {"updated_at": "2026-02-01"}],
        "nameless": [region(rectangle={})],
        "point": [entry("cat", "keypointlabels", x=5, y=5, width=1)],
        "whole": [{"result": [{"type": "choices", "value": {"choices": ["night"]}}]}],
    }
    dataset = prepared(export(tmp_path / "export", {name: {"annotations": own} for name, own in tasks.items()}))
    assert {name: boxes for name, boxes in boxes_by_name(dataset).items() if boxes} == {
        "images/ellipse.jpg": [("cat", 26, 8, 38, 40)],
        "images/choice.jpg": [("dog", 16, 24, 48, 36)],
        "images/label.jpg": [("dog", 16, 24, 48, 36)],
        "images/truth.jpg": [("cat", 16, 24, 48, 36)],
    }
    assert [dataset.manifest.problems[kind].count for kind in ("malformed_box", "shape_without_box")] == [1, 1]


def test_an_export_that_starts_with_many_waiting_tasks_is_recognised(tmp_path):
    waiting = {"annotations": [], "drafts": [], "meta": {"note": "x" * 2**16}}
    dataset = prepared(export(tmp_path / "export", {"a": waiting, "b": {"annotations": [entry("cat")]}}))
    assert list(boxes_by_name(dataset)) == ["images/b.jpg"]


def test_the_short_form_of_export_is_named(tmp_path):
    put_images(tmp_path / "export", [Photo("a.jpg")])
    box = {"x": 1, "y": 1, "width": 9, "height": 9, "rectanglelabels": ["cat"], "original_width": 64}
    put(tmp_path / "export" / "min.json", json.dumps([{"image": "a.jpg", "label": [box], "annotation_id": 1}]))
    with pytest.raises(OxherdError, match=r"min\.json is Label Studio's JSON-MIN"):
        prepared(tmp_path / "export")

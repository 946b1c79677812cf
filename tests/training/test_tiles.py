"""When a run has tiles, and what it hands on to its models."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import oxherd
import oxherd_runtime
from oxherd import OxherdError
from oxherd.api.inputs import open_job
from oxherd.api.sweep_inputs import open_sweep_inputs
from oxherd.config.keys import as_settings
from oxherd.config.sweep_options import SweepOptions
from oxherd.data.dataset import Dataset
from oxherd.evaluation.scoring import detect_in_split
from oxherd.model.exporting import to_unchecked_onnx
from oxherd.model.folder import Model, read_model_folder, save_model
from oxherd.prediction.predictor import Predictor
from oxherd.training.capacity import has_enough_cells
from oxherd.training.input_size import input_size_for, tile_for
from oxherd.training.run_record import RunRecord
from oxherd.training.state import State
from oxherd.training.tile_budget import tile_within_latency
from oxherd_runtime.description import Shape
from oxherd_runtime.timing import frame_for
from tests.data.builders import Photo, prepared, write_coco
from tests.training.runs import after_step, run


def of_size(dataset, image_side, object_side, frame=(1.0, 0.8)):
    """Only the manifest changes, which is all that the choice reads."""
    manifest = dataset.manifest.model_copy(deep=True)
    for split in manifest.splits.values():
        split.images_by_side, split.frame = {image_side: split.images}, frame
        split.log_shares_by_class = [boxes * np.log(object_side / image_side) for boxes in split.boxes_by_class]
    return Dataset(dataset.location, manifest, dataset.settings)


@pytest.mark.parametrize(
    ("image_side", "object_side", "tile"),
    [(2560, 23, 640), (4000, 81, 1600), (4000, 400, 0), (1920, 50, 0), (640, 8, 0), (800, 8, 0)],
    ids=["small objects", "shrunk tiles", "large objects", "large enough", "small images", "little to gain"],
)
def test_tiles_are_for_objects_that_shrinking_would_lose(shapes, image_side, object_side, tile):
    dataset = of_size(shapes, image_side, object_side)
    assert tile_for(dataset) == tile
    assert not tile or input_size_for(dataset, 416, tile).side == 640


def test_tiles_hold_more_boxes_and_those_of_a_panorama_are_no_strips(shapes, make_job):
    dataset = of_size(shapes, 6400, 20, frame=(1.0, 0.1))
    dataset.manifest.splits["train"].max_boxes = 5000
    assert has_enough_cells(dataset, 640, tile=640) and not has_enough_cells(dataset, 640)
    assert make_job(dataset=dataset, image_size=640, tile=640).input_shape == (640, 320)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    splits = {
        name: [Photo(f"{name}.jpg", [("cat", 10, 10, 22, 22), ("dog", x, 100, x + 12, 112)], (1280, 640))]
        for name, x in (("train", 500), ("val", 900))
    }
    return prepared(write_coco(tmp_path_factory.mktemp("large") / "source", splits))


def test_the_user_the_papers_recipe_and_a_continued_run_overrule_the_default(large, tmp_path):
    def opened(**settings):
        return open_job({"data": large.location, "weights": "none", "storage": tmp_path} | settings)

    job = opened(name="older")
    assert (job.config.tile, job.input_shape, job.epoch_samples, job.inputs_an_image) == (640, (640, 320), 5, 10)
    assert "12 px in a tile, and 6 px in a whole image" in job.why_tiles
    assert [opened(**given).config.tile for given in ({"tile": 0}, {"image_size": 640}, {"recipe": "paper"})] == [0] * 3
    assert opened(tile=256).config.image_size == 256
    with pytest.raises(OxherdError, match=r"tile cannot be 20: .*at least 64"):
        opened(tile=20)

    older = RunRecord(settings={"image_size": 640}, fingerprint=large.fingerprint)
    older.save(job.folder)
    assert opened(name="older").config.tile == 0
    settings = as_settings(job.config) | older.earlier_defaults
    assert older.differences(settings, large.fingerprint) == ["tile was 0 and is now 640"]
    RunRecord(settings={"model": "nano", "image_size": 320, "tile": 704}, fingerprint=large.fingerprint).save(
        job.folder
    )
    assert opened(name="older").config.tile == opened(name="older", latency_ms=1).config.tile == 704


def test_a_sweep_over_the_input_size_keeps_the_tiles(large, tmp_path):
    (space := tmp_path / "space.yaml").write_text("image_size: {choice: [320, 640]}")
    chosen = {"data": large.location, "weights": "none", "storage": tmp_path}
    assert open_sweep_inputs(chosen, SweepOptions(space=space)).job({"image_size": 320}).config.tile == 640


def test_fine_tuning_keeps_a_models_tiles_unless_the_new_data_has_no_use_for_them(shapes, large, make_job, tmp_path):
    job = replace(make_job(tile=192, image_size=96), lineage={"run_id": "1"})
    save_model(State(job, "cpu").model(), tmp_path / "parent")
    config = open_job({"data": large.location, "weights": str(tmp_path / "parent"), "storage": tmp_path}).config
    assert (config.image_size, config.tile) == (96, 192)
    assert tile_for(of_size(shapes, 640, 23), 640, tile_before=640) == 0
    assert tile_for(of_size(shapes, 4000, 400), 640, tile_before=640) == 0


@pytest.mark.parametrize(("limit", "tile"), [(300, 640), (200, 768), (120, 992), (60, 1440), (40, 0)])
def test_a_latency_is_for_all_the_tiles_of_an_image_and_makes_them_fewer(shapes, make_job, limit, tile):
    job = make_job(dataset=of_size(shapes, 2560, 23), image_size=640, tile=640)
    assert tile_within_latency(limit, job, lambda tiled: 10 * tiled.inputs_an_image) == tile


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    splits = {
        name: [
            Photo(f"{name}{n}.jpg", [("cat", 10 + n, 10, 30, 30), ("dog", 70, 20, 90, 40)], (128, 64)) for n in range(2)
        ]
        for name in ("train", "val")
    }
    return prepared(write_coco(tmp_path_factory.mktemp("small") / "source", splits))


def test_a_run_on_tiles_resumes_exactly_and_every_form_of_its_model_has_them(small, make_job, tmp_path):
    settings = {"dataset": small, "tile": 64, "batch_size": 4, "epochs": 1, "optim.freeze": "neck"}
    unbroken, _ = run(make_job("unbroken", **settings))
    run(job := make_job(**settings), until=after_step(1))
    torch.testing.assert_close(run(job)[0].tensors(), unbroken.tensors(), rtol=0, atol=0)
    assert unbroken.progress.steps == 3  # two images, each whole and in 2 x 2 tiles

    model, val = read_model_folder(job.best), small.split("val")
    (tmp_path / "a.onnx").write_bytes(to_unchecked_onnx(model).content)
    (tmp_path / "a.jpg").write_bytes(val[0].content)
    detector, exported = oxherd.load(job.best), oxherd_runtime.load(tmp_path / "a.onnx", threads=1)
    expected = detector.predict(tmp_path / "a.jpg", 0, tile=64)[0].scores
    assert len(expected) > len(detector.predict(tmp_path / "a.jpg", 0, tile=0)[0])
    for scores in (
        next(detect_in_split(detector, val, small.classes, range(1), 0)).scores,
        next(Predictor(detector, 0, None).images([str(tmp_path / "a.jpg")], annotate=False)).detections.scores,
    ):
        np.testing.assert_array_equal(scores, expected)
    assert exported.info.tiles == model.info.tiles and frame_for(exported.info) == Shape(128, 64)

    # An older runtime refuses what is newer than format 2.
    save_model(Model(model.info.changed({"tiles": None}), model.tensors), tmp_path / "whole")
    stored = [json.loads((tmp_path / folder / "model.json").read_text()) for folder in ("run/best", "whole")]
    assert [fields["format_version"] for fields in stored] == [3, 2]

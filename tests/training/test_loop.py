import json
import math
import subprocess
import sys

import cv2
import numpy as np
import pytest

import oxherd
from oxherd import OxherdError
from oxherd.data.demo import write_demo_dataset
from oxherd.data.ingest.preparation import prepare
from oxherd.model.folder import read_model_folder
from oxherd.training.events import Evaluated, Finished, Saved, Started, Stepped
from oxherd.training.state import State
from tests.training.runs import ALONE, of_kind, run


def test_events_follow_the_epochs_and_l1_joins_for_the_plain_phase(make_job):
    job = make_job(epochs=3, log_every=2, evaluate={"every": 2}, augment={"plain_epochs": 1})
    _, events = run(job)
    logged = {event.step: event.metrics for event in of_kind(events, Stepped) if event.metrics}

    assert events[0] == Started(0, 9) and events[-1] == Finished(9, events[-1].train_seconds, False)
    assert [(event.step, event.epoch) for event in of_kind(events, Evaluated)] == [(6, 2), (9, 3)]
    assert {3, 9} <= {event.step for event in of_kind(events, Saved)}
    assert {step: metrics["loss/l1"] > 0 for step, metrics in logged.items()} == {s: s > 6 for s in (2, 3, 4, 6, 8, 9)}
    assert all(1 >= metrics["speed/data_wait"] > 0 < metrics["train/positives_per_box"] for metrics in logged.values())
    assert read_model_folder(job.last).info.step == 9


def test_training_stops_when_patience_runs_out(make_job):
    _, events = run(make_job(epochs=9, evaluate={"every": 1, "patience": 2, "score_threshold": 0.999}))
    assert [event.scores.fitness for event in of_kind(events, Evaluated)] == [0, 0, 0]
    assert (events[-1].step, events[-1].stopped_early) == (9, True)


@pytest.mark.parametrize(("epochs", "steps"), [(1, 3), (30, 20)])
def test_a_run_of_non_finite_steps_ends_with_a_clear_error(make_job, epochs, steps):
    broken = State(make_job(), ALONE.device).model()
    broken.tensors["head.stems.0.conv.weight"].fill_(math.inf)
    with pytest.raises(OxherdError, match=f"diverged: the last {steps} steps.*--optim.lr"):
        run(make_job(pretrained=broken, epochs=epochs, batch_size=8, evaluate={"every": 99}))


@pytest.mark.long
def test_it_learns_when_half_the_images_are_background_and_the_saved_model_scores_the_same(make_job, tmp_path):
    source = write_demo_dataset(tmp_path / "source", train_images=160, val_images=24)
    labels = source / "annotations" / "instances_train.json"
    content = json.loads(labels.read_text())
    content["annotations"] = [box for box in content["annotations"] if box["image_id"] % 2]
    labels.write_text(json.dumps(content))
    for image in content["images"][1::2]:
        blotches = np.random.default_rng(image["id"]).integers(20, 120, (4, 4, 3), np.uint8)
        cv2.imwrite(str(source / "train" / image["file_name"]), cv2.resize(blotches, (192, 192)))
    dataset = prepare(str(source), str(tmp_path / "prepared"))
    # Without mosaic, and in batches of four, one step in sixteen has no box at all.
    job = make_job(dataset=dataset, epochs=6, batch_size=4, image_size=96, augment={"mosaic_prob": 0})

    _, events = run(job)

    best = max(of_kind(events, Evaluated), key=lambda event: event.scores.fitness)
    assert best.scores.metrics["AP50"] > 0.3
    assert read_model_folder(job.best).info.step == best.step
    assert oxherd.evaluate(job.best, dataset.location, storage=tmp_path) == best.scores


@pytest.mark.slow
def test_the_loop_imports_neither_ray_nor_mlflow():
    code = "import sys, oxherd.training.loop; assert not {'ray', 'mlflow'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)

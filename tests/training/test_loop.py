import json
import math
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch

import oxherd
from oxherd import OxherdError
from oxherd.config.keys import as_settings
from oxherd.data.demo import write_demo_dataset
from oxherd.data.prepare import prepare
from oxherd.inference.model import read_model_folder
from oxherd.training import checkpoint
from oxherd.training.events import Evaluated, Finished, Saved, Started, Stepped
from oxherd.training.run_record import RunRecord, claim_run
from oxherd.training.state import State
from tests.training.runs import ALONE, of_kind, run


def test_events_follow_the_epochs_and_l1_joins_for_the_plain_phase(make_job):
    job = make_job(epochs=3, log_every=2, evaluate={"every": 2}, augment={"plain_epochs": 1})
    _, events = run(job)
    logged = {event.step: event.metrics for event in of_kind(events, Stepped) if event.metrics}

    assert events[0] == Started(0, 9) and events[-1] == Finished(9, events[-1].train_seconds, False)
    assert [(event.step, event.epoch) for event in of_kind(events, Evaluated)] == [(6, 2), (9, 3)]
    assert [event.step for event in of_kind(events, Saved)] == [3, 6, 9]
    assert {step: metrics["loss/l1"] > 0 for step, metrics in logged.items()} == {s: s > 6 for s in (2, 3, 4, 6, 8, 9)}
    assert all(1 >= metrics["speed/data_wait"] > 0 < metrics["train/positives_per_box"] for metrics in logged.values())
    assert read_model_folder(job.last).info.step == 9


@pytest.mark.parametrize(
    "settings", [{}, {"recipe": "paper", "augment.multiscale_up": 1}, {"optim.name": "adamw"}], ids=str
)
def test_a_resumed_run_ends_with_the_same_state_as_an_unbroken_one(make_job, settings):
    settings = settings | {"epochs": 3, "augment.plain_epochs": 1.5}
    unbroken, _ = run(make_job("unbroken", **settings))
    job = make_job("broken", **settings)
    run(job, until=lambda event: isinstance(event, Stepped) and event.step == 5)
    run(job, until=lambda event: event == Saved(6))
    resumed, events = run(job)

    assert events[0] == Started(6, 9)
    torch.testing.assert_close(resumed.tensors(), unbroken.tensors(), rtol=0, atol=0)


def test_a_crash_while_saving_leaves_the_previous_checkpoint(make_job, monkeypatch):
    job = make_job()
    state, _ = run(job, until=lambda event: isinstance(event, Saved))
    state.progress.steps += 1
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checkpoint, "save_model", lambda *_: None)
        patch.setattr("os.fsync", lambda _: 1 / 0)
        checkpoint.save_checkpoint(state)
    assert run(job)[1][0].step == 3


def test_damaged_and_newer_checkpoints_are_refused_clearly(make_job):
    job = make_job(epochs=1)
    run(job)
    path = job.last / checkpoint.STATE_FILE
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(OxherdError, match="is damaged"):
        run(job)
    safetensors.torch.save_file({}, path, {"format_version": "2"})
    with pytest.raises(OxherdError, match="newer Oxherd"):
        run(job)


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


@pytest.mark.slow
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


def test_a_name_is_refused_while_in_use_or_for_other_settings_or_data(make_job):
    job = make_job()
    with claim_run(job.folder, as_settings(job.config), "data") as record:
        assert record is None
        RunRecord(run_id="1", settings=as_settings(job.config), fingerprint="data").save(job.folder)
        with (
            pytest.raises(OxherdError, match="another process"),
            claim_run(job.folder, as_settings(job.config), "data"),
        ):
            pass
    with claim_run(job.folder, as_settings(make_job(workers=2, register="x").config), "data") as record:
        assert record.run_id == "1"
    other = replace(job, config=make_job(seed=3).config)
    with (
        pytest.raises(OxherdError, match="dataset's content changed; seed was 0 and is now 3"),
        claim_run(other.folder, as_settings(other.config), "other data"),
    ):
        pass


def test_the_loop_imports_neither_ray_nor_mlflow():
    code = "import sys, oxherd.training.loop; assert not {'ray', 'mlflow'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)

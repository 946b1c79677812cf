"""Faults in a real run on the embedded cluster. Those that take minutes are in tests/long."""

import os
import signal
from pathlib import Path

import pytest
import ray
from mlflow import MlflowClient

import oxherd
from oxherd.cluster import worker_group
from oxherd.cluster.connect import connect
from tests.commands import Command, assert_all_end, assert_same_weights, logged_steps
from tests.training.runs import final_tensors_and_events, in_workers

pytestmark = pytest.mark.slow


def test_a_run_outlives_a_killed_worker_a_killed_driver_and_sigterm(make_job, shapes, tmp_path):
    settings = {"data": shapes.location, "weights": "none", "image_size": 64, "batch_size": 8, "epochs": 30}
    settings |= {"evaluate.every": 3, "optim.warmup_steps": 2}
    in_workers(2, tmp_path, {"run": (final_tensors_and_events, make_job("unbroken", **settings), {})})
    settings |= {"workers": 2, "threads": 1, "name": "x", "storage": tmp_path}

    # Workers run on while a fault is on its way, so each comes at the next evaluation, whichever that is.
    driver = Command.oxherd("train", settings)
    driver.wait_for("images/s")
    driver.workers()[-1].kill()
    driver.wait_for("A worker was lost")
    driver.wait_for("Continuing from step")
    driver.wait_for("images/s")
    driver.kill()

    driver = Command.oxherd("train", settings)
    driver.wait_for("images/s")
    processes = driver.process.children(recursive=True)
    os.killpg(driver.process.pid, signal.SIGTERM)  # to the whole group, as `timeout` sends it
    assert driver.status() == 130 and "--name x" in driver.output and "lost" not in driver.output
    assert_all_end(processes)
    saved_step = int(max(tmp_path.glob("train/x/checkpoints/*")).name.split("-")[1])

    driver = Command.oxherd("train", settings)
    result = driver.result()
    assert 18 <= result["resumed_from_step"] == saved_step < result["steps"] == 90
    assert_same_weights(Path(result["model"]).parent, tmp_path / "unbroken")
    client = MlflowClient(result["tracking_uri"])
    (run,) = client.search_runs([client.get_experiment_by_name("oxherd").experiment_id])
    assert (run.info.run_id, run.info.status) == (result["run_id"], "FINISHED")
    assert logged_steps(client, run.info.run_id) == sorted({*range(3, 91, 3), *range(10, 91, 10)})
    assert logged_steps(client, run.info.run_id, "val/AP") == [*range(9, 91, 9)]


def test_a_run_waits_for_room_for_longer_than_ray_train_would_and_says_so(shapes, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("oxherd.cluster.ray_train.USUAL_SILENCE_SECONDS", 1)
    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "2")
    attempts, make_trainer = [], worker_group._trainer

    def release_once_ray_has_given_up(*arguments):
        attempts.append(arguments)
        if len(attempts) == 2:
            ray.util.remove_placement_group(occupied)
            monkeypatch.delenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S")
        return make_trainer(*arguments)

    monkeypatch.setattr(worker_group, "_trainer", release_once_ray_has_given_up)
    with connect():
        occupied = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
        assert occupied.wait(60)
        settings = {"weights": "none", "image_size": 64, "epochs": 1, "max_restarts": 0, "storage": tmp_path}
        assert oxherd.train(data=shapes.location, **settings).steps == 2
    assert len(attempts) >= 2
    assert capfd.readouterr().err.count("Still waiting for 1 x cpu") == 1

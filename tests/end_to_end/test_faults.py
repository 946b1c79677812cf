"""Faults in a real run on the embedded cluster. Those that take minutes are in tests/long."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import ray
from mlflow import MlflowClient

import oxherd
from oxherd.cluster.connect import connect
from oxherd.training.events import Finished, Notice, Started, Stepped
from tests.commands import Command, assert_all_end, assert_same_weights, logged_steps
from tests.training.runs import final_tensors_and_events, in_workers, of_kind

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_a_run_outlives_a_killed_worker_a_killed_driver_and_sigterm(make_job, tmp_path):
    settings = {"epochs": 30, "evaluate.every": 3, "optim.warmup_steps": 2}
    unbroken = make_job("unbroken", **settings)
    in_workers(2, tmp_path, {"run": (final_tensors_and_events, unbroken, {})})
    settings |= {"data": unbroken.dataset.location, "weights": "none", "image_size": 64, "batch_size": 8}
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


@pytest.mark.long
def test_a_run_in_this_process_and_one_on_ray_train_resume_each_other_to_the_same_weights(shapes, tmp_path):
    settings = {"data": shapes.location, "weights": "none", "image_size": 64, "batch_size": 8, "epochs": 20}
    settings |= {"threads": 1, "evaluate.every": 5, "storage": tmp_path}
    events = []
    unbroken = oxherd.train(**settings, on_event=events.append)
    assert [event.step for event in of_kind(events, Stepped)] == list(range(1, 61)) and isinstance(events[-1], Finished)

    def from_step_until_it_moves():
        def interrupt(event):
            seen.append(event)
            if isinstance(event, Stepped) and len(of_kind(seen, Stepped)) == 1:
                os.kill(os.getpid(), signal.SIGINT)

        seen = []
        with pytest.raises(KeyboardInterrupt, match="--name x"):
            oxherd.train(**settings, name="x", on_event=interrupt)
        return of_kind(seen, Started)[0].step

    assert from_step_until_it_moves() == 0
    with connect():
        assert from_step_until_it_moves() == 1
    result = oxherd.train(**settings, name="x")
    assert 1 < result.resumed_from_step < 60
    assert_same_weights(Path(result.model).parent, Path(unbroken.model).parent)


def test_one_worker_starts_no_ray_and_leaves_the_callers_process_as_it_was(shapes, tmp_path):
    program = f"""
import sys, torch, oxherd
torch.set_num_threads(3)
with torch.no_grad():
    oxherd.train(data={shapes.location!r}, weights="none", image_size=64, epochs=1, storage={str(tmp_path)!r})
    assert torch.get_num_threads() == 3 and not torch.is_grad_enabled()
assert not {{"ray", "torch._dynamo", "sympy"}} & sys.modules.keys()  # each is slow to import
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_run_in_this_process_outlives_a_killed_loader_and_saves_on_sigterm(shapes, tmp_path):
    settings = {"data": shapes.location, "weights": "none", "image_size": 64, "batch_size": 8, "epochs": 300}
    driver = Command.oxherd("train", settings | {"loader_processes": 1, "evaluate.every": 2, "storage": tmp_path})
    driver.wait_for("images/s")
    (loader,) = (child for child in driver.process.children() if child.cmdline() == driver.process.cmdline())
    loader.kill()
    driver.wait_for("A worker was lost")
    driver.wait_for("images/s")
    processes = driver.process.children()
    os.killpg(driver.process.pid, signal.SIGTERM)
    assert driver.status() == 130 and driver.output.count("was lost") == 1 and "Traceback" not in driver.output
    assert_all_end(processes)


@pytest.mark.long
def test_a_run_says_what_it_waits_for_and_a_workers_own_error_is_not_retried(shapes, tmp_path):
    settings = {"weights": "none", "image_size": 64, "epochs": 20, "workers": 2, "threads": 1, "optim.lr": 1e30}
    notices = []

    def make_room(event):
        if isinstance(event, Notice):
            notices.append(event.text)
            ray.util.remove_placement_group(occupied)

    with connect(least_cpus=2):
        occupied = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
        assert occupied.wait(60)
        with pytest.raises(oxherd.OxherdError, match="Training diverged"):
            oxherd.train(data=shapes.location, **settings, storage=tmp_path, on_event=make_room)
    assert len(notices) == 1 and notices[0].startswith("Waiting for free resources for 2 workers with 1 CPU each.")

import random
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

from tests.commands import Command, assert_same_weights, logged_steps
from tests.long.conftest import every_logged_step
from tests.servers import wait_until
from tests.training.runs import final_tensors_and_events, in_workers

pytestmark = pytest.mark.long

KILLS, EPOCHS = 20, 70


def test_twenty_kills_at_random_times_change_no_bit(make_job, shapes, small, tmp_path):
    settings = small | {"data": shapes.location, "epochs": EPOCHS, "optim.warmup_steps": 2, "optim.ema_decay": 0.9}
    settings |= {"evaluate.every": 2, "checkpoint_minutes": 0.002}  # so that many kills land in a save
    in_workers(2, tmp_path, {"run": (final_tensors_and_events, make_job("unbroken", **settings), {})})
    settings |= {"workers": 2, "name": "x", "storage": tmp_path}

    def checkpoints():
        return set(tmp_path.glob("train/x/checkpoints/*.safetensors"))

    def wait_for_a_new_checkpoint():
        before = checkpoints()
        wait_until(lambda: checkpoints() - before or driver.process.poll() is not None)

    chance, driver = random.Random(0), Command.oxherd("train", settings)
    for _ in range(KILLS):
        if chance.random() < 0.25:  # while it starts, or recovers from the kill before
            time.sleep(chance.uniform(0, 12))
        else:
            time.sleep(1)
            wait_for_a_new_checkpoint()
            time.sleep(chance.uniform(0, 1.5))
        assert driver.process.poll() is None, driver.output
        if chance.random() < 0.3:
            driver.kill()
            driver = Command.oxherd("train", settings)
        else:
            with suppress(psutil.NoSuchProcess):
                chance.choice(wait_until(driver.workers)).kill()

    result = driver.result()
    assert_same_weights(Path(result["model"]).parent, tmp_path / "unbroken")
    assert logged_steps(MlflowClient(result["tracking_uri"]), result["run_id"]) == every_logged_step(EPOCHS)


def test_a_worker_that_is_always_killed_ends_the_run_after_its_restarts(small, tmp_path):
    driver = Command.oxherd("train", small | {"workers": 2, "max_restarts": 1, "storage": tmp_path, "name": "x"})
    while driver.process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for worker in driver.workers():
                worker.kill()
        time.sleep(0.2)
    assert driver.status() == 1 and driver.output.count("Starting again") == 1, driver.output
    assert "1 restarts (--max-restarts) reached no new checkpoint" in driver.output and "--name x" in driver.output

"""MLflow's server and S3 are killed under a running command."""

import os
import time

import pytest

from tests.commands import Command, assert_same_weights, logged_steps
from tests.long.conftest import MLFLOW_PASSWORD, every_logged_step

pytestmark = pytest.mark.long


@pytest.fixture
def start(services, small, tmp_path):
    environment = os.environ | services.variables | {"HOME": str(tmp_path)}
    return lambda command, **settings: Command.oxherd(command, small | settings, env=environment)


def test_a_run_goes_on_through_a_minute_without_mlflow_and_loses_no_metric(services, start):
    driver = start("train", epochs=40)
    driver.wait_for("epoch  4/40")
    with services.mlflow.down():
        back_at = time.monotonic() + 60
        driver.wait_for("epoch 40/40  AP")
        time.sleep(max(back_at - time.monotonic(), 0))

    result = driver.result()
    assert "MLflow is back" in driver.output and MLFLOW_PASSWORD not in driver.output
    assert logged_steps(services.client, result["run_id"]) == every_logged_step(40)
    assert logged_steps(services.client, result["run_id"], "val/AP") == [*range(12, 121, 12)]


def test_what_mlflow_missed_for_good_is_sent_when_the_command_is_repeated(services, start):
    patience = {"outage_minutes": 0.1, "epochs": 10}
    commands = {
        "train": patience | {"name": "late"},
        "tune": patience | {"trials": 3, "reduction": 1, "concurrency": 1},
    }
    drivers = [start(command, **settings) for command, settings in commands.items()]
    for driver in drivers:
        driver.wait_for("YOLOX-nano")
    with services.mlflow.down():
        for driver in drivers:
            driver.wait_for("Error: MLflow .* repeat the command")
            assert driver.status() == 1 and "Traceback" not in driver.output and MLFLOW_PASSWORD not in driver.output
    assert "trial 2 finished" in drivers[1].output

    run, sweep = (start(command, **settings).result() for command, settings in commands.items())
    assert run["resumed_from_step"] == 30
    for run_id in [run["run_id"], *(trial["run_id"] for trial in sweep["trials"])]:
        assert logged_steps(services.client, run_id) == every_logged_step(10)
        assert services.client.get_run(run_id).info.status == "FINISHED"
        assert "best/AP" in services.client.get_run(run_id).data.metrics


def test_a_run_outlasts_s3_being_down(services, start):
    settings = {"epochs": 20, "dataset.cache_gb": 1e-6}  # so that shards are fetched all along
    unbroken, driver = start("train", **settings).result(), start("train", **settings)
    driver.wait_for("epoch  4/20")
    with services.s3.down():
        time.sleep(45)
    assert_same_weights(*(result["model"].removesuffix("/best") for result in (driver.result(), unbroken)))

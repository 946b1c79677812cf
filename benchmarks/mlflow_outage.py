"""The step time of one run while its MLflow server is up, and during a minute in which it is down."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from mlflow import MlflowClient

from tests.commands import Command
from tests.servers import mlflow_server

UP_SECONDS, DOWN_SECONDS, SECONDS_TO_SETTLE = 30, 60, 5
LOG_EVERY = 8  # which divides the demo's epoch, so that the logged steps are evenly spaced


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as name,
        mlflow_server(Path(name), f"sqlite:///{name}/server.db", name) as server,
    ):
        settings = {"epochs": 1000, "evaluate.every": 1000, "augment.plain_epochs": 0, "log_every": LOG_EVERY}
        environment = os.environ | {"MLFLOW_TRACKING_URI": server.uri}
        driver = Command.oxherd("train", settings | {"threads": 1, "storage": name}, env=environment)
        driver.wait_for("YOLOX-nano")
        while not list(Path(name).glob("train/*/checkpoints")):
            time.sleep(0.5)
        up = [_period(UP_SECONDS)]
        with server.down():
            down = [_period(DOWN_SECONDS)]
        time.sleep(SECONDS_TO_SETTLE)
        up.append(_period(UP_SECONDS))
        driver.process.terminate()
        driver.status()

        client = MlflowClient(server.uri)
        points = client.get_metric_history(client.search_runs(["1"])[0].info.run_id, "speed/images_per_second")

    def seconds_an_image(periods: list[range]) -> float:
        return statistics.mean(1 / point.value for point in points if any(point.timestamp in p for p in periods))

    steps = sorted(point.step for point in points)
    print(f"Step time with MLflow down, over that with it up: {seconds_an_image(down) / seconds_an_image(up):.3f}")
    print(f"Points logged: {len(steps)}, of which {len(set(steps))} differ, of {steps[-1] // LOG_EVERY} expected")


def _period(seconds: float) -> range:
    """Waits, and gives the time that passed as MLflow's timestamps."""
    start = time.time()
    time.sleep(seconds)
    return range(int(1000 * start), int(1000 * time.time()))


if __name__ == "__main__":
    main()

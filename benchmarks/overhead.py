"""What surrounds the loop: Ray, MLflow and checkpoints, a second worker, and the wait for the first step."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.sides import Setup, measure
from benchmarks.workloads import write_photos
from oxherd.data.ingest.preparation import ensure_prepared
from tests.commands import Command
from tests.servers import wait_until

TRIVIAL_JOB = """
import pathlib, sys, torch
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer
folder = pathlib.Path(sys.argv[1])

def loop():
    layer = torch.nn.Linear(1, 1)
    layer(torch.ones(1)).backward()
    torch.optim.SGD(layer.parameters()).step()
    (folder / "stepped").touch()

TorchTrainer(loop, scaling_config=ScalingConfig(num_workers=1), run_config=RunConfig(storage_path=str(folder))).fit()
"""
STOCK_RAY_KEPT_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_ADDRESS": "local",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="by default, 256 generated photos")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()

    os.environ["RAY_ADDRESS"] = "local"  # so that one worker is under Ray too
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        data = ensure_prepared(arguments.data or str(write_photos(Path(scratch, "photos"), 256)), scratch).location
        setup = Setup(data, batch_size=16, epochs=arguments.epochs)
        settings = {key: getattr(setup, key) for key in ("data", "weights", "image_size", "batch_size", "epochs")}
        for _ in range(arguments.rounds):
            seconds["bare"].append(measure("ours", "bare", setup)["seconds"])
            with ThreadPoolExecutor() as threads:
                pair = threads.map(lambda _: measure("ours", "bare", setup)["seconds"], range(2))
            seconds["two bare"].append(max(pair))
            for workers in (1, 2):
                with tempfile.TemporaryDirectory() as storage:
                    command = Command.oxherd("train", settings | {"workers": workers, "threads": 1, "storage": storage})
                    seconds[workers].append(command.result()["train_seconds"])
            seconds["trivial start"].append(trivial_start())
            seconds["our start"].append(our_start(settings))

    median = {name: statistics.median(values) for name, values in seconds.items()}
    for label, over, under, factor in [
        ("A whole run's loop, over the bare loop", 1, "bare", 1),
        ("Two workers' speed, over one's", 1, 2, 1),
        ("  two unconnected bare loops, the limit", "bare", "two bare", 2),
        ("First step, over a trivial job's", "our start", "trivial start", 1),
    ]:
        print(
            f"{label:<42}{factor * median[over] / median[under]:>6.3f}   ({median[over]:.1f} s, {median[under]:.1f} s)"
        )


def our_start(settings: dict[str, object]) -> float:
    """With a new storage, and so a new MLflow store. The first step is seen by its checkpoint."""
    with tempfile.TemporaryDirectory() as storage:
        start = time.monotonic()
        command = Command.oxherd("train", settings | {"storage": storage, "checkpoint_minutes": 1e-9})
        wait_until(lambda: list(Path(storage).glob("train/*/checkpoints")))
        seconds = time.monotonic() - start
        command.process.terminate()
        command.status()
    return seconds


def trivial_start() -> float:
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray probes cloud metadata addresses
        environment = os.environ | STOCK_RAY_KEPT_LOCAL | {"HOME": home, "RAY_TMPDIR": home}
        start = time.time()
        subprocess.run([sys.executable, "-c", TRIVIAL_JOB, home], env=environment, capture_output=True, check=True)
        return Path(home, "stepped").stat().st_mtime - start


if __name__ == "__main__":
    main()

"""Training from S3 with a cache smaller than the dataset, beside the same training from a local disk.

    python -m benchmarks.s3_stream SOURCE [--cache-share 0.25] [flags for oxherd train]

Starts SeaweedFS on loopback, so `weed` must be on PATH. Reports the cache's largest size and the share of each step
spent waiting for data.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import oxherd.tracking  # noqa: F401
from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.dataset import Dataset
from oxherd.data.ingest.preparation import prepare
from oxherd.data.sampling.order import SampleOrder
from tests.s3_server import cache_bytes, new_bucket, running_s3


def train(data: str, flags: list[str], cache: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "oxherd", "train", "--data", data, "--json", *flags]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            peak = max(peak, cache_bytes(cache))
            time.sleep(0.05)
        if process.returncode:
            raise SystemExit(process.returncode)
        run = json.loads(process.communicate()[0].splitlines()[-1])
    import mlflow  # after oxherd.tracking has switched its telemetry off

    history = mlflow.MlflowClient(run["tracking_uri"]).get_metric_history(run["run_id"], "speed/data_wait")
    waits = [metric.value for metric in history]
    return {
        "steps": run["steps"],
        "train_seconds": run["train_seconds"],
        "data_wait_mean": np.average(waits, weights=np.diff([0, *(metric.step for metric in history)])),
        "data_wait_worst": max(waits),
        "cache_peak_mb": peak / 1e6,
        "AP50": run["metrics"]["AP50"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--cache-share", type=float, default=0.25, help="of the size of the train and val shards")
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder, running_s3():
        remote = prepare(options.source, f"{new_bucket()}/prepared")
        limit, cache = options.cache_share * remote.size / 1e9, Path(folder, "cache")
        flags += ["--storage", f"{folder}/runs", "--dataset.cache-gb", str(limit), "--dataset.cache-dir", str(cache)]
        results = {
            name: train(data, flags, cache) for name, data in (("local", options.source), ("s3", remote.location))
        }
        split = Dataset.open(remote.location, DatasetConfig(cache_gb=limit, cache_dir=str(cache))).split("train")
        order = SampleOrder(split, seed=0)
        leaders = {order.records(position, 1)[0].file_name for position in range(len(split))}
    print(f"dataset {remote.size / 1e6:.2f} MB, cache limit {limit * 1e3:.2f} MB")
    print(f"windows of {split.window} of {len(split.shards)} shards; {len(leaders)} of {len(split)} rows lead an epoch")
    for name, result in results.items():
        print(name, json.dumps({key: round(value, 3) for key, value in result.items()}))


if __name__ == "__main__":
    main()

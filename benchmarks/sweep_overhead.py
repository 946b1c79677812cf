"""What a one-worker trial costs beyond its training: Tune, Optuna, MLflow and tidying up.

A sweep of very short trials runs on one core, without pruning. The same configs then run in the bare loop.
"""

import tempfile
import time
from pathlib import Path

import torch
from mlflow import MlflowClient

import oxherd
from oxherd.api.inputs import open_job
from oxherd.data.demo import write_demo_dataset
from oxherd.training.loop import train
from oxherd.training.state import State
from oxherd.training.world import World

TRIALS = 12


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        data = write_demo_dataset(Path(folder, "shapes"), train_images=32, val_images=8)
        settings = {"data": data, "weights": "none", "image_size": 64, "epochs": 3, "threads": 1, "storage": folder}

        start = time.perf_counter()
        sweep = oxherd.tune(**settings, trials=TRIALS, concurrency=1, reduction=1)
        whole = time.perf_counter() - start
        ends = [MlflowClient(sweep.tracking_uri).get_run(trial.run_id).info.end_time / 1000 for trial in sweep.trials]
        in_sweep = (ends[-1] - ends[0]) / (TRIALS - 1)

        seconds = []
        for trial in sweep.trials:
            job, start = open_job(settings | trial.params), time.perf_counter()
            list(train(State(job, torch.device("cpu")), World()))
            seconds.append(time.perf_counter() - start)
        bare = sum(seconds[1:]) / (TRIALS - 1)

    print(f"a trial: {in_sweep:.2f} s in the sweep, {bare:.2f} s in the bare loop, overhead {in_sweep - bare:.2f} s")
    print(f"once a sweep (starting Ray, plots, logging the model): {whole - TRIALS * in_sweep:.0f} s")


if __name__ == "__main__":
    main()

"""Ultralytics' own trainer, with its defaults."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ultralytics import YOLO
from ultralytics.engine import trainer
from ultralytics.utils import SETTINGS, USER_CONFIG_DIR

from benchmarks.exported import write_yolo
from benchmarks.sides import Setup
from benchmarks.stopwatch import empty_the_buffer, now, warm_up_steps
from oxherd.data.dataset import Dataset
from oxherd.data.sampling.augment import trimmed_shape
from oxherd.evaluation.metrics import ScoredImage, score

MODELS = {"nano": "yolo11n.yaml", "s": "yolov8s.yaml"}


class Enough(Exception):
    pass


def fine_tune(setup: Setup, scratch: Path, export_to: str) -> dict[str, float]:
    """Its best.pt on the test split, under our scorer. It predicts, and is exported, without needless padding."""
    dataset, times, images = Dataset.open(setup.data), [], []
    start = time.perf_counter()
    # By default it would update once in 64 images, which is too seldom for a small dataset.
    model = _train(setup, scratch, "epoch", lambda _: times.append(time.perf_counter()), nbs=setup.batch_size)
    seconds = time.perf_counter() - start
    for record in dataset.split("test"):
        found = model.predict(record.decode(), conf=0.001, imgsz=setup.image_size, verbose=False)[0].boxes
        truth = record.boxes, record.labels, record.areas, record.crowd, record.difficult
        images.append(ScoredImage(*truth, found.xyxy.numpy(), found.cls.long().numpy(), found.conf.numpy()))
    shutil.copy(
        model.export(format="onnx", imgsz=trimmed_shape(dataset.split("train").frame, setup.image_size)), export_to
    )
    in_the_loop = float(np.diff(times)[::2].sum())
    return {"AP": score(images, dataset.classes).metrics["AP"], "seconds": seconds, "loop_seconds": in_the_loop}


def speed(setup: Setup, scratch: Path, **options: Any) -> dict[str, float]:
    """The pauses between its epochs are left out. It waits for the device after each step, to show the loss."""
    times, epochs = [], []  # at the start and the end of each step
    first_timed = warm_up_steps(setup) + setup.loader_processes

    def note(running: Any) -> None:
        if len(times) == 2 * warm_up_steps(setup):
            loader = running.train_loader
            empty_the_buffer(loader.iterator, setup, loader.prefetch_factor or 0)
        times.append(now(setup))
        epochs.append(running.epoch)
        if len(times) > 2 * (first_timed + setup.steps):
            raise Enough

    with suppress(Enough):
        _train(setup, scratch, "batch", note, val=False, save=False, **options)
    steps, waits = np.diff(times)[2 * first_timed :].reshape(-1, 2).T
    wait = waits[np.diff(epochs)[2 * first_timed + 1 :: 2] == 0].mean()
    return {"first": times[1] - times[0], "step": steps.mean(), "whole": steps.mean() + wait, "wait": wait}


def _train(setup: Setup, scratch: Path, unit: str, at_start_and_end: Callable[[Any], None], **options: Any) -> YOLO:
    def callback(running: Any) -> None:
        if setup.device == "cpu":
            torch.set_num_threads(1)
        at_start_and_end(running)

    # Its check of mixed precision refuses a CPU. On a GPU it would download a model, even when told to stay offline.
    if setup.device == "cuda":
        trainer.check_amp = lambda model: True
    SETTINGS.update(mlflow=False, raytune=False, tensorboard=False)  # it would log to each one that is installed
    (USER_CONFIG_DIR / "Arial.ttf").touch()  # it would download this font, which only its plots use
    model = YOLO(MODELS[setup.model] if setup.weights == "none" else setup.weights, task="detect")
    for moment in ("start", "end"):
        model.add_callback(f"on_train_{unit}_{moment}", callback)
    options |= {"epochs": setup.epochs, "imgsz": setup.image_size, "batch": setup.batch_size, "seed": setup.seed}
    options |= {"device": setup.device, "workers": setup.loader_processes, "cache": setup.cached, "plots": False}
    model.train(data=write_yolo(Dataset.open(setup.data), scratch), project=scratch, **options)
    return model

"""Ultralytics' own trainer, with its defaults, from scratch."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ultralytics import YOLO
from ultralytics.engine import trainer

from benchmarks.exported import write_yolo
from benchmarks.sides import Setup
from benchmarks.stopwatch import WARM_UP_STEPS, now
from oxherd.data.dataset import Dataset
from oxherd.evaluation.metrics import ScoredImage, score

MODELS = {"nano": "yolo11n.yaml", "s": "yolov8s.yaml"}


class Enough(Exception):
    pass


def accuracy(setup: Setup, scratch: Path) -> dict[str, float]:
    """Its best.pt, under our scorer."""
    times, images, dataset = [], [], Dataset.open(setup.data)
    model = _train(setup, scratch, "epoch", lambda: times.append(time.process_time()))
    for record in dataset.split("val"):
        found = model.predict(record.decode(), conf=0.001, imgsz=setup.image_size, verbose=False)[0].boxes
        truth = record.boxes, record.labels, record.areas, record.crowd, record.difficult
        images.append(ScoredImage(*truth, found.xyxy.numpy(), found.cls.long().numpy(), found.conf.numpy()))
    return {"AP": score(images, dataset.classes).metrics["AP"], "seconds": float(np.diff(times)[::2].sum())}


def speed(setup: Setup, scratch: Path) -> dict[str, float]:
    """Medians, so that the pauses between its epochs do not count against it."""
    times = []

    def note() -> None:
        times.append(now(setup))
        if len(times) > 2 * (WARM_UP_STEPS + setup.steps):
            raise Enough

    with suppress(Enough):
        _train(setup, scratch, "batch", note, val=False, save=False)
    steps, waits = np.diff(times)[2 * WARM_UP_STEPS :].reshape(-1, 2).T
    wait = waits[waits < np.quantile(waits, 0.9)].mean()
    return {"step": float(np.median(steps)), "whole": float(np.median(steps) + wait), "wait": float(wait)}


def _train(setup: Setup, scratch: Path, unit: str, at_start_and_end: Callable[[], None], **options: Any) -> YOLO:
    def callback(_: Any) -> None:
        if setup.device == "cpu":
            torch.set_num_threads(1)
        at_start_and_end()

    trainer.check_amp = lambda model: True  # it would download a model, even when told to stay offline
    model = YOLO(MODELS[setup.model])
    for moment in ("start", "end"):
        model.add_callback(f"on_train_{unit}_{moment}", callback)
    options |= {"epochs": setup.epochs, "imgsz": setup.image_size, "batch": setup.batch_size, "seed": setup.seed}
    options |= {"device": setup.device, "workers": setup.loader_processes, "cache": setup.cached, "plots": False}
    model.train(data=write_yolo(Dataset.open(setup.data), scratch), project=scratch, **options)
    return model

"""Timing that every side shares. Results are in seconds."""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch

from benchmarks.sides import Setup
from oxherd.data.dataset import Dataset

WARM_UP_STEPS = 3


def now(setup: Setup) -> float:
    if setup.device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def time_training(batches: Iterator[Any], step: Callable[[Any], object], setup: Setup) -> dict[str, float]:
    """A step alone, and a whole one with its loading. `wait` is the difference: the time that the device idles."""
    warm_up = WARM_UP_STEPS
    if setup.device == "cuda":  # as long again, to meet every shape and to use up the batches loaded meanwhile
        warm_up += setup.steps
    _fill_cache(batches, setup)
    for batch in islice(batches, warm_up):
        step(batch)
    start, kept = now(setup), []
    for batch in islice(batches, setup.steps):
        step(batch)
        kept = [*kept[-7:], batch]
    middle = now(setup)
    for number in range(setup.steps):
        step(kept[number % len(kept)])
    whole, alone = (middle - start) / setup.steps, (now(setup) - middle) / setup.steps
    return {"step": alone, "whole": whole, "wait": max(whole - alone, 0)}


def time_loader(batches: Iterator[Any], setup: Setup) -> dict[str, float]:
    _fill_cache(batches, setup)
    start = time.perf_counter()
    for _ in islice(batches, setup.steps):
        pass
    return {"image": (time.perf_counter() - start) / (setup.steps * setup.batch_size)}


def _fill_cache(batches: Iterator[Any], setup: Setup) -> None:
    epochs = 2 if setup.cached else 0  # ours fills as it goes
    for _ in islice(batches, 1 + epochs * len(Dataset.open(setup.data).split("train")) // setup.batch_size):
        pass

"""Timing that every side shares. Results are in seconds."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch

from benchmarks.sides import Setup
from oxherd.data.dataset import Dataset

BATCHES_AHEAD = 2  # for each loader process, in torch and in Oxherd


def now(setup: Setup) -> float:
    if setup.device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


@contextmanager
def gpu_use(setup: Setup) -> Iterator[list[float]]:
    """The driver's own figure, which `nvidia-smi` shows, ten times a second. Another process asks, free of the GIL."""
    samples: list[float] = []
    if setup.device != "cuda":
        yield samples
        return
    gpu = f"--id=GPU-{torch.cuda.get_device_properties().uuid}"
    query = ["nvidia-smi", gpu, "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as sampler:
        try:
            yield samples
        finally:
            sampler.terminate()
        samples.extend(int(line) / 100 for line in sampler.communicate()[0].split())


def time_training(batches: Iterator[Any], step: Callable[[Any], object], setup: Setup) -> dict[str, float]:
    """A step alone, and a whole one with its loading. `wait` is the difference: the time that the device idles."""
    began = now(setup)
    step(next(batches))
    first = now(setup) - began
    _tell("the first step", began)
    _fill_cache(batches, setup)
    for batch in islice(batches, warm_up_steps(setup)):
        step(batch)
    _tell("the warm-up", began)
    empty_the_buffer(batches, setup, BATCHES_AHEAD)
    for batch in islice(batches, setup.loader_processes):
        step(batch)
    start, kept = now(setup), []
    for batch in islice(batches, setup.steps):
        step(batch)
        kept = [*kept[-7:], batch]
    middle = now(setup)
    _tell("the steps with loading", began)
    for number in range(setup.steps):
        step(kept[number % len(kept)])
    whole, alone = (middle - start) / setup.steps, (now(setup) - middle) / setup.steps
    return {"first": first, "step": alone, "whole": whole, "wait": max(whole - alone, 0)}


def warm_up_steps(setup: Setup) -> int:
    return 15 if setup.device == "cuda" else 3  # a GPU must meet every shape


def empty_the_buffer(batches: Iterator[Any], setup: Setup, batches_ahead: int) -> None:
    """Batches that were loaded during the warm-up would hide a slow loader. One untimed round of steps must follow.

    The loaders then deliver together, once a round. A loader that keeps up has its next round ready in time.
    """
    for _ in islice(batches, batches_ahead * setup.loader_processes):
        pass


def time_loader(batches: Iterator[Any], setup: Setup) -> dict[str, float]:
    _fill_cache(batches, setup)
    start = time.perf_counter()
    for _ in islice(batches, setup.steps):
        pass
    return {"image": (time.perf_counter() - start) / (setup.steps * setup.batch_size)}


def _tell(stage: str, began: float) -> None:
    """It is shown if the side runs out of time."""
    print(f"After {time.perf_counter() - began:.0f} s of training it had finished {stage}.", file=sys.stderr)


def _fill_cache(batches: Iterator[Any], setup: Setup) -> None:
    epochs = 2 if setup.cached else 0  # ours fills as it goes
    for _ in islice(batches, 1 + epochs * len(Dataset.open(setup.data).split("train")) // setup.batch_size):
        pass

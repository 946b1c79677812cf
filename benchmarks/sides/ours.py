"""Oxherd's loop, without Ray or MLflow."""

import statistics
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.sides import Setup
from benchmarks.stopwatch import gpu_use, now, time_loader, time_training
from benchmarks.workloads import SIDE, loss_inputs, time_losses
from oxherd.config.resolve import resolve
from oxherd.data.dataset import Dataset
from oxherd.model.megvii import read_megvii_checkpoint
from oxherd.training.events import Evaluated, Notice, Started, Stepped
from oxherd.training.feed import training_batches
from oxherd.training.job import Job
from oxherd.training.loop import train
from oxherd.training.placement import Placement
from oxherd.training.process import tuned_process
from oxherd.training.state import State
from oxherd.training.step import Stepper, stepper_for
from oxherd.training.world import World
from oxherd_models.boxes import Targets
from oxherd_models.decode import Predictions
from oxherd_models.grid import make_grid
from oxherd_models.loss import yolox_loss
from oxherd_models.simota import SimOTA

SHARED_SETTINGS = ("data", "model", "image_size", "batch_size", "epochs", "weights", "seed")
UNTIL_EXIT = ExitStack()


def start(setup: Setup, scratch: Path, **settings: Any) -> tuple[State, World]:
    dataset, world = Dataset.open(setup.data), World(device=torch.device(setup.device))
    config = resolve({key: getattr(setup, key) for key in SHARED_SETTINGS} | settings, len(dataset.split("train")))
    pretrained = None if setup.weights == "none" else read_megvii_checkpoint(Path(setup.weights))
    UNTIL_EXIT.enter_context(tuned_process(1, world.device, config.precision))
    placement = Placement(setup.device, loader_processes=setup.loader_processes)
    return State(Job(config, dataset, pretrained, str(scratch), placement=placement), world.device), world


def accuracy(setup: Setup, scratch: Path, **settings: Any) -> dict[str, float]:
    best = seconds = since = 0.0
    state, world = start(setup, scratch, **settings)
    for event in train(state, world):
        if isinstance(event, Stepped):
            seconds += time.process_time() - since
        if isinstance(event, Started | Stepped | Evaluated):
            since = time.process_time()
        if isinstance(event, Evaluated):
            best = max(best, event.scores.metrics["AP"])
    return {"AP": best, "seconds": seconds}


def bare(setup: Setup, scratch: Path) -> dict[str, float]:
    """A run's loading and steps, and nothing else."""
    state, world = start(setup, scratch)
    schedule = state.job.schedule
    take_step, batches, began = Stepper(state, world), batches_of(state, world), time.perf_counter()
    for step, batch in enumerate(batches):
        take_step([batch], schedule.lr_scale(step), schedule.is_plain(step))
    return {"seconds": time.perf_counter() - began}


def speed(setup: Setup, scratch: Path, **settings: Any) -> dict[str, float]:
    state, world = start(setup, scratch, **settings)
    take_step = stepper_for(state, world, sys.exit)  # a notice would mean that something else is being timed
    return time_training(batches_of(state, world), lambda batch: take_step([batch], 0.1, plain=False), setup)


def whole_run(setup: Setup, scratch: Path, **settings: Any) -> dict[str, float]:
    """The loop with its evaluations and checkpoints. `busy` is the share of its time in which the GPU ran a kernel."""
    state, world = start(setup, scratch, **settings)
    began, first_step = time.perf_counter(), None
    with gpu_use(setup) as samples:
        for event in train(state, world):
            if isinstance(event, Notice):
                sys.exit(event.text)
            if isinstance(event, Stepped) and first_step is None:
                first_step = now(setup) - began
    seconds = time.perf_counter() - began
    images = state.progress.steps * setup.batch_size
    busy = {"busy": statistics.mean(samples)} if setup.device == "cuda" else {}
    return {"first": first_step, "seconds": seconds, "images": images, "AP": state.progress.best_fitness} | busy


def loader(setup: Setup, scratch: Path) -> dict[str, float]:
    settings = {"recipe": "paper", "augment.multiscale_down": 0, "augment.multiscale_up": 0}
    return time_loader(
        batches_of(*start(setup, scratch, **settings | ({} if setup.cached else {"image_cache": 0}))), setup
    )


def loss(setup: Setup, scratch: Path, rule: str) -> dict[str, float]:
    grid, simota = make_grid(SIDE, SIDE), SimOTA("center", 1.5) if rule == "center" else SimOTA()

    def prepare(box_count: int) -> Any:
        raw, boxes, labels = loss_inputs(box_count)
        parts = (part.contiguous().requires_grad_() for part in (raw[..., :4], raw[..., 4], raw[..., 5:]))
        return partial(yolox_loss, Predictions(*parts), Targets(boxes, labels), grid, simota, 5, 0)

    return time_losses(prepare)


def batches_of(state: State, world: World) -> Any:
    return training_batches(state, world)

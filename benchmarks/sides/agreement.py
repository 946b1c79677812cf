"""How far a device's results are from the CPU's, and how far the fast step is from the ordinary one."""

import sys
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.sides import Setup
from benchmarks.sides.ours import batches_of, start
from oxherd.data.sampling.loader import Batch
from oxherd.evaluation.scoring import detect_in_split
from oxherd.model.detector import Detector
from oxherd.model.devices import cudnn_settings
from oxherd.training.checkpoint import Snapshot, restore
from oxherd.training.loop import train
from oxherd.training.replay import changes_by_kind
from oxherd.training.state import State
from oxherd.training.step import Stepper, stepper_for
from oxherd_models.boxes import Targets
from oxherd_models.grid import make_grid
from oxherd_models.simota import BACKGROUND, SimOTA, assign

STEPS = 30
ROUNDING_IN_FLOAT32 = 1e-3
WITH_AN_AVERAGE = {"optim.ema_decay": 0.9, "optim.ema_ramp_steps": 5}


def with_the_cpu(setup: Setup, scratch: Path) -> dict[str, float]:
    """The CPU's outputs are in float64. In float32 they are off by 0.1 to 0.2%, which is far more than a GPU's are."""
    expected = _first_step(replace(setup, device="cpu"), scratch, torch.float64)
    actual = _first_step(setup, scratch, torch.float32)
    positive = (expected["matches"] != BACKGROUND) | (actual["matches"] != BACKGROUND)
    return {
        **{key: _distance(actual[key], expected[key]) for key in ("outputs, fp32", "loss, fp32", "gradients, fp32")},
        **{key: _distance(actual[key], expected["loss, fp32"]) for key in ("loss, bf16", "loss, fp16")},
        "cells assigned differently": float((actual["matches"] != expected["matches"]).sum() / positive.sum()),
        "batches changed by the transfer": float((actual["pixels"] != expected["pixels"]).sum()),
    }


def with_the_ordinary_step(setup: Setup, scratch: Path, **settings: Any) -> dict[str, float]:
    """The step as these settings give it, through the warm-up and into the last phase.

    Runs drift apart by rounding alone, so every step starts from one state. Rounding to 16 bits also changes an update
    by much, so the step's distance from one in float32 is given as a multiple of the ordinary step's distance.
    Each figure is that of the worst kind of tensor: weights, BatchNorm's statistics, the optimisers' or the average.
    """
    settings = WITH_AN_AVERAGE | settings
    exact, world = start(setup, scratch, **settings | {"precision": "fp32"})
    ordinary, fast = (start(setup, scratch, **settings)[0] for _ in range(2))
    losses, errors = [], defaultdict(list)  # for each kind of tensor, a row for each step
    with closing(stepper_for(fast, world, sys.exit)) as fast_step:
        exact_step, ordinary_step = Stepper(exact, world), Stepper(ordinary, world)
        for step, batch in enumerate(islice(batches_of(exact, world), STEPS)):
            arguments = [batch], (step + 1) / STEPS, step >= 20
            before = {name: tensor.clone() for name, tensor in exact.tensors().items()}
            for state in (ordinary, fast):
                torch._foreach_copy_(list(state.tensors().values()), list(before.values()))
            with cudnn_settings(allow_tf32=False, search=False):
                totals = [exact_step(*arguments)]
            totals += [ordinary_step(*arguments), fast_step(*arguments)]
            if all(each.any() for each in totals):
                losses.append(_distance(_loss(totals[2]), _loss(totals[0])))
                right, usual, actual = (changes_by_kind(state.tensors(), before) for state in (exact, ordinary, fast))
                for kind in (kind for kind, change in right.items() if change.any()):
                    pairs = (actual, right), (usual, right), (actual, usual)
                    errors[kind].append([_distance(first[kind], second[kind]) for first, second in pairs])
        if world.device.type == "cuda":
            torch.cuda.set_sync_debug_mode("error")  # a step that waits for the device now raises
            fast_step(*arguments)
            torch.cuda.set_sync_debug_mode("default")
    fast_error, usual_error, difference = np.array([np.mean(rows, 0) for rows in errors.values()]).T  # [kinds]
    uncompiled = {} if fast.job.config.compile == "always" else {"difference from the ordinary step": difference.max()}
    return uncompiled | {
        "loss, worst step": max(losses),
        "error, over the ordinary step's": (fast_error / usual_error.clip(ROUNDING_IN_FLOAT32)).max(),
        "steps skipped": STEPS - len(losses),
        "weights changed by a checkpoint": _changed_by_a_checkpoint(fast, start(setup, scratch, **settings)[0]),
    }


def in_predictions(setup: Setup, scratch: Path, **settings: Any) -> dict[str, float]:
    """The model is trained first. After only 30 steps, a CPU's own float32 boxes can be 0.4 px from exact ones."""
    state, world = start(setup, scratch, **settings)
    for _ in train(state, world):
        pass
    return {"boxes moved from the CPU's, in px": _box_shift(state, world.device)}


def _first_step(setup: Setup, scratch: Path, outputs_in: torch.dtype) -> dict[str, Tensor]:
    results = {}
    for precision in ("fp16", "bf16", "fp32"):
        state, world = start(setup, scratch, precision=precision)
        batches: list[Batch] = list(islice(batches_of(state, world), 8))
        results[f"loss, {precision}"] = _loss(Stepper(state, world).backward(batches[:1], l1_weight=1.0)[0])
    results["gradients, fp32"] = torch.cat([gradient.flatten() for gradient in state.optimizer.gradients])
    results["pixels"] = torch.stack([batch.images.sum() for batch in batches])

    images, boxes, labels = batches[0]
    predictions = state.network.to(outputs_in)(images.permute(0, 3, 1, 2).to(outputs_in))
    results["outputs, fp32"] = predictions.offsets.detach()
    grid = make_grid(*images.shape[1:3], world.device)
    results["matches"] = assign(predictions, Targets(boxes, labels), grid, SimOTA())
    return {key: tensor.cpu() for key, tensor in results.items()}


def _changed_by_a_checkpoint(state: State, resumed: State) -> float:
    restore(resumed, Snapshot.of(state).encode({}))
    pairs = zip(state.tensors().values(), resumed.tensors().values(), strict=True)
    return float(torch.stack([(saved != restored).sum() for saved, restored in pairs]).sum())


def _box_shift(state: State, device: torch.device) -> float:
    """From each of the CPU's ten surest boxes in an image, to the nearest of the device's."""
    dataset, shifts = state.job.dataset, []
    split = dataset.split("val")
    on_cpu, on_device = (
        detect_in_split(Detector(state.model(), each), split, dataset.classes, range(8), 0) for each in ("cpu", device)
    )
    for expected, actual in zip(on_cpu, on_device, strict=True):
        shifts.append(np.abs(expected.boxes[:10, None] - actual.boxes).max(2).min(1).max())
    return float(max(shifts))


def _distance(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def _loss(totals: Tensor) -> Tensor:
    return totals[:4].sum() / totals[4]

"""How far a device's results are from the CPU's in float32."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.sides import Setup
from benchmarks.sides.ours import batches_of, start
from oxherd.data.sampling.loader import Batch
from oxherd.training.checkpoint import Snapshot, restore
from oxherd.training.loop import evaluate
from oxherd.training.step import Stepper
from oxherd_models.boxes import Targets
from oxherd_models.grid import make_grid
from oxherd_models.simota import BACKGROUND, SimOTA, assign


def differences(setup: Setup, scratch: Path) -> dict[str, float]:
    torch.backends.cudnn.allow_tf32 = False
    setup = replace(setup, loader_processes=min(setup.loader_processes, 2))
    expected, actual = (_results(replace(setup, device=device), scratch) for device in ("cpu", setup.device))
    positive = (expected["matches"] != BACKGROUND) | (actual["matches"] != BACKGROUND)

    def distance(key: str, reference: str | None = None) -> float:
        return float((actual[key] - expected[reference or key]).norm() / expected[reference or key].norm())

    return {
        **{key: distance(key) for key in ("outputs, fp32", "loss, fp32", "gradients, fp32", "loss after three steps")},
        **{key: distance(key, "loss, fp32") for key in ("loss, bf16", "loss, fp16")},
        "cells assigned differently": float((actual["matches"] != expected["matches"]).sum() / positive.sum()),
        "batches changed by the transfer": float((actual["pixels"] != expected["pixels"]).sum()),
        **{key: float(actual[key]) for key in ("steps skipped", "weights changed by a checkpoint")},
    }


def _results(setup: Setup, scratch: Path) -> dict[str, Tensor]:
    results = {}
    for precision in ("fp16", "bf16", "fp32"):
        state, world = start(setup, scratch, precision=precision, **{"optim.ema_decay": 0.9})
        batches: list[Batch] = list(islice(batches_of(state, world), 8))
        stepper = Stepper(state, world)
        results[f"loss, {precision}"] = _loss(stepper.backward(batches[:1], plain=True)[0])
    results["gradients, fp32"] = torch.cat([gradient.flatten() for gradient in state.optimizer.gradients])
    results["pixels"] = torch.stack([batch.images.sum() for batch in batches])
    state.network.zero_grad()

    images, boxes, labels = batches[0]
    predictions = state.network(images.permute(0, 3, 1, 2))
    results["outputs, fp32"] = predictions.offsets.detach()
    grid = make_grid(setup.image_size, setup.image_size, world.device)
    results["matches"] = assign(predictions, Targets(boxes, labels), grid, SimOTA())

    if world.device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")  # a step that waits for the device now raises
    totals = [stepper([batch], 0.01, plain=False) for batch in batches[:4]]
    if world.device.type == "cuda":
        torch.cuda.set_sync_debug_mode("default")
    results["loss after three steps"], results["steps skipped"] = _loss(totals[-1]), state.skipped_steps

    resumed, _ = start(setup, scratch, **{"optim.ema_decay": 0.9})
    restore(resumed, Snapshot.of(state).encode({}))
    pairs = zip(state.tensors().values(), resumed.tensors().values(), strict=True)
    changed = [(saved != restored).sum() for saved, restored in pairs]
    results["weights changed by a checkpoint"] = torch.stack(changed).sum()
    evaluate(resumed, world)
    return {key: tensor.cpu() for key, tensor in results.items()}


def _loss(totals: Tensor) -> Tensor:
    return totals[:4].sum() / totals[4]

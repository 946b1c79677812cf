"""One optimiser step. The host never reads a value here, so it can run ahead of the device."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from oxherd.data.sampling.loader import Batch
from oxherd.training.acceleration import compute_dtype
from oxherd.training.batch_norm import fixes_statistics, share_statistics, shares_statistics
from oxherd.training.feed import with_few_shapes
from oxherd.training.state import State
from oxherd.training.world import World
from oxherd_models.blocks import BATCH_NORM_MOMENTUM
from oxherd_models.boxes import PADDING, Targets
from oxherd_models.grid import make_grid
from oxherd_models.loss import LossSums, yolox_loss
from oxherd_models.simota import SimOTA

TOTALS = (*LossSums._fields, "boxes")  # what a step returns, each summed over the global batch
MOST_COMPILED_SHAPES = 256
STEPS_TO_DOUBLE_LOSS_SCALE = 2000
STATISTICS_MOMENTUM_PER_LR = 30  # gives BatchNorm its usual momentum at a rate of 1e-3


class Stepper:
    def __init__(self, state: State, world: World, compiled: bool = False) -> None:
        self._state, self._world, self._config = state, world, state.job.config
        self._schedule = state.job.schedule
        self._simota = SimOTA(**self._config.assign.model_dump())
        self._dtype = compute_dtype(self._config.precision, world)
        state.optimizer.share_work(world, self._dtype)
        self._grid = functools.cache(lambda height, width: make_grid(height, width, world.device))
        if is_shared := shares_statistics(self._schedule, world):
            share_statistics(state.network, world)
        norms = [layer for layer in state.network.modules() if isinstance(layer, nn.BatchNorm2d) and layer.training]
        for layer in norms:
            layer.momentum = 1.0  # it only measures. The running average, whose momentum varies, is taken here
        self._norms = norms
        self._statistics = [buffer for layer in norms for buffer in layer.buffers() if buffer.is_floating_point()]
        self._network: nn.Module = state.network
        if world.size > 1:
            # DDP rearranges its buckets after its first step, unless it looks for unused parameters. With three terms
            # or more that changes how sums round, so a resumed run's first step would differ from an unbroken one's.
            fixed_buckets = world.device.type == "cpu" and world.size > 2
            self._network = DistributedDataParallel(
                state.network,
                broadcast_buffers=False,
                gradient_as_bucket_view=True,
                find_unused_parameters=fixed_buckets,
            )
        self._few_shapes = compiled or world.device.type == "cuda"
        # Shared statistics would break the graph at every layer.
        self._forward = _compiled(self._network) if compiled and not is_shared else self._network
        self._yolox_loss = _compiled(yolox_loss) if compiled else yolox_loss

    def __call__(self, batches: Sequence[Batch], lr_scale: float, plain: bool) -> Tensor:
        """The batches are on the device. Returns the TOTALS, which are all 0 if the step was skipped."""
        state = self._state
        if is_fixed := fixes_statistics(self._schedule, self._world, state.progress.steps):
            for layer in self._norms:
                layer.eval()
        statistics_before = self._flat_statistics()
        totals, statistics = self.backward(batches, plain)

        gradients = state.optimizer.gradients
        norm = nn.utils.get_total_norm(gradients)
        skip = ~(norm.isfinite() & totals.isfinite().all() & statistics.isfinite().all())  # the same on every worker
        if limit := self._config.optim.max_grad_norm:
            torch._foreach_mul_(gradients, (limit / norm).clamp(max=1))
        state.optimizer.step(lr_scale, skip)
        if self._statistics and not is_fixed:
            kept = torch.where(skip, statistics_before, statistics_before.lerp(statistics, self._momentum(lr_scale)))
            torch._foreach_copy_(self._statistics, kept.split([len(buffer) for buffer in self._statistics]))

        state.skipped_steps.add_(skip)
        state.skipped_in_a_row.add_(1).mul_(skip)
        if self._dtype == torch.float16:
            state.loss_scale.mul_(torch.where(skip, 0.5, 2 ** (1 / STEPS_TO_DOUBLE_LOSS_SCALE)))
        state.progress.steps += 1
        if state.average:
            state.average.update(state.progress.steps)
        return torch.where(skip, 0, totals)

    def backward(self, batches: Sequence[Batch], plain: bool) -> tuple[Tensor, Tensor]:
        """Leaves the gradients of the global batch's loss. Returns the TOTALS, and the workers' mean statistics."""
        loss_scale = self._state.loss_scale if self._dtype == torch.float16 else 1.0
        totals = torch.zeros(len(TOTALS), device=self._world.device)
        measured = []
        for index, batch in enumerate(batches):
            with contextlib.ExitStack() as context:
                if isinstance(self._network, DistributedDataParallel) and index < len(batches) - 1:
                    context.enter_context(self._network.no_sync())
                sums, boxes = self._loss(batch, plain)
                (sums.total * loss_scale).backward()
            totals += torch.stack([*sums, boxes]).detach()
            measured.append(self._flat_statistics())

        # Averaging BatchNorm's statistics here keeps every worker's state equal, so any one can be saved.
        shared = self._world.sum(torch.cat([totals, torch.stack(measured).mean(0) / self._world.size]))
        totals, statistics = shared[: len(TOTALS)], shared[len(TOTALS) :]
        # Only now are the positives of all passes and workers known. DDP's mean gradient goes back to being a sum.
        positives = totals[TOTALS.index("positives")].clamp(min=1)
        torch._foreach_mul_(self._state.optimizer.gradients, self._world.size / (positives * loss_scale))
        return totals, statistics

    def _loss(self, batch: Batch, plain: bool) -> tuple[LossSums, Tensor]:
        device, weights = self._world.device, self._config.loss
        images, boxes, labels = with_few_shapes(batch) if self._few_shapes else batch
        with contextlib.nullcontext() if self._dtype == torch.float32 else torch.autocast(device.type, self._dtype):
            predictions = self._forward(images.permute(0, 3, 1, 2))
        l1_weight = weights.l1_weight if plain else 0.0
        grid = self._grid(*images.shape[1:3])
        targets = Targets(boxes, labels if weights.ignore_crowds else labels.clamp(min=PADDING))
        sums = self._yolox_loss(predictions, targets, grid, self._simota, weights.box_weight, l1_weight)
        return sums, targets.is_target.sum().float()

    def _momentum(self, lr_scale: float) -> float:
        """Running statistics that lag behind the weights spoil evaluations, and with them pruning and early stopping.

        They lag at the start, when they fit other data or none, and while Muon or AdamW moves the weights fast.
        """
        optim = self._config.optim
        for_speed = 0 if optim.name == "sgd" else min(STATISTICS_MOMENTUM_PER_LR * optim.lr * lr_scale, 0.5)
        return max(BATCH_NORM_MOMENTUM, 4 / (4 + self._state.progress.steps), for_speed)

    def _flat_statistics(self) -> Tensor:
        return torch.cat(self._statistics) if self._statistics else torch.zeros(0, device=self._world.device)


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The network and the loss are compiled apart, so that another number of boxes recompiles only the loss."""
    torch._dynamo.config.recompile_limit = MOST_COMPILED_SHAPES
    torch._dynamo.config.suppress_errors = True  # a node without a C compiler still trains
    return torch.compile(function, dynamic=False)

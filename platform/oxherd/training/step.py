"""One optimiser step. On a GPU the host never reads a value here, so the step can be recorded and replayed."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from oxherd.data.dataset import Dataset
from oxherd.data.sampling.loader import Batch
from oxherd.notices import notify
from oxherd.training.batch_norm import fixes_statistics, share_statistics, shares_statistics
from oxherd.training.compiling import Compiler, repays_compiling
from oxherd.training.cuda_graphs import CudaRecorder
from oxherd.training.feed import with_few_shapes
from oxherd.training.precision import compute_dtype
from oxherd.training.rates import Rates
from oxherd.training.replay import Replays
from oxherd.training.state import State
from oxherd.training.world import World
from oxherd_models.boxes import IGNORED, PADDING, Targets
from oxherd_models.grid import make_grid
from oxherd_models.loss import LossSums, yolox_loss
from oxherd_models.simota import SimOTA

TOTALS = (*LossSums._fields, "boxes")  # what a step returns, each summed over the global batch
STEPS_TO_DOUBLE_LOSS_SCALE = 2000
MOST_WEIGHTS_TO_SUM_AT_ONCE = 30_000_000  # larger networks gain more from DDP, which sums during the backward pass


class Stepper:
    def __init__(
        self,
        state: State,
        world: World,
        compiled: bool = False,
        recorder: CudaRecorder | None = None,
        tell: Callable[[str], None] = notify,
    ) -> None:
        is_shared = shares_statistics(state.job.schedule, world)
        is_large = sum(weights.numel() for weights in state.network.parameters()) > MOST_WEIGHTS_TO_SUM_AT_ONCE
        # Shared statistics and DDP both talk to other workers in the middle of the backward pass.
        can_replay = world.size == 1 or not (is_shared or is_large)
        self._replays = Replays(state, recorder, tell) if recorder and can_replay else None
        if self._replays:
            world = replace(world, all_reduce=self._replays.all_reduce)
        self._state, self._world, self._config = state, world, state.job.config
        self._rates = Rates.on(world.device)
        self._dtype = compute_dtype(self._config.precision, world)
        state.optimizer.share_work(world, self._dtype)
        self._grid = functools.cache(lambda height, width: make_grid(height, width, world.device))
        if is_shared:
            share_statistics(state.network, world)
        norms = [layer for layer in state.network.modules() if isinstance(layer, nn.BatchNorm2d) and layer.training]
        for layer in norms:
            layer.momentum = 1.0  # it only measures. The running average, whose momentum varies, is taken here
        self._norms = norms
        self._statistics = [buffer for layer in norms for buffer in layer.buffers() if buffer.is_floating_point()]
        self._few_shapes = compiled or bool(recorder) or world.device.type != "cpu"
        self._simota = SimOTA(**self._config.assign.model_dump(), fixed_shapes=self._few_shapes)
        self._yolox_loss, self._undeclared = yolox_loss, _undeclared_classes(state.job.dataset, world.device)
        if compiled:
            self._compile(Compiler(self._config.compile, tell), is_shared)
        self._network: nn.Module = state.network
        if world.size > 1 and not self._replays:
            # DDP rearranges its buckets after its first step, unless it looks for unused parameters. With three terms
            # or more that changes how sums round, so a resumed run's first step would differ from an unbroken one's.
            fixed_buckets = world.device.type == "cpu" and world.size > 2
            with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch 2.11 lacks the newer name
                self._network = DistributedDataParallel(
                    state.network,
                    broadcast_buffers=False,
                    gradient_as_bucket_view=True,
                    find_unused_parameters=fixed_buckets,
                )

    def __call__(self, batches: Sequence[Batch], lr_scale: float, plain: bool) -> Tensor:
        """The batches are on the device. Returns the TOTALS, which are all 0 if the step was skipped."""
        progress = self._state.progress
        if is_fixed := fixes_statistics(self._state.schedule, self._world, progress.steps):
            for layer in self._norms:
                layer.eval()
        self._rates.set(self._config, progress.steps, lr_scale, plain)
        if self._few_shapes:
            batches = [with_few_shapes(batch) for batch in batches]
        step = functools.partial(self._on_device, fixed_statistics=is_fixed)
        totals = self._replays.run(step, batches, variant=is_fixed) if self._replays else step(batches)
        progress.steps += 1
        return totals

    def close(self) -> None:
        if self._replays:
            self._replays.close()

    def _compile(self, compiler: Compiler, has_shared_statistics: bool) -> None:
        """The network and the loss apart, so that another number of boxes compiles only the loss again."""
        if has_shared_statistics:
            compiler.give_up("each worker has so few images that they share BatchNorm's statistics in every layer")
        network = self._state.network
        network.forward, self._yolox_loss = compiler(network.forward), compiler(yolox_loss)  # type: ignore[method-assign]

    def _on_device(self, batches: Sequence[Batch], fixed_statistics: bool) -> Tensor:
        """It changes only tensors of the state, and only in place."""
        state, rates = self._state, self._rates
        statistics_before = self._flat_statistics()
        totals, statistics = self.backward(batches, rates.l1_weight)

        gradients = state.optimizer.gradients
        norm = nn.utils.get_total_norm(gradients)
        skip = ~(norm.isfinite() & totals.isfinite().all() & statistics.isfinite().all())  # the same on every worker
        if limit := self._config.optim.max_grad_norm:
            torch._foreach_mul_(gradients, (limit / norm).clamp(max=1))
        state.optimizer.step(rates.lr_scale, skip)
        if self._statistics and not fixed_statistics:
            kept = torch.where(skip, statistics_before, statistics_before.lerp(statistics, rates.statistics_momentum))
            torch._foreach_copy_(self._statistics, kept.split([len(buffer) for buffer in self._statistics]))

        state.skipped_steps.add_(skip)
        state.skipped_in_a_row.add_(1).mul_(skip)
        if self._dtype == torch.float16:
            state.loss_scale.mul_(torch.where(skip, 0.5, 2 ** (1 / STEPS_TO_DOUBLE_LOSS_SCALE)))
        if state.average:
            state.average.update(rates.ema_momentum)
        return torch.where(skip, 0, totals)

    def backward(self, batches: Sequence[Batch], l1_weight: Tensor | float) -> tuple[Tensor, Tensor]:
        """Leaves the gradients of the global batch's loss. Returns the TOTALS, and the workers' mean statistics."""
        loss_scale = self._state.loss_scale if self._dtype == torch.float16 else 1.0
        totals = torch.zeros(len(TOTALS), device=self._world.device)
        measured = []
        self._state.optimizer.clear_gradients()
        for index, batch in enumerate(batches):
            with contextlib.ExitStack() as context:
                if isinstance(self._network, DistributedDataParallel) and index < len(batches) - 1:
                    context.enter_context(self._network.no_sync())
                sums, boxes = self._loss(batch, l1_weight)
                (sums.total * loss_scale).backward()
            totals += torch.stack([*sums, boxes]).detach()
            measured.append(self._flat_statistics())

        # Averaging BatchNorm's statistics here keeps every worker's state equal, so any one can be saved.
        statistics, gradients = torch.stack(measured).mean(0) / self._world.size, self._state.optimizer.gradients
        uses_ddp = isinstance(self._network, DistributedDataParallel)
        self._world.sum_all([totals, statistics] if uses_ddp else [totals, statistics, *gradients])
        # Only now are the positives of all passes and workers known. DDP's mean gradient goes back to being a sum.
        positives = totals[TOTALS.index("positives")].clamp(min=1)
        torch._foreach_mul_(gradients, (self._world.size if uses_ddp else 1) / (positives * loss_scale))
        return totals, statistics

    def _loss(self, batch: Batch, l1_weight: Tensor | float) -> tuple[LossSums, Tensor]:
        device, weights = self._world.device, self._config.loss
        images, boxes, labels = batch
        with contextlib.nullcontext() if self._dtype == torch.float32 else torch.autocast(device.type, self._dtype):
            predictions = self._network(images.permute(0, 3, 1, 2))
        grid = self._grid(*images.shape[1:3])
        if not weights.ignore_crowds:
            labels = torch.where(labels == IGNORED, PADDING, labels)
        targets = Targets(boxes, labels, self._undeclared)
        sums = self._yolox_loss(predictions, targets, grid, self._simota, weights.box_weight, l1_weight)
        return sums, targets.is_target.sum().float()

    def _flat_statistics(self) -> Tensor:
        return torch.cat(self._statistics) if self._statistics else torch.zeros(0, device=self._world.device)


def _undeclared_classes(dataset: Dataset, device: torch.device) -> Tensor | None:
    """[sources, classes], unless every source labels every class."""
    table = [[label in place.origin.undeclared for label in range(len(dataset.classes))] for place in dataset.places]
    return torch.tensor(table, device=device) if any(map(any, table)) else None


def stepper_for(state: State, world: World, tell: Callable[[str], None]) -> Stepper:
    """As the run's settings ask."""
    job = state.job
    replays = world.device.type == "cuda" and job.config.cuda_graphs
    recorder = CudaRecorder(world.device, job.placement.gpu_share) if replays else None
    compiled = repays_compiling(job.config, state.schedule.steps - state.progress.steps, world)
    return Stepper(state, world, compiled, recorder, tell)

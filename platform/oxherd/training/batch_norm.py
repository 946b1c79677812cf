"""BatchNorm when a pass has too few images.

The network then learns to rely on each pass's own noisy statistics, and scores far less with the running ones. Several
workers can pool their passes. Where that is not enough, the run ends on the running statistics, and so adapts to them.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oxherd.config.schema import FEWEST_IMAGES_IN_A_PASS
from oxherd.training.schedule import Schedule
from oxherd.training.world import World
from oxherd_models.blocks import Conv

FEWEST_UNSHARED_ON_A_CPU = 4  # from here on, the waits in every layer cost a CPU more than sharing gains
STEPS_TO_ADAPT = 500
# With fixed statistics nothing undoes a step that scales a layer up, so higher rates than these do harm.
STABLE_MUON_LR = 3e-3
STABLE_LR_SCALE = 0.1  # of AdamW's or SGD's peak


def shares_statistics(schedule: Schedule, world: World) -> bool:
    fewest = FEWEST_UNSHARED_ON_A_CPU if world.device.type == "cpu" else FEWEST_IMAGES_IN_A_PASS
    return world.size > 1 and _images_in_a_pass(schedule, world) < fewest


def fixes_statistics(schedule: Schedule, world: World, step: int) -> bool:
    """For the second half of a short run or the last tenth of a long one, once the rate is low enough."""
    config = schedule.config
    images = _images_in_a_pass(schedule, world) * (world.size if shares_statistics(schedule, world) else 1)
    first_step = schedule.steps - min(schedule.steps // 2, max(STEPS_TO_ADAPT, schedule.steps // 10))
    if images >= FEWEST_IMAGES_IN_A_PASS or step < max(first_step, config.optim.warmup_steps):
        return False
    stable = STABLE_MUON_LR / config.optim.lr if config.optim.name == "muon" else STABLE_LR_SCALE
    for_noisy_steps = min(config.batch_size / FEWEST_IMAGES_IN_A_PASS, 1)
    return schedule.lr_scale(step) <= stable * for_noisy_steps


def share_statistics(network: nn.Module, world: World) -> None:
    for layer in list(network.modules()):
        if isinstance(layer, Conv) and layer.bn.training:
            layer.bn = SharedBatchNorm(layer.bn, world)


class SharedBatchNorm(nn.BatchNorm2d):
    """Over the passes of all workers, like torch's SyncBatchNorm but on a CPU too. Takes over a layer's tensors."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, layer: nn.BatchNorm2d, world: World) -> None:
        super().__init__(layer.num_features, layer.eps)
        self.load_state_dict(layer.state_dict(keep_vars=True), assign=True)
        self._world = world

    def forward(self, x: Tensor) -> Tensor:
        """Leaves what it measured in the running statistics, as a momentum of 1 does."""
        count = self._world.size * x.numel() // x.shape[1]
        with torch.no_grad():
            own_mean, own_variance = torch.batch_norm_update_stats(x, self.running_mean, self.running_var, 1.0)
            own_mean = own_mean.double()  # the variance is a small difference of large squares
            mean, square = self._world.sum(torch.stack([own_mean, own_variance + own_mean**2])) / self._world.size
            mean, variance = mean.float(), (square - mean**2).clamp(min=0).float()
            self.running_mean.copy_(mean)
            self.running_var.copy_(variance * count / (count - 1))
        return _Normalise.apply(x, self.weight, self.bias, mean, variance, self.eps, count, self._world)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *constants: Any
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, variance)
        ctx.eps, ctx.count, ctx.world = constants
        return F.batch_norm(x, mean, variance, weight, bias, eps=ctx.eps)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """The gradient with constant statistics, less what all workers' outputs send back through the statistics."""
        x, weight, mean, variance = ctx.saved_tensors
        inverse_std = (variance + ctx.eps).rsqrt()
        to_x, to_weight, to_bias = torch.ops.aten.native_batch_norm_backward(
            gradients[0], x, weight, mean, variance, mean, inverse_std, False, ctx.eps, [True, True, True]
        )
        slope, offset = ctx.world.sum(torch.stack([to_weight, to_bias])) * (weight * inverse_std / ctx.count)
        to_x -= F.batch_norm(x, mean, variance, slope, offset, eps=ctx.eps)
        return to_x, to_weight, to_bias, None, None, None, None, None


def _images_in_a_pass(schedule: Schedule, world: World) -> int:
    return schedule.config.batch_size // (world.size * schedule.passes)

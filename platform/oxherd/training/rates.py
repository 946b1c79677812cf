"""The numbers that change from step to step. They are tensors, because a recorded step would keep a float for ever."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from oxherd.config.schema import Config, OptimConfig
from oxherd_models.blocks import BATCH_NORM_MOMENTUM

STATISTICS_MOMENTUM_PER_LR = 30  # gives BatchNorm its usual momentum at a rate of 1e-3


class Rates(NamedTuple):
    lr_scale: Tensor
    statistics_momentum: Tensor
    ema_momentum: Tensor  # 1 - decay
    l1_weight: Tensor

    @classmethod
    def on(cls, device: torch.device) -> "Rates":
        return cls(*(torch.zeros((), device=device) for _ in cls._fields))

    def set(self, config: Config, step: int, lr_scale: float, plain: bool) -> None:
        optim = config.optim
        self.lr_scale.fill_(lr_scale)
        self.statistics_momentum.fill_(_statistics_momentum(optim, step, lr_scale))
        self.ema_momentum.fill_(1 - optim.ema_decay * (1 - math.exp(-(step + 1) / optim.ema_ramp_steps)))
        self.l1_weight.fill_(config.loss.l1_weight if plain else 0.0)


def _statistics_momentum(optim: OptimConfig, step: int, lr_scale: float) -> float:
    """Running statistics that lag behind the weights spoil evaluations, and with them pruning and early stopping.

    They lag at the start, when they fit other data or none, and while Muon or AdamW moves the weights fast.
    """
    for_speed = 0 if optim.name == "sgd" else min(STATISTICS_MOMENTUM_PER_LR * optim.lr * lr_scale, 0.5)
    return max(BATCH_NORM_MOMENTUM, 4 / (4 + step), for_speed)

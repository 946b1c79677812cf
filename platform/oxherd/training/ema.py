"""An exponential moving average of the weights and of BatchNorm's statistics."""

import math

import torch
from torch import nn


class MovingAverage:
    def __init__(self, network: nn.Module, decay: float, ramp_steps: int) -> None:
        live = network.state_dict()
        self.tensors = {key: tensor.clone() for key, tensor in live.items()}
        averaged = [key for key, tensor in live.items() if tensor.is_floating_point()]
        self._averages, self._live = [self.tensors[key] for key in averaged], [live[key] for key in averaged]
        self._decay, self._ramp_steps = decay, ramp_steps

    def update(self, steps_done: int) -> None:
        decay = self._decay * (1 - math.exp(-steps_done / self._ramp_steps))
        torch._foreach_lerp_(self._averages, self._live, 1 - decay)

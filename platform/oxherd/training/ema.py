"""An exponential moving average of the weights and of BatchNorm's statistics."""

import torch
from torch import Tensor, nn


class MovingAverage:
    def __init__(self, network: nn.Module) -> None:
        live = network.state_dict()
        self.tensors = {key: tensor.clone() for key, tensor in live.items()}
        averaged = [key for key, tensor in live.items() if tensor.is_floating_point()]
        self._averages, self._live = [self.tensors[key] for key in averaged], [live[key] for key in averaged]

    def update(self, momentum: Tensor) -> None:
        # With a tensor as its weight, `_foreach_lerp_` would launch a kernel for each layer.
        changes = torch._foreach_sub(self._live, self._averages)
        torch._foreach_mul_(changes, momentum)
        torch._foreach_add_(self._averages, changes)

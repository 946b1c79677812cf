"""Muon: momentum, orthogonalised so that every direction in a filter bank learns at the same speed.

torch.optim.Muon takes only matrices, one at a time, and cannot skip a step without the host reading a value.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from oxherd.training.parameter_group import ParameterGroup
from oxherd.training.world import World

NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # five rounds of this odd polynomial bring every singular value near 1


class Muon:
    """The filters in a parameter group must have one shape: they are stacked and updated together."""

    def __init__(self, groups: list[ParameterGroup], momentum: float) -> None:
        self._groups, self._momentum = groups, momentum
        self.world, self.dtype = World(), torch.float32  # who shares the orthogonalising, and its precision
        # Of the gradients. A group's stack is kept under its first parameter.
        self.averages = {group.parameters[0]: torch.zeros_like(_stack(group.parameters)) for group in groups}

    @torch.no_grad()
    def step(self, lr: Callable[[float], Tensor], skipped: Tensor) -> None:
        """`lr` turns a group's peak learning rate into this step's. `skipped` is 1 to change nothing, and else 0."""
        taken, beta, directions = 1 - skipped, self._momentum, []
        for group, average in zip(self._groups, self.averages.values(), strict=True):
            gradients = _stack(group.gradients).nan_to_num_(0, 0, 0).mul_(taken)
            average.lerp_(gradients, (1 - beta) * taken)
            directions.append(gradients.lerp_(average, beta))
        for group, orthogonal in zip(self._groups, self._orthogonalise_together(directions), strict=True):
            filters = group.parameters
            # This scale gives the update the size that AdamW's would have, so that one rate serves both.
            update = orthogonal.to(filters[0].dtype) * (0.2 * math.sqrt(max(orthogonal.shape[1:])))
            update.add_(_stack(filters), alpha=group.weight_decay).mul_(lr(group.peak_lr) * taken)
            outputs, inputs, height, width = filters[0].shape
            torch._foreach_sub_(
                filters, update.reshape(-1, outputs, height, width, inputs).permute(0, 1, 4, 2, 3).unbind()
            )

    def _orthogonalise_together(self, stacks: list[Tensor]) -> list[Tensor]:
        """Each worker does its share. That also keeps their weights equal, however their hardware rounds."""
        sizes, world = [stack.numel() for stack in stacks], self.world
        flat = stacks[0].new_zeros(sum(sizes), dtype=self.dtype)
        results = [part.view(stack.shape) for part, stack in zip(flat.split(sizes), stacks, strict=True)]
        dealt = 0
        for stack, result in sorted(zip(stacks, results, strict=True), key=lambda pair: -pair[0][0].numel()):
            mine = slice((world.rank - dealt) % world.size, None, world.size)
            if len(stack[mine]):
                result[mine] = _orthogonalise(stack[mine], self.dtype)
            dealt += len(stack)
        world.sum(flat)
        return results


def _stack(filters: list[Tensor]) -> Tensor:
    """[filter banks, outputs, height x width x inputs], which is the order that channels-last weights lie in."""
    return torch.stack([bank.detach().permute(0, 2, 3, 1).flatten(1) for bank in filters])


def _orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:  # work on the smaller Gram matrix
        return _orthogonalise(matrices.mT, dtype).mT
    a, b, c = NEWTON_SCHULZ
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x

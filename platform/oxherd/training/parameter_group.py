"""Parameters that an optimiser updates with the same settings."""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor


class ParameterGroup(NamedTuple):
    parameters: list[Tensor]
    peak_lr: float
    weight_decay: float

    @property
    def gradients(self) -> list[Tensor]:
        return gradients_of(self.parameters)


def gradients_of(parameters: Iterable[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]

"""This worker's place among the others. With one worker, no process group is needed."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 - a device is immutable

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def gather(self, value: T) -> list[T]:
        """Every worker's value, in rank order, for the leader. The others get an empty list."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size if self.is_leader else []
        distributed.gather_object(value, values or None)
        return values

    def from_leader(self, value: T) -> T:
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values, src=0)
        return values[0]

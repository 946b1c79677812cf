"""This worker's place among the others. With one worker, no process group is needed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from oxherd.training.flat import in_memory_order

LIFELINE_TIMEOUT = timedelta(seconds=10)


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 - a device is immutable
    lifeline: Any = None  # a second process group, which is idle until something fails
    all_reduce: Callable[[Tensor], object] = distributed.all_reduce

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def has_lost_a_peer(self) -> bool:
        """After an error: a dead peer's socket is closed at once, and a live one answers or stays silent."""
        started = time.monotonic()
        try:
            if self.lifeline:
                distributed.barrier(self.lifeline)
        except RuntimeError:
            return time.monotonic() - started < 0.9 * LIFELINE_TIMEOUT.total_seconds()
        return False

    def with_lifeline(self) -> "World":
        """All workers call this together, once they have a process group."""
        distributed.barrier()  # so that they meet within the lifeline's short time
        return replace(self, lifeline=distributed.new_group(backend="gloo", timeout=LIFELINE_TIMEOUT))

    def sum(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            self.all_reduce(tensor)
        return tensor

    def sum_all(self, tensors: list[Tensor]) -> None:
        """In place, in one exchange."""
        if self.size > 1:
            flat = [in_memory_order(tensor) for tensor in tensors]
            torch._foreach_copy_(flat, self.sum(torch.cat(flat)).split([len(part) for part in flat]))

    def gather[T](self, value: T) -> list[T]:
        """Every worker's value, in rank order, for the leader. The others get an empty list."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size if self.is_leader else []
        distributed.gather_object(value, values or None)
        return values

    def from_leader[T](self, value: T) -> T:
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values, src=0)
        return values[0]

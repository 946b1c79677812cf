"""Many small tensors as one, since a GPU takes as long to start a transfer as to move a layer."""

from collections import defaultdict

import torch
from torch import Tensor


def in_memory_order(tensor: Tensor) -> Tensor:
    """A one-dimensional view of a tensor without gaps, such as a channels-last one."""
    return tensor.as_strided([tensor.numel()], [1])


def copied_to_host(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    names_by_type, copies = defaultdict(list), {}
    for name, tensor in tensors.items():
        names_by_type[tensor.dtype].append(name)
    for names in names_by_type.values():
        parts = [in_memory_order(tensors[name]) for name in names]
        for name, part in zip(names, torch.cat(parts).cpu().split([len(part) for part in parts]), strict=True):
            copies[name] = part.as_strided(tensors[name].shape, tensors[name].stride())
    return copies

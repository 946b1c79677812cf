"""Selection with fixed shapes. Boolean indexing would make the host wait for the device to learn the result's size."""

import torch
from torch import Tensor


def true_positions(mask: Tensor, slots: int) -> tuple[Tensor, Tensor]:
    """Where each row of a [batch, n] mask is true, in order. No row may have more than `slots` such places.

    Returns [batch, slots] positions, and which of those slots are filled. The others point at position 0.
    """
    length = mask.shape[1]
    if torch.compiler.is_compiling():  # torch 2.11 fails to write a GPU kernel for the loss with the cumsum in it
        places = torch.where(mask, torch.arange(length, device=mask.device), length)
        positions = places.topk(slots, largest=False).values
    else:
        ranks = torch.arange(1, slots + 1, dtype=torch.int32, device=mask.device).repeat(len(mask), 1)
        positions = torch.searchsorted(mask.cumsum(1, dtype=torch.int32), ranks)  # where the count reaches each rank
    filled = positions < length
    return torch.where(filled, positions, 0), filled


def take(values: Tensor, positions: Tensor) -> Tensor:
    """[batch, n, ...] values at [batch, slots] positions -> a new [batch, slots, ...] tensor."""
    images = torch.arange(len(values), device=values.device)[:, None]
    if not values.is_contiguous():
        return values[images, positions]
    rows = positions + values.shape[1] * images  # copying whole rows is several times faster, forward and backward
    return values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, positions.shape)

"""Selection with fixed shapes. Boolean indexing would make the host wait for the device to learn the result's size."""

import torch
from torch import Tensor


def true_positions(mask: Tensor, slots: int) -> tuple[Tensor, Tensor]:
    """Where each row of a [batch, n] mask is true, in order. No row may have more than `slots` such places.

    Returns [batch, slots] positions, and which of those slots are filled. The others point at position 0.
    """
    rank = mask.cumsum(1)  # a true place's slot, counted from 1
    positions = torch.arange(mask.shape[1], device=mask.device).expand_as(mask)
    packed = rank.new_zeros(len(mask), slots + 1).scatter_(1, rank * mask, positions)  # false places land in column 0
    return packed[:, 1:], torch.arange(slots, device=mask.device) < rank[:, -1:]


def take(values: Tensor, positions: Tensor) -> Tensor:
    """[batch, n, ...] values at [batch, slots] positions -> a new [batch, slots, ...] tensor."""
    images = torch.arange(len(values), device=values.device)[:, None]
    if not values.is_contiguous():
        return values[images, positions]
    rows = positions + values.shape[1] * images  # copying whole rows is several times faster, forward and backward
    return values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, positions.shape)

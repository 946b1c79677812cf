"""The cells that the head predicts from, for one input size."""

from typing import NamedTuple

import torch
from torch import Tensor

from oxherd_models.sizes import STRIDES


class Axis(NamedTuple):
    """The columns, or the rows, of every level, end to end."""

    centres: Tensor  # [lines], in pixels
    strides: Tensor  # [lines]
    line_of_cell: Tensor  # [cells], indices into the two above


class Grid(NamedTuple):
    cells: Tensor  # [cells, 3]: column, row, stride; level by level, and row by row within a level
    x: Axis
    y: Axis


def make_grid(height: int, width: int, device: torch.device | str = "cpu") -> Grid:
    def lines(extent: int) -> tuple[Tensor, Tensor]:
        indices = [torch.arange(extent // stride) for stride in STRIDES]
        return torch.cat(indices), torch.cat([torch.full_like(i, s) for i, s in zip(indices, STRIDES, strict=True)])

    (columns, column_strides), (rows, row_strides) = lines(width), lines(height)
    row_of_cell, column_of_cell = (row_strides[:, None] == column_strides).nonzero(as_tuple=True)
    cells = torch.stack([columns[column_of_cell], rows[row_of_cell], row_strides[row_of_cell]], dim=1)

    def axis(indices: Tensor, strides: Tensor, line_of_cell: Tensor) -> Axis:
        return Axis(((indices + 0.5) * strides).to(device), strides.float().to(device), line_of_cell.to(device))

    return Grid(
        cells.float().to(device), axis(columns, column_strides, column_of_cell), axis(rows, row_strides, row_of_cell)
    )

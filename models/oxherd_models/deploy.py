"""The network as it predicts and is exported: plain convolutions in, decoded boxes out."""

import torch
from torch import Tensor, nn

from oxherd_models.blocks import Conv, Focus
from oxherd_models.decode import decode
from oxherd_models.grid import make_grid
from oxherd_models.uninitialised import Uninitialised
from oxherd_models.yolox import YOLOX


class Deployed(nn.Module):
    """For one input shape. It takes the network over, and leaves it unfit for training."""

    cells: Tensor

    def __init__(self, network: YOLOX, width: int, height: int) -> None:
        super().__init__()
        _simplify(network)
        self.network = network
        self.register_buffer("cells", make_grid(height, width, next(network.parameters()).device).cells)
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """float32 [batch, 3, height, width] -> `Decoded`, as a plain tuple, which loads without this package."""
        return tuple(decode(self.network(images), self.cells))


@torch.no_grad()
def _simplify(parent: nn.Module) -> None:
    for name, child in parent.named_children():
        if isinstance(child, Focus):
            # A 3x3 filter over 2x2 patches is a 6x6 filter over pixels, which needs no rearranging.
            filters, bias = child.conv.folded()
            filters = filters.unflatten(1, (2, 2, 3)).permute(0, 3, 4, 2, 5, 1)  # [output, colour, y, dy, x, dx]
            setattr(parent, name, _layer(filters.reshape(-1, 3, 6, 6), bias, stride=2, groups=1))
        elif isinstance(child, Conv):
            setattr(parent, name, _layer(*child.folded(), child.conv.stride[0], child.conv.groups))
        else:
            _simplify(child)


def _layer(filters: Tensor, bias: Tensor, stride: int, groups: int) -> nn.Module:
    outputs, inputs, kernel, _ = filters.shape
    with Uninitialised():
        conv = nn.Conv2d(inputs * groups, outputs, kernel, stride, (kernel - 1) // 2, groups=groups)
    conv.weight, conv.bias = nn.Parameter(filters.contiguous()), nn.Parameter(bias)
    return nn.Sequential(conv, nn.SiLU(inplace=True))

"""The layers that the backbone, neck and head are made of."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BATCH_NORM_MOMENTUM = 0.03


class Conv(nn.Module):
    """Convolution, BatchNorm, SiLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        # No state dict records these two, and the released weights lose a third of their AP under torch's own eps.
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3, momentum=BATCH_NORM_MOMENTUM)

    def forward(self, x: Tensor) -> Tensor:
        y = (
            self.bn(self._convolve(x, self.conv.weight, None))
            if self.bn.training
            else self._convolve(x, *self.folded())
        )
        return F.silu(y, inplace=not y.requires_grad)

    def _convolve(self, x: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
        conv, device = self.conv, "cuda" if x.is_cuda else "cpu"
        # Frozen layers cannot adapt to rounding, and in bf16 those of nano's first stage shift its outputs by a fifth.
        is_frozen = not conv.weight.requires_grad
        is_slow_in_bf16 = x.is_cpu and conv.groups > 1 and conv.stride[0] > 1  # twenty times, in oneDNN's backward pass
        if torch.is_autocast_enabled(device) and (is_frozen or is_slow_in_bf16):
            with torch.autocast(device, enabled=False):
                return self._convolve(x.float(), filters, bias)
        return F.conv2d(x, filters, bias, conv.stride, conv.padding, groups=conv.groups)

    def folded(self) -> tuple[Tensor, Tensor]:
        """With fixed statistics BatchNorm is linear, so it folds into filters and a bias, which saves a pass."""
        bn = self.bn
        assert bn.running_mean is not None and bn.running_var is not None
        scale = bn.weight * (bn.running_var + bn.eps).rsqrt()
        return self.conv.weight * scale.view(-1, 1, 1, 1), bn.bias - bn.running_mean * scale


class SeparableConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.dconv = Conv(inputs, inputs, 3, stride, groups=inputs)
        self.pconv = Conv(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.pconv(self.dconv(x))


def conv3x3(inputs: int, outputs: int, depthwise: bool, stride: int = 1) -> nn.Module:
    return SeparableConv(inputs, outputs, stride) if depthwise else Conv(inputs, outputs, 3, stride)


class Focus(nn.Module):
    """Halves the resolution without losing a pixel: each 2x2 patch becomes 12 channels."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.conv = Conv(12, outputs, 3)

    def forward(self, images: Tensor) -> Tensor:
        batch, colours, height, width = images.shape
        patches = images.reshape(batch, colours, height // 2, 2, width // 2, 2)  # [batch, colour, y, dy, x, dx]
        # Rearranged before the cast, while a pixel is still one byte, and straight into channels-last order.
        patches = patches.permute(0, 2, 4, 5, 3, 1).flatten(3)  # [batch, y, x, (dx, dy, colour)]
        return self.conv(patches.permute(0, 3, 1, 2).to(self.conv.conv.weight.dtype))


class Bottleneck(nn.Module):
    def __init__(self, channels: int, residual: bool, depthwise: bool) -> None:
        super().__init__()
        self.conv1 = Conv(channels, channels)
        self.conv2 = conv3x3(channels, channels, depthwise)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv2(self.conv1(x))
        return x + y if self.residual else y


class CSPLayer(nn.Module):
    """Half of the channels pass through the bottlenecks, and half go round them."""

    def __init__(self, inputs: int, outputs: int, blocks: int, depthwise: bool, residual: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.conv1 = Conv(inputs, half)
        self.conv2 = Conv(inputs, half)
        self.conv3 = Conv(2 * half, outputs)
        self.m = nn.Sequential(*(Bottleneck(half, residual, depthwise) for _ in range(blocks)))

    def forward(self, x: Tensor) -> Tensor:
        return self.conv3(torch.cat([self.m(self.conv1(x)), self.conv2(x)], dim=1))


class SPP(nn.Module):
    """Spatial pyramid pooling over windows of 5, 9 and 13."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = Conv(channels, channels // 2)
        self.conv2 = Conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.conv1(x)]
        for _ in range(3):  # a pool of 5, repeated, equals pools of 9 and 13 at a quarter of the work
            pyramid.append(F.max_pool2d(pyramid[-1], 5, stride=1, padding=2))
        return self.conv2(torch.cat(pyramid, dim=1))

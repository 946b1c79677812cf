"""The path-aggregation feature pyramid."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oxherd_models.backbone import CSPDarknet
from oxherd_models.blocks import Conv, CSPLayer, conv3x3
from oxherd_models.sizes import Size


class PAFPN(nn.Module):
    """Holds the backbone too, because Megvii's checkpoints nest it here."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        c3, c4, c5 = size.channels(256), size.channels(512), size.channels(1024)
        self.backbone = CSPDarknet(size)

        self.lateral_conv0 = Conv(c5, c4)
        self.C3_p4 = CSPLayer(2 * c4, c4, size.blocks, size.depthwise)
        self.reduce_conv1 = Conv(c4, c3)
        self.C3_p3 = CSPLayer(2 * c3, c3, size.blocks, size.depthwise)

        self.bu_conv2 = conv3x3(c3, c3, size.depthwise, stride=2)
        self.C3_n3 = CSPLayer(2 * c3, c4, size.blocks, size.depthwise)
        self.bu_conv1 = conv3x3(c4, c4, size.depthwise, stride=2)
        self.C3_n4 = CSPLayer(2 * c4, c5, size.blocks, size.depthwise)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        c3, c4, c5 = self.backbone(images)

        top5 = self.lateral_conv0(c5)
        top4 = self.reduce_conv1(self.C3_p4(torch.cat([F.interpolate(top5, scale_factor=2.0), c4], dim=1)))
        out3 = self.C3_p3(torch.cat([F.interpolate(top4, scale_factor=2.0), c3], dim=1))

        out4 = self.C3_n3(torch.cat([self.bu_conv2(out3), top4], dim=1))
        out5 = self.C3_n4(torch.cat([self.bu_conv1(out4), top5], dim=1))
        return out3, out4, out5

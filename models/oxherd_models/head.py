"""The decoupled, anchor-free head."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from oxherd_models.blocks import Conv, conv3x3
from oxherd_models.decode import Predictions
from oxherd_models.sizes import STRIDES, Size

PRIOR = 0.01  # nearly every cell is background, so objectness and classes start out unlikely


class Head(nn.Module):
    def __init__(self, size: Size, class_count: int) -> None:
        super().__init__()
        width = size.channels(256)

        def branch() -> nn.Sequential:
            return nn.Sequential(conv3x3(width, width, size.depthwise), conv3x3(width, width, size.depthwise))

        self.cls_convs = nn.ModuleList(branch() for _ in STRIDES)
        self.reg_convs = nn.ModuleList(branch() for _ in STRIDES)
        self.cls_preds = nn.ModuleList(_probability_layer(width, class_count) for _ in STRIDES)
        self.reg_preds = nn.ModuleList(nn.Conv2d(width, 4, 1) for _ in STRIDES)
        self.obj_preds = nn.ModuleList(_probability_layer(width, 1) for _ in STRIDES)
        self.stems = nn.ModuleList(Conv(size.channels(32 * stride), width) for stride in STRIDES)

    def forward(self, features: Sequence[Tensor]) -> Predictions:
        offsets, objectness, classes = [], [], []
        for level, feature in enumerate(features):
            shared = self.stems[level](feature)
            box_feature = self.reg_convs[level](shared)
            offsets.append(self.reg_preds[level](box_feature))
            objectness.append(self.obj_preds[level](box_feature))
            classes.append(self.cls_preds[level](self.cls_convs[level](shared)))
        return Predictions(_by_cell(offsets), _by_cell(objectness).squeeze(2), _by_cell(classes))


def _probability_layer(inputs: int, outputs: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 1)
    assert layer.bias is not None
    nn.init.constant_(layer.bias, math.log(PRIOR / (1 - PRIOR)))
    return layer


def _by_cell(levels: list[Tensor]) -> Tensor:
    """[batch, channels, rows, columns] for each level -> [batch, cells, channels]."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], dim=1)

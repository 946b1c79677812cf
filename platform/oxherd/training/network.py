"""The network as a run starts: seeded, given its pretrained weights, and frozen as asked."""

from collections.abc import Sequence

import torch
from torch import nn

from oxherd.config.schema import Config, OptimConfig
from oxherd.data.class_names import match_classes
from oxherd.model.folder import Model
from oxherd_models.yolox import YOLOX


def starting_network(config: Config, classes: Sequence[str], pretrained: Model | None) -> YOLOX:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        network = YOLOX(config.model, len(classes))
    if pretrained:
        _transfer(pretrained, network, classes)
    _freeze(network, config.optim)
    return network


def _transfer(pretrained: Model, network: YOLOX, classes: Sequence[str]) -> None:
    """Everything carries over, except the rows of the class layer that belong to classes of another name."""
    rows = match_classes(classes, pretrained.info.classes)
    for key, tensor in network.state_dict().items():
        if key.startswith("head.cls_preds."):
            tensor[list(rows)] = pretrained.tensors[key][list(rows.values())].to(tensor.dtype)
        else:
            tensor.copy_(pretrained.tensors[key])


def _freeze(network: YOLOX, settings: OptimConfig) -> None:
    if settings.freeze != "none":
        stages = network.stages()
        for stage in list(stages.values())[: list(stages).index(settings.freeze) + 1]:
            stage.requires_grad_(False).eval()
    if settings.freeze_batch_norm:
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()

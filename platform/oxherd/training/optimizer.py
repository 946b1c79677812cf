"""Which parameters are updated by what, and how fast.

This calls the functions behind torch's optimisers. Their classes import torch's compiler, which takes seconds.
"""

import functools
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from oxherd.config.schema import OptimConfig
from oxherd.training.muon import Muon
from oxherd.training.parameter_group import ParameterGroup, gradients_of
from oxherd.training.world import World
from oxherd_models.blocks import Conv
from oxherd_models.yolox import YOLOX


class Optimizer:
    """SGD, AdamW, or Muon for the dense filters with AdamW for the rest."""

    def __init__(self, network: YOLOX, settings: OptimConfig) -> None:
        self._settings = settings
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        dense = {layer.conv.weight for layer in network.modules() if isinstance(layer, Conv) and layer.conv.groups == 1}
        for_muon = dense if settings.name == "muon" else set()
        lr_scales = dict.fromkeys(network.backbone.backbone.parameters(), settings.backbone_lr_scale)
        lr_scales |= dict.fromkeys(network.head.cls_preds.parameters(), settings.class_lr_scale)

        def groups(muon: bool) -> list[ParameterGroup]:
            members: dict[tuple[Any, ...], list[Tensor]] = defaultdict(list)
            for parameter in self._parameters:
                if (parameter in for_muon) == muon:
                    decay = settings.weight_decay if parameter.ndim > 1 else 0.0
                    members[lr_scales.get(parameter, 1.0), decay, parameter.shape if muon else None].append(parameter)
            return [
                ParameterGroup(parameters, settings.lr * scale, decay)
                for (scale, decay, _), parameters in members.items()
            ]

        self._groups = groups(muon=False)
        self._state = {
            parameter: self._starting_state(parameter) for group in self._groups for parameter in group.parameters
        }
        self._muon = Muon(groups(muon=True), settings.momentum) if for_muon else None
        if self._muon:
            self._state |= {first: {"momentum_buffer": average} for first, average in self._muon.averages.items()}

    def share_work(self, world: World, dtype: torch.dtype) -> None:
        if self._muon:
            self._muon.world, self._muon.dtype = world, dtype if dtype == torch.bfloat16 else torch.float32

    @property
    def gradients(self) -> list[Tensor]:
        return gradients_of(self._parameters)

    @torch.no_grad()
    def step(self, lr_scale: Tensor, skip: Tensor) -> None:
        """`skip` is a boolean on the device, so the host need not wait to learn it."""
        lr, skipped = functools.cache(lambda peak: peak * lr_scale), skip.float()
        for group in self._groups:
            self._fused_step(group, lr(group.peak_lr), skipped)
        if self._muon:
            self._muon.step(lr, skipped)
        self.clear_gradients()

    def clear_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def tensors(self, network: YOLOX) -> dict[str, Tensor]:
        """The live state, by parameter name."""
        return {
            f"{name}.{kind}": tensor
            for name, parameter in network.named_parameters()
            for kind, tensor in self._state.get(parameter, {}).items()
        }

    def _starting_state(self, parameter: Tensor) -> dict[str, Tensor]:
        """Checkpoints store it under these names."""
        if self._settings.name == "sgd":
            return {"momentum_buffer": torch.zeros_like(parameter)}
        step = parameter.new_zeros((), dtype=torch.float32)
        return {"step": step, "exp_avg": torch.zeros_like(parameter), "exp_avg_sq": torch.zeros_like(parameter)}

    def _fused_step(self, group: ParameterGroup, lr: Tensor, skipped: Tensor) -> None:
        def state(kind: str) -> list[Any]:
            return [self._state[parameter][kind] for parameter in group.parameters]

        momentum, tensors = self._settings.momentum, (group.parameters, group.gradients)
        common: dict[str, Any] = {"lr": lr, "weight_decay": group.weight_decay, "found_inf": skipped}
        common |= {"fused": True, "maximize": False}
        if self._settings.name == "sgd":
            sgd(*tensors, state("momentum_buffer"), momentum=momentum, dampening=0, nesterov=True, **common)
        else:
            moments = state("exp_avg"), state("exp_avg_sq")
            adamw(*tensors, *moments, [], state("step"), beta1=momentum, beta2=0.999, eps=1e-8, amsgrad=False, **common)

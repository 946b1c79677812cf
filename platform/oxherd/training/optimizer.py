"""Which parameters are updated by what, and how fast."""

import functools
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from oxherd.config.schema import OptimConfig
from oxherd.training.muon import Muon
from oxherd.training.world import World
from oxherd_models.blocks import Conv
from oxherd_models.yolox import YOLOX


class Optimizer:
    """One or two torch optimisers, stepped together."""

    def __init__(self, network: YOLOX, settings: OptimConfig) -> None:
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        dense = {layer.conv.weight for layer in network.modules() if isinstance(layer, Conv) and layer.conv.groups == 1}
        for_muon = dense if settings.name == "muon" else set()
        lr_scales = dict.fromkeys(network.backbone.backbone.parameters(), settings.backbone_lr_scale)
        lr_scales |= dict.fromkeys(network.head.cls_preds.parameters(), settings.class_lr_scale)

        def groups(muon: bool) -> list[dict[str, Any]]:
            members: dict[tuple[Any, ...], list[nn.Parameter]] = defaultdict(list)
            for parameter in self._parameters:
                if (parameter in for_muon) == muon:
                    decay = settings.weight_decay if parameter.ndim > 1 else 0.0
                    members[lr_scales.get(parameter, 1.0), decay, parameter.shape if muon else None].append(parameter)
            return [
                {"params": parameters, "peak_lr": settings.lr * scale, "weight_decay": decay}
                for (scale, decay, _), parameters in members.items()
            ]

        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.SGD(groups(muon=False), momentum=settings.momentum, nesterov=True, fused=True)
            if settings.name == "sgd"
            else torch.optim.AdamW(groups(muon=False), betas=(settings.momentum, 0.999), fused=True)
        ]
        if for_muon:
            self._optimizers.append(Muon(groups(muon=True), settings.momentum))
        self._create_state()

    def share_work(self, world: World, dtype: torch.dtype) -> None:
        for optimizer in self._optimizers:
            if isinstance(optimizer, Muon):
                optimizer.world, optimizer.dtype = world, dtype if dtype == torch.bfloat16 else torch.float32

    @property
    def gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self._parameters if parameter.grad is not None]

    def step(self, lr_scale: Tensor, skip: Tensor) -> None:
        """`skip` is a boolean on the device, so the host need not wait to learn it."""
        lr = functools.cache(lambda peak: peak * lr_scale)
        is_recorded = skip.is_cuda and torch.cuda.is_current_stream_capturing()
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                # A fused step can always be recorded, but torch warns or raises unless the flag says what is so.
                group["lr"], group["capturable"] = lr(group["peak_lr"]), is_recorded
            optimizer.found_inf = skip.float()  # type: ignore[attr-defined]
            optimizer.step()
        self.clear_gradients()

    def clear_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def tensors(self, network: YOLOX) -> dict[str, Tensor]:
        """The live state, by parameter name."""
        return {
            f"{name}.{kind}": tensor
            for name, parameter in network.named_parameters()
            for optimizer in self._optimizers
            for kind, tensor in optimizer.state.get(parameter, {}).items()
        }

    def _create_state(self) -> None:
        """torch makes it at the first step. Having it now lets a checkpoint be copied into it, in the right layout."""
        for parameter in self._parameters:
            parameter.grad = torch.zeros_like(parameter)
        zero = self._parameters[0].new_zeros(())
        self.step(zero, skip=zero == 0)
        for optimizer in self._optimizers:
            for state in optimizer.state.values():
                torch._foreach_zero_(list(state.values()))  # a skipped first step leaves SGD's momentum uninitialised

"""Tensors that claim to be on a GPU and hold no values. Mixing devices raises, and so does reading a value.

CUDA's own rules for autocast and for choosing kernels apply to them. This needs a CUDA build of torch, but no driver.
"""

from collections import defaultdict
from contextlib import contextmanager
from graphlib import TopologicalSorter

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from oxherd_models.grid import make_grid

GPU = torch.device("cuda:0")


@contextmanager
def fake_gpu():
    with pytest.MonkeyPatch.context() as patch, FakeTensorMode(allow_non_fake_inputs=True):
        patch.setattr(torch.Tensor, "backward", _backward)
        patch.setattr(torch.nn.Module, "to", _moved)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        patch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
        for update in ("_fused_sgd_", "_fused_adamw_"):  # not every torch can run these on fake tensors
            patch.setattr(torch, update, _require_all_on_the_gpu)
        patch.setattr("torch.utils._foreach_utils._foreach_supported_types", [torch.Tensor, FakeTensor])
        for user in ("oxherd.training.step", "oxherd_models.deploy"):
            patch.setattr(f"{user}.make_grid", _grid)
        yield


class Transfers(TorchDispatchMode):
    """The operations that have tensors both on the host and on the GPU."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        outputs = operation(*args, **kwargs or {})
        if operation.namespace == "aten":
            tensors = [leaf for leaf in tree_leaves((args, kwargs, outputs)) if isinstance(leaf, torch.Tensor)]
            if len({tensor.device.type for tensor in tensors if tensor.ndim}) > 1:
                self.operations.append(operation)
        return outputs


def _require_all_on_the_gpu(*arguments, lr, **keywords):
    leaves = tree_leaves((arguments, keywords))
    assert {lr.device, *(leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor))} == {GPU}


def _grid(height, width, device="cpu"):
    """It is worked out on the host, from real values."""
    with unset_fake_temporarily():
        grid = make_grid(height, width)
    return tree_map(lambda real: torch.empty(real.shape, dtype=real.dtype, device=device), grid)


def _moved(network, device=None, memory_format=torch.preserve_format):
    """torch's own way swaps tensors in place, which fake ones cannot do."""
    for layer in network.modules():
        for name, weights in list(layer.named_parameters(recurse=False)):
            layout = memory_format if weights.ndim == 4 else torch.preserve_format
            moved = weights.detach().to(device or weights.device, memory_format=layout)
            setattr(layer, name, torch.nn.Parameter(moved, weights.requires_grad))
        for name, buffer in list(layer.named_buffers(recurse=False)):
            setattr(layer, name, buffer.to(device or buffer.device))
    return network


@torch.no_grad()
def _backward(loss):
    """torch's engine asks the driver for a context, so this calls the graph's nodes itself."""
    followers, unvisited = {}, [loss.grad_fn]
    while unvisited:
        if (node := unvisited.pop()) not in followers:
            followers[node] = [follower for follower, _ in node.next_functions if follower]
            unvisited += followers[node]
    gradients = defaultdict(dict, {loss.grad_fn: {0: torch.ones_like(loss)}})  # for each node, by input
    for node in reversed(list(TopologicalSorter(followers).static_order())):
        arrived = gradients.pop(node)
        if hasattr(node, "variable"):
            weights = node.variable
            weights.grad = (torch.zeros_like(weights) if weights.grad is None else weights.grad).add_(arrived[0])
            continue
        results = node(*map(arrived.get, range(len(node._input_metadata))))
        for (follower, index), result in zip(node.next_functions, tree_leaves(results), strict=True):
            if follower and result is not None:
                expected = follower._input_metadata[index]
                result = result.sum_to_size(tuple(expected.shape)).to(expected.dtype)
                gradients[follower][index] = gradients[follower].get(index, 0) + result

"""An ONNX export in 8-bit integers: the standard's QuantizeLinear and DequantizeLinear, around its convolutions.

Any engine can run such a file, and one with integer kernels fuses the pairs into them. The box decoding stays in
float32: pixels and scores have no scale in common, and 256 levels are too few for a coordinate.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from scipy.cluster.hierarchy import DisjointSet

from oxherd.model.exporting import described
from oxherd.model.onnx_model import OnnxModel

INPUT = "images"
MOVES_VALUES = ("Concat", "MaxPool", "Resize")  # these stay in integers only if their inputs share the output's scale
WEIGHT_LIMIT = 63  # 7 bits. With 8, an x86 processor without VNNI overflows as it adds two products


class Activation(NamedTuple):
    """What a tensor held on the calibration images."""

    low: float
    high: float
    means: NDArray[Any]  # [channels]


def calibrate(model: OnnxModel, images: Iterable[NDArray[np.float32]]) -> dict[str, Activation]:
    """By tensor, from the network's inputs. A range ends at the mean image's peak: the rarest would waste levels."""
    proto = onnx.load_from_string(model.content)
    tensors = list(_scale_groups(proto.graph, _convolutions(proto.graph)))
    del proto.graph.output[:]
    proto.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in tensors)
    run = described(proto, model.info).open(torch.get_num_threads())
    by_image = [[Activation(v.min(), v.max(), v.mean((0, 2, 3))) for v in run(image)] for image in images]
    activations = {}
    for name, seen in zip(tensors, zip(*by_image, strict=True), strict=True):
        lows, highs, means = zip(*seen, strict=True)
        activations[name] = Activation(min(lows), np.mean(highs), np.mean(means, 0))
    return activations | {INPUT: activations[INPUT]._replace(low=0, high=255)}  # pixels lose nothing


def to_int8(model: OnnxModel, activations: dict[str, Activation], in_float: Sequence[str] = ()) -> OnnxModel:
    """`in_float` names the parts of the network that stay as they are, such as `stem`."""
    proto = onnx.load_from_string(model.content)
    layers = [node for node in _convolutions(proto.graph) if not any(f"_{part}_" in node.name for part in in_float)]
    writer = _Writer(proto.graph)
    for layer in layers:
        writer.round_filters(layer, activations[layer.input[0]].means)
    for group in _scale_groups(proto.graph, layers).subsets():
        low, high = min(activations[name].low for name in group), max(activations[name].high for name in group)
        for name in sorted(group):
            writer.round_activation(name, low, high)
    proto.graph.CopyFrom(writer.finished())
    return described(proto, model.info.model_copy(update={"precision": "int8"}))


def _convolutions(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for node in graph.node if node.op_type == "Conv"]


def _scale_groups(graph: onnx.GraphProto, layers: Sequence[onnx.NodeProto]) -> DisjointSet:
    """The tensors that are rounded for these layers, in groups that share a scale."""
    groups = DisjointSet(layer.input[0] for layer in layers)
    for node in reversed(graph.node):
        if node.op_type in MOVES_VALUES and node.output[0] in groups:
            for source in node.input if node.op_type == "Concat" else node.input[:1]:
                groups.add(source)
                groups.merge(source, node.output[0])
    return groups


class _Writer:
    """Gives a tensor a rounded twin, which every node then reads in its place."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._twins: dict[str, list[onnx.NodeProto]] = {}  # the nodes that make it, by the original's name

    def round_filters(self, layer: onnx.NodeProto, input_means: NDArray[Any]) -> None:
        """With a scale for each filter. The bias takes back the shift that rounding gives to the mean output."""
        _, name, bias = layer.input
        filters = self._constants.pop(name)  # [outputs, inputs, height, width]; depthwise ones have one input
        scale = np.abs(filters).max((1, 2, 3), keepdims=True).clip(1e-12) / WEIGHT_LIMIT
        levels = np.round(filters / scale).astype(np.int8)
        lost = (filters - levels * scale).sum((2, 3))
        self._constants[bias] = self._constants[bias] + (lost * input_means.reshape(-1, lost.shape[1])).sum(1)
        stored = self._store(name, levels=levels, scale=scale.ravel(), zero=np.zeros(len(scale), np.int8))
        self._twins[name] = [helper.make_node("DequantizeLinear", stored, [f"{name}/rounded"], axis=0)]

    def round_activation(self, name: str, low: float, high: float) -> None:
        """Zero is one of the 256 levels, so that a convolution's padding is exact."""
        low, high = min(low, 0), max(high, 1e-6)
        scale = np.float32((high - low) / 255)
        stored = self._store(name, scale=scale, zero=np.uint8(round(-low / scale)))
        self._twins[name] = [
            helper.make_node("QuantizeLinear", [name, *stored], [f"{name}/levels"]),
            helper.make_node("DequantizeLinear", [f"{name}/levels", *stored], [f"{name}/rounded"]),
        ]

    def finished(self) -> onnx.GraphProto:
        graph, nodes, waiting = self._graph, [], dict(self._twins)
        for node in graph.node:
            for place, name in enumerate(node.input):
                if name in self._twins:
                    nodes += waiting.pop(name, [])
                    node.input[place] = f"{name}/rounded"
            nodes.append(node)
        constants = [numpy_helper.from_array(values, name) for name, values in self._constants.items()]
        return helper.make_graph(nodes, graph.name, graph.input, graph.output, constants)

    def _store(self, name: str, **parts: Any) -> list[str]:
        named = {f"{name}/{part}": np.asarray(values) for part, values in parts.items()}
        self._constants |= named
        return list(named)

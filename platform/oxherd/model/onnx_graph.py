"""The deployed network as an ONNX graph.

torch's own exporter takes seconds for each shape, which a benchmark and the end of every run would pay. The network
has a dozen kinds of operation, so each is written here as torch.fx traces it. An unknown one is an error.
"""

from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, fx, nn

from oxherd_models.decode import Decoded
from oxherd_models.deploy import Deployed
from oxherd_runtime.description import Shape

OPSET, IR_VERSION = 18, 8
ELEMENTWISE = {"add": "Add", "sub": "Sub", "mul": "Mul", "exp": "Exp", "sigmoid": "Sigmoid"}


@torch.no_grad()
def to_graph(network: Deployed, shape: Shape) -> onnx.ModelProto:
    """For any batch size. A layer's nodes are named after it, as in `network_backbone_backbone_stem_0`."""
    writer = _Writer(fx.symbolic_trace(network))
    writer.run(torch.zeros(1, 3, shape.height, shape.width))
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(writer.onnx, opset_imports=opsets, ir_version=IR_VERSION, producer_name="oxherd")


class _Writer(fx.Interpreter):
    """Runs the traced network, which tells the sizes, and writes each operation down."""

    def __init__(self, traced: fx.GraphModule) -> None:
        super().__init__(traced)
        self.onnx = onnx.GraphProto(name="yolox")
        self._names: dict[fx.Node, Any] = {}  # of each node's value in the ONNX graph, or of its values
        self._current = ""

    def run_node(self, n: fx.Node) -> Any:
        self._current, value = n.name, super().run_node(n)
        arguments: Any
        arguments, keywords = fx.node.map_arg((n.args, n.kwargs), self._names.__getitem__)
        if n.op == "placeholder":
            self.onnx.input.append(_declared("images", value))
            self._names[n] = "images"
        elif n.op == "get_attr":
            self._names[n] = self._constant(value.numpy())
        elif n.op == "call_module":
            self._names[n] = self._layer(self.submodules[str(n.target)], *arguments)
        elif n.op == "output":
            for name, source, tensor in zip(Decoded._fields, arguments[0], value, strict=True):
                self.onnx.node.append(helper.make_node("Identity", [source], [name], name))
                self.onnx.output.append(_declared(name, tensor))
        else:
            self._names[n] = self._function(getattr(n.target, "__name__", n.target), value, *arguments, **keywords)
        return value

    def _layer(self, layer: nn.Module, x: str) -> str:
        if isinstance(layer, nn.SiLU):
            return self._node("Mul", x, self._node("Sigmoid", x))
        if not isinstance(layer, nn.Conv2d) or layer.bias is None:
            raise NotImplementedError(f"{layer} has no ONNX form here")
        window = {"kernel_shape": layer.kernel_size, "strides": layer.stride, "pads": layer.padding * 2}
        return self._node("Conv", x, layer.weight.numpy(), layer.bias.numpy(), group=layer.groups, **window)

    def _function(self, name: Any, value: Any, x: Any, *rest: Any, **keywords: Any) -> Any:
        match name, rest, keywords:
            case _ if name in ELEMENTWISE:
                return self._node(ELEMENTWISE[name], x, *rest)
            case "cat", (), {"dim": axis}:
                return self._node("Concat", *x, axis=axis)
            case "max_pool2d", (side,), {"stride": stride, "padding": padding}:
                return self._node("MaxPool", x, kernel_shape=[side] * 2, strides=[stride] * 2, pads=[padding] * 4)
            case "interpolate", (), {"scale_factor": factor, "mode": "nearest"}:
                as_torch = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return self._node("Resize", x, "", np.array([1, 1, factor, factor], np.float32), **as_torch)
            case "permute", order, _:
                return self._node("Transpose", x, perm=order)
            case "flatten" | "squeeze", _, _:
                return self._node("Reshape", x, np.array([0, *value.shape[1:]]))  # 0 keeps the batch size
            case "max", (), {"dim": axis}:
                largest = self._node("ReduceMax", x, np.array([axis]), keepdims=0)
                return largest, self._node("ArgMax", x, axis=axis, keepdims=0)
            case "clamp", (), {"max": limit} if len(keywords) == 1:
                return self._node("Clip", x, "", np.array(limit, np.float32))
            case "getitem", (int(index),), _ if isinstance(x, tuple):
                return x[index]
            case "getitem", ((first, slice(start=start, step=None)),), _ if first is ...:
                ends = (start or 0, (start or 0) + value.shape[-1], -1)
                return self._node("Slice", x, *(np.array([number]) for number in ends))
        raise NotImplementedError(f"{name}{rest}{keywords} has no ONNX form here")

    def _node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        output = f"{self._current}/{operator}"
        self.onnx.node.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def _constant(self, values: np.ndarray) -> str:
        name = f"{self._current}/{len(self.onnx.initializer)}"
        self.onnx.initializer.append(numpy_helper.from_array(values, name))
        return name


def _declared(name: str, example: Tensor) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(example.numpy().dtype)
    return helper.make_tensor_value_info(name, kind, ["batch", *example.shape[1:]])

"""A model as one file for other runtimes. Each format is read back and compared with the source before it is given."""

import io
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from oxherd.errors import OxherdError
from oxherd.model.backends import onnx_outputs
from oxherd.model.folder import INFO_FILE, INFO_KEY, Model
from oxherd.model.nms import apply_nms
from oxherd.model.onnx_model import IMAGE_INDICES, OnnxModel, require_onnx
from oxherd_models.decode import Decoded, Predictions, decode
from oxherd_models.grid import make_grid

OPSET = 18
CHECKED_IMAGES = 3  # not the number that is traced, so that a fixed batch size would show
TOLERANCE = 2e-3  # of a score, and of a box's longer side
ROUNDING_MARGIN = 10  # times the distance between the network's own outputs in single and in double precision

# Each cell enters NMS under its best class alone, as it does in `apply_nms`.
NMS_GRAPH = """
nms (float[batch, cells, 4] cell_boxes, float[batch, cells] cell_scores, int64[batch, cells] cell_classes)
 => (float[found, 4] boxes, float[found] scores, int64[found] classes, int64[found] {image_indices})
<int64[1] axis = {{1}}, int64[2] image_and_cell = {{0, 2}}, int64 zero = {{0}}, int64[1] no_limit = {{{cells}}},
 int64[1, {count}, 1] every_class = {{{classes}}}, float[1] iou = {{{iou:.9f}}},
 float[1] threshold = {{{threshold:.9f}}}, float never = {{-1.0}}>
{{
    class_row = Unsqueeze(cell_classes, axis)
    score_row = Unsqueeze(cell_scores, axis)
    is_best_class = Equal(class_row, every_class)
    scores_by_class = Where(is_best_class, score_row, never)
    kept = NonMaxSuppression(cell_boxes, scores_by_class, no_limit, iou, threshold)
    places = Gather<axis = 1>(kept, image_and_cell)
    boxes = GatherND(cell_boxes, places)
    scores = GatherND(cell_scores, places)
    classes = GatherND(cell_classes, places)
    {image_indices} = Gather<axis = 1>(kept, zero)
}}"""


def to_onnx(model: Model) -> OnnxModel:
    require_onnx("onnx", "onnxruntime", "onnxscript")
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _trace(model),
            dynamic_shapes=({0: "batch"},),
            output_names=Decoded._fields,
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    proto = program.model_proto
    for part in (proto.graph, *proto.graph.node):
        del part.metadata_props[:]  # where in the Python source each came from
    proto.metadata_props.add(key=INFO_KEY, value=model.info.model_dump_json())
    exported = OnnxModel(model.info, proto.SerializeToString())
    _check(model, lambda images: _run(exported, images))
    return exported


def with_nms(model: OnnxModel) -> OnnxModel:
    images = _probe(model.info.image_size)
    decoded = _run(model, images)
    # The probe shows no objects, so the same graph is also tried at a threshold that lets many boxes through.
    low = float(torch.cat([image.scores for image in decoded]).quantile(0.9))
    for threshold in (round(low, 9), model.info.score_threshold):
        exported = _append_nms(model, threshold, cells=len(decoded[0].scores))
        for before, after in zip(decoded, _run(exported, images), strict=True):
            expected = apply_nms(before, threshold, model.info.nms_iou)
            # Rounding decides a pair whose overlap is at the limit, and may decide it differently.
            if abs(len(expected.scores) - len(after.scores)) > len(expected.scores) // 50 or (
                torch.isin(after.scores, expected.scores, invert=True).sum() > len(expected.scores) // 50
            ):
                raise _mismatch("NMS keeps other boxes")
    return exported


def to_exported_program(model: Model) -> bytes:
    program = _trace(model)
    program.example_inputs = None
    torch.export.save(program, file := io.BytesIO(), extra_files={INFO_FILE: model.info.model_dump_json()})
    with warnings.catch_warnings(action="ignore"):
        loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    _check(model, lambda images: list(map(Decoded, *loaded(images))))
    return file.getvalue()


def to_megvii(model: Model) -> bytes:
    """Megvii's tools read `model` alone. The other entry lets Oxherd read its classes back."""
    torch.save({"model": model.network().state_dict(), INFO_KEY: model.info.model_dump_json()}, file := io.BytesIO())
    loaded = Model(model.info, torch.load(io.BytesIO(file.getvalue()), weights_only=True)["model"]).deployed()
    _check(model, lambda images: list(map(Decoded, *loaded(images))))
    return file.getvalue()


def _trace(model: Model) -> torch.export.ExportedProgram:
    example = torch.zeros(2, 3, model.info.image_size, model.info.image_size)
    program = torch.export.export(model.deployed(), (example,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # holds this machine's paths
    return program


def _append_nms(model: OnnxModel, threshold: float, cells: int) -> OnnxModel:
    import onnx

    count = len(model.info.classes)
    numbers = {"count": count, "cells": cells, "iou": model.info.nms_iou, "threshold": threshold}
    text = NMS_GRAPH.format(classes=", ".join(map(str, range(count))), image_indices=IMAGE_INDICES, **numbers)
    proto = onnx.load_from_string(model.content)
    network = onnx.compose.add_prefix_graph(proto.graph, "cell_", rename_inputs=False)
    nms = onnx.parser.parse_graph(text)
    network.node.extend(nms.node)
    network.initializer.extend(nms.initializer)
    del network.output[:]
    network.output.extend(nms.output)
    proto.graph.CopyFrom(network)
    return OnnxModel(model.info, proto.SerializeToString(), has_nms=True)


def _run(model: OnnxModel, images: Tensor) -> list[Decoded]:
    return onnx_outputs(model)(images.permute(0, 2, 3, 1).byte().numpy())


def _probe(side: int) -> Tensor:
    """Blotches with some grain, which give every cell a different answer."""
    generator = torch.Generator().manual_seed(0)
    blotches = F.interpolate(torch.rand(CHECKED_IMAGES, 3, 8, 8, generator=generator), (side, side), mode="bilinear")
    return (224 * blotches + 31 * torch.rand(blotches.shape, generator=generator)).round()


@torch.inference_mode()
def _check(model: Model, run: Callable[[Tensor], Sequence[Decoded]]) -> None:
    """Every cell's answer, against the network as it was trained."""
    side = model.info.image_size
    images = _probe(side)
    network, cells = model.network().eval(), make_grid(side, side).cells
    predictions, found = network(images), Decoded(*map(torch.stack, zip(*run(images), strict=True)))
    if not _difference(found, predictions, cells, TOLERANCE):
        return
    # A network that has seen only faint or grey images magnifies the probe, and with it its own rounding.
    exact = network.double()(images.double())
    rounding = max(float((ours - theirs).abs().max()) for ours, theirs in zip(predictions, exact, strict=True))
    if how := _difference(found, predictions, cells, max(TOLERANCE, ROUNDING_MARGIN * rounding)):
        raise _mismatch(how)


def _difference(found: Decoded, predictions: Predictions, cells: Tensor, tolerance: float) -> str | None:
    expected = decode(predictions, cells)
    sizes = (expected.boxes[..., 2:] - expected.boxes[..., :2]).amax(2, keepdim=True)
    if not ((found.boxes - expected.boxes).abs() <= tolerance * sizes.clamp(min=8)).all():
        return "its boxes differ"
    if not torch.allclose(found.scores, expected.scores, rtol=tolerance, atol=1e-6):
        return "its scores differ"
    chosen = predictions.classes.gather(2, found.classes[..., None])[..., 0]
    if not (predictions.classes.amax(2) - chosen <= tolerance).all():  # rounding decides between two equal classes
        return "its classes differ"
    return None


def _mismatch(how: str) -> OxherdError:
    return OxherdError(
        f"The export does not behave as the model does ({how}), so it was not used. Check that the weights are finite, "
        "and install the versions in constraints.txt."
    )

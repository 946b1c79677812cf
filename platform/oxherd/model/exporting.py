"""A model as one file for other runtimes. Each format is read back and compared with the source before it is given."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oxherd.errors import OxherdError
from oxherd.model.folder import INFO_FILE, Model, ModelInfo
from oxherd.model.nms_graph import append_nms
from oxherd.model.onnx_model import OnnxModel
from oxherd_models.decode import Decoded, Predictions, decode
from oxherd_models.grid import make_grid
from oxherd_runtime.backend import as_planes
from oxherd_runtime.description import INFO_KEY, Shape
from oxherd_runtime.nms import Candidates, apply_nms
from oxherd_runtime.timing import blotches

if TYPE_CHECKING:
    import onnx

CHECKED_IMAGES = 3  # not the number that is traced, so that a fixed batch size would show
TOLERANCE = 2e-3  # of a score, and of a box's longer side
ROUNDING_MARGIN = 10  # times the distance between the network's own outputs in single and in double precision


def to_onnx(model: Model) -> OnnxModel:
    exported = to_unchecked_onnx(model)
    _check(model, lambda images: [torch.from_numpy(output) for output in _run(exported, images.numpy())])
    return exported


def to_unchecked_onnx(model: Model) -> OnnxModel:
    """For timing alone."""
    from oxherd.model.onnx_graph import to_graph

    return described(to_graph(model.deployed(), model.info.shape), model.info)


def described(proto: "onnx.ModelProto", info: ModelInfo) -> OnnxModel:
    del proto.metadata_props[:]
    proto.metadata_props.add(key=INFO_KEY, value=info.model_dump_json())
    return OnnxModel(info, proto.SerializeToString())


def with_nms(model: OnnxModel) -> OnnxModel:
    info, images = model.info, _probe(model.info.shape)
    boxes, scores, classes = _run(model, images)
    # The probe shows no objects, so the same graph is also tried at a threshold that lets many boxes through.
    for threshold in (round(float(np.quantile(scores, 0.9)), 9), info.score_threshold):
        exported = append_nms(model, threshold, cells=scores.shape[1])
        _, kept_scores, _, image_indices = _run(exported, images)
        for index, cells in enumerate(map(Candidates, boxes, scores, classes)):
            expected = apply_nms(cells, threshold, info.nms_iou, info.nms_across_classes).scores
            kept = kept_scores[image_indices == index]
            # Rounding decides a pair whose overlap is at the limit, and may decide it differently.
            others = int(np.isin(kept, expected, invert=True).sum())
            if max(abs(len(expected) - len(kept)), others) > len(expected) // 50:
                raise _mismatch("NMS keeps other boxes")
    return exported


def to_exported_program(model: Model) -> bytes:
    program = _trace(model)
    program.example_inputs = None
    torch.export.save(program, file := io.BytesIO(), extra_files={INFO_FILE: model.info.model_dump_json()})
    with warnings.catch_warnings(action="ignore"):
        loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    _check(model, loaded)
    return file.getvalue()


def to_megvii(model: Model) -> bytes:
    """Megvii's tools read `model` alone. The other entry lets Oxherd read its classes back."""
    torch.save({"model": model.network().state_dict(), INFO_KEY: model.info.model_dump_json()}, file := io.BytesIO())
    loaded = Model(model.info, torch.load(io.BytesIO(file.getvalue()), weights_only=True)["model"]).deployed()
    _check(model, loaded)
    return file.getvalue()


def _trace(model: Model) -> torch.export.ExportedProgram:
    example = torch.zeros(2, 3, model.info.shape.height, model.info.shape.width)
    program = torch.export.export(model.deployed(), (example,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # holds this machine's paths
    return program


def _run(model: OnnxModel, images: NDArray[np.float32]) -> list[NDArray[Any]]:
    return model.on("onnxruntime").open(torch.get_num_threads())(images)


def _probe(shape: Shape) -> NDArray[np.float32]:
    """Images that give every cell a different answer."""
    return as_planes(np.stack([blotches(shape, seed) for seed in range(CHECKED_IMAGES)]))


@torch.inference_mode()
def _check(model: Model, run: Callable[[Tensor], Sequence[Tensor]]) -> None:
    """Every cell's answer, against the network as it was trained."""
    shape = model.info.shape
    images = torch.from_numpy(_probe(shape))
    network, cells = model.network().eval(), make_grid(shape.height, shape.width).cells
    predictions, found = network(images), Decoded(*run(images))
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

"""`oxherd export`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oxherd.api.evaluate import analyse_with_progress, open_unseen, with_range_of_data
from oxherd.api.load import adjusted_model
from oxherd.config.command_options import EvaluateOptions, ExportOptions
from oxherd.config.keys import build, flatten
from oxherd.errors import OxherdError
from oxherd.evaluation.int8_search import search_int8
from oxherd.evaluation.latency import Row, frames_to_time, time_models
from oxherd.model.exporting import to_exported_program, to_megvii, to_onnx, with_nms
from oxherd.model.onnx_model import OnnxModel
from oxherd.storage import locations
from oxherd.storage.result_paths import local_path, require_free
from oxherd.terminal.console import spinner, warn
from oxherd_runtime.timing import FRAME, frame_for

SUFFIXES = {"onnx": ".onnx", "pt2": ".pt2", "megvii": ".pth"}
TIMED_SECONDS = 0.5


@dataclass(frozen=True)
class Export:
    path: str
    format: str
    image_size: int  # the input's longer side
    bytes: int
    width: int
    height: int
    latency_ms: float | None = None  # of an ONNX file, on one thread of this machine
    float32: Row | None = None  # with `int8`: the latency and AP before it
    int8: Row | None = None  # and after
    tile: int = 0  # the longer side of the tiles that the file is to be run on, if any
    frame: tuple[int, int] = FRAME  # width and height of the generated image that was timed


def export(model: str | Path, out: str | Path, **settings: Any) -> Export:
    """Write a model for another runtime, checked against the source. The settings are `oxherd export`'s flags."""
    options = with_range_of_data(build(ExportOptions, flatten({"out": out, **settings})))
    path = local_path(options.out)
    kind = _checked_format(options, path)
    if path.resolve() == Path(model).expanduser().resolve():
        raise OxherdError(f"{path} is the model itself. Choose another --out.")
    require_free(path, overwrite=options.overwrite)

    source = adjusted_model(model, options)
    source = source.changed(source.info.changes(score_threshold=options.score_threshold))
    figures: dict[str, Any] = {}
    if kind != "onnx":
        content = to_exported_program(source) if kind == "pt2" else to_megvii(source)
    elif options.int8:
        content, before, after = _in_int8(to_onnx(source), str(model), options)
        figures = {"latency_ms": after.latency_ms, "float32": before, "int8": after}
    else:
        exported = _finished(to_onnx(source), options)
        content, figures = (
            exported.content,
            {"latency_ms": time_models([exported], seconds=TIMED_SECONDS)[0].latency_ms},
        )
    locations.write(path, content)
    info = source.info
    return Export(
        str(path), kind, info.image_size, len(content), *info.shape, tile=info.tile, frame=frame_for(info), **figures
    )


def _checked_format(options: ExportOptions, path: Path) -> str:
    kind = options.format or {suffix: name for name, suffix in SUFFIXES.items()}.get(path.suffix, "onnx")
    if path.suffix != SUFFIXES[kind]:
        raise OxherdError(f"The {kind} format needs an --out that ends in {SUFFIXES[kind]}, not {path.name}.")
    if options.nms and kind != "onnx":
        raise OxherdError(f"Only the onnx format can hold NMS, not {kind}. Leave --nms out.")
    if options.int8 and kind != "onnx":
        raise OxherdError(f"Only the onnx format can be in int8, not {kind}. Leave --int8 out.")
    if options.int8 and not options.data:
        raise OxherdError(
            "--int8 needs images to calibrate and score the file on. Give the model's dataset with --data."
        )
    if options.data and not options.int8:
        raise OxherdError("An export uses --data only with --int8. Add --int8, or leave --data out.")
    return kind


def _finished(exported: OnnxModel, options: ExportOptions) -> OnnxModel:
    return (with_nms(exported) if options.nms else exported).on("auto")


def _in_int8(exported: OnnxModel, reference: str, options: ExportOptions) -> tuple[bytes, Row, Row]:
    """The file, and the figures before and after. The AP is scored without a built-in NMS, which drops low scores."""
    scoring = EvaluateOptions(**options.model_dump(include={"data", "storage"}), dataset=options.dataset, device="cpu")
    dataset = open_unseen(exported.info, reference, scoring, "Give a dataset with other validation images.")

    def score(candidate: OnnxModel) -> float:
        return analyse_with_progress(candidate, reference, dataset, scoring).scores.metrics["AP"]

    float_ap = score(exported)
    quantised, int8_ap = search_int8(exported, dataset.split("train"), score, float_ap - options.max_ap_loss)
    if int8_ap < float_ap - options.max_ap_loss:
        raise OxherdError(
            f"In int8 the AP falls from {float_ap:.4f} to {int8_ap:.4f}, by more than {options.max_ap_loss}, so no "
            "file was written. Leave --int8 out, or accept the loss with a higher --max-ap-loss."
        )
    files = [_finished(file, options) for file in (exported, quantised)]
    with spinner("timing"):
        before, after = time_models(files, frames_to_time(dataset.split("val"), exported.info), seconds=TIMED_SECONDS)
    if after.backend != "openvino":
        warn("ONNX Runtime gains little or nothing from int8. Run the file on OpenVINO: pip install openvino")
    elif after.latency_ms >= before.latency_ms:
        warn("On this machine the int8 file is no faster than float32. Time both on the machine that will run them.")
    return files[1].content, replace(before, AP=float_ap), replace(after, AP=int8_ap)

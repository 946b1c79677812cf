"""`oxherd export`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oxherd.api.load import adjusted_model
from oxherd.config.command_options import ExportOptions
from oxherd.config.keys import build, flatten
from oxherd.errors import OxherdError
from oxherd.model.exporting import to_exported_program, to_megvii, to_onnx, with_nms
from oxherd.storage import locations
from oxherd.storage.result_paths import local_path, require_free

SUFFIXES = {"onnx": ".onnx", "pt2": ".pt2", "megvii": ".pth"}


@dataclass(frozen=True)
class Export:
    path: str
    format: str
    image_size: int
    bytes: int


def export(model: str | Path, out: str | Path, **settings: Any) -> Export:
    """Write a model for another runtime, checked against the source. The settings are `oxherd export`'s flags."""
    options = build(ExportOptions, flatten({"out": out, **settings}))
    path = local_path(options.out)
    kind: str = options.format or {suffix: name for name, suffix in SUFFIXES.items()}.get(path.suffix, "onnx")
    if path.suffix != SUFFIXES[kind]:
        raise OxherdError(f"The {kind} format needs an --out that ends in {SUFFIXES[kind]}, not {path.name}.")
    if options.nms and kind != "onnx":
        raise OxherdError(f"Only the onnx format can hold NMS, not {kind}. Leave --nms out.")
    if path.resolve() == Path(model).expanduser().resolve():
        raise OxherdError(f"{path} is the model itself. Choose another --out.")
    require_free(path, overwrite=options.overwrite)

    source = adjusted_model(model, options)
    if options.score_threshold is not None:
        source = replace(source, info=source.info.model_copy(update={"score_threshold": options.score_threshold}))
    if kind == "onnx":
        exported = to_onnx(source)
        content = (with_nms(exported) if options.nms else exported).content
    else:
        content = to_exported_program(source) if kind == "pt2" else to_megvii(source)
    locations.write(path, content)
    return Export(str(path), kind, source.info.image_size, len(content))

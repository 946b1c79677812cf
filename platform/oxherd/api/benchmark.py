"""`oxherd benchmark`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oxherd.api.evaluate import analyse_with_progress, open_unseen, with_range_of_data
from oxherd.api.load import adjusted_model, is_export
from oxherd.config.command_options import BenchmarkOptions, DetectionOptions, EvaluateOptions, ModelOptions
from oxherd.config.group import Data, title_of
from oxherd.config.keys import build, flatten
from oxherd.errors import OxherdError
from oxherd.evaluation.latency import Row, frames_to_time, time_models
from oxherd.evaluation.latency_plot import plot
from oxherd.model.exporting import to_onnx
from oxherd.model.folder import Model
from oxherd.model.onnx_model import OnnxModel
from oxherd.model.reading import read_export
from oxherd.storage import locations
from oxherd.storage.folders import Storage
from oxherd.storage.result_paths import report_path
from oxherd.terminal.console import spinner, warn
from oxherd.text import counted
from oxherd_runtime.timing import frame_for


@dataclass(frozen=True)
class Benchmark:
    rows: list[Row]  # for each size, each backend
    threads: int
    images: str  # what was timed, in words
    plot: str | None = None


def benchmark(model: str | Path, data: Data | None = None, **settings: Any) -> Benchmark:
    """Latency on this CPU, and with data AP, for each size and backend. The settings are the command's flags."""
    options = with_range_of_data(build(BenchmarkOptions, flatten({"data": data, **settings})))
    picture = report_path("plot", options.plot, Storage.at(options.storage), "benchmark", [".png"], options.overwrite)
    models = _variants(model, options)
    if options.data:
        result = _with_data(models, str(model), options)
    else:
        with spinner("timing"):
            rows = time_models(models, (), options.threads)
        result = Benchmark(rows, options.threads, f"a frame of {frame_for(models[0].info)}")
    if picture is None:
        return result

    info = models[0].info
    title = f"YOLOX-{info.size} in {info.precision}, {counted(options.threads, 'thread')}, timed on {result.images}"
    try:
        locations.write(picture, plot(result.rows, title))
    except OxherdError as error:
        warn(f"{error} --plot gives the plot another place.")  # the figures stand
        return result
    return replace(result, plot=str(picture))


def _variants(reference: str | Path, options: BenchmarkOptions) -> list[Model | OnnxModel]:
    loading = ModelOptions(**options.model_dump(include=set(DetectionOptions.model_fields)))
    source = read_export(reference, loading) if is_export(reference) else adjusted_model(reference, loading)
    variants: dict[object, Model | OnnxModel] = {}  # by size and backend, so that none comes twice
    for shape in options.image_size or [source.info.shape]:
        sized = source.changed(source.info.changes(shape))
        exported = sized if isinstance(sized, OnnxModel) else None
        for backend in options.backend or ["auto"]:
            if backend == "torch" and isinstance(sized, Model):
                variants[shape, backend] = sized
            else:
                exported = (exported or to_onnx(sized)).on(backend)  # type: ignore[arg-type]
                variants[shape, exported.engine] = exported
    return list(variants.values())


def _with_data(models: list[Model | OnnxModel], reference: str, options: BenchmarkOptions) -> Benchmark:
    shared = options.model_dump(include={"data", "split", "storage", "score_threshold"})
    scoring = EvaluateOptions(**shared, dataset=options.dataset, device="cpu")
    dataset = open_unseen(models[0].info, reference, scoring)
    aps = [analyse_with_progress(model, reference, dataset, scoring).scores.metrics["AP"] for model in models]
    frames = frames_to_time(dataset.split(options.split), models[0].info)
    with spinner("timing"):
        rows = [replace(row, AP=ap) for row, ap in zip(time_models(models, frames, options.threads), aps, strict=True)]
    return Benchmark(
        rows, options.threads, f"{counted(len(frames), f'{options.split} image')} of {title_of(scoring.data)}"
    )

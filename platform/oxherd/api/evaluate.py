"""`oxherd evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from oxherd.api.evaluation_in_mlflow import add_to_run
from oxherd.api.load import pinned, read_pinned_info, runnable_model
from oxherd.api.prepare import open_data
from oxherd.config.command_options import AuditOptions, BenchmarkOptions, CompareOptions, EvaluateOptions, ExportOptions
from oxherd.config.group import Data, title_of
from oxherd.config.keys import build, flatten
from oxherd.data.dataset import Dataset
from oxherd.errors import OxherdError
from oxherd.evaluation.analysis import Analysis
from oxherd.evaluation.html_report import report_files
from oxherd.evaluation.metrics import ScoredImage, Scores
from oxherd.evaluation.stored_model import analyse_split, detect_with_stored_model
from oxherd.model.folder import Model, ModelInfo
from oxherd.model.onnx_model import OnnxModel
from oxherd.storage import locations
from oxherd.storage.folders import Storage
from oxherd.storage.result_paths import report_path
from oxherd.terminal.console import progress_bar, warn
from oxherd.text import counted
from oxherd.training.earlier_data import with_val_of_run
from oxherd.training.seen_images import trained_on
from oxherd.training.unseen import without_seen

SCORE_OTHER_IMAGES = "Give other images with --data or --split. --split train scores images whether or not it saw them."


def evaluate(model: str | Path, data: Data, **settings: Any) -> Scores:
    """COCO metrics of a model on one split, and a report. The settings are the flags of `oxherd evaluate`."""
    options = build(EvaluateOptions, flatten({"data": data, **settings}))
    storage = Storage.at(options.storage)
    page = report_path("report", options.report, storage, options.split, (".html", ".csv"), options.overwrite)
    reference = pinned(str(model), options.storage)
    loaded = runnable_model(reference, with_range_of_data(options))
    dataset = open_unseen(loaded.info, reference, options)
    analysis = analyse_with_progress(loaded, reference, dataset, options)
    if page is None:
        return analysis.scores

    info, run_id = loaded.info, loaded.info.lineage.get("run_id")
    title = f"YOLOX-{info.size} at {info.shape} px, on the {options.split} split of {title_of(options.data)}"
    facts = {"model": reference} | ({"run": run_id} if run_id else {})
    facts |= {"dataset": dataset.fingerprint[:12], "scores above": str(options.score_threshold)}
    if analysis.scores.left_out:
        facts["left out"] = f"{counted(analysis.scores.left_out, 'image')} that the model was trained on"
    made = report_files(analysis, dataset.split(options.split), title, facts)
    if not write_report(page, made, is_asked_for=bool(options.report)):
        return analysis.scores
    if run_id:
        files = {f"reports/{page.stem}{suffix}": content for suffix, content in made.items()}
        add_to_run(run_id, files, reference, info, dataset, with_range_of_data(options), analysis.scores)
    return replace(analysis.scores, report=str(page))


def write_report(page: Path, files: dict[str, bytes], is_asked_for: bool) -> bool:
    """The files are by suffix. If nobody asked for them, the scores stand without them."""
    try:
        for suffix, content in files.items():
            locations.write(page.with_suffix(suffix), content)
    except OxherdError as error:
        if is_asked_for:
            raise
        warn(f"{error} --report gives the report a place of its own.")
        return False
    return True


def with_range_of_data[O: (EvaluateOptions, CompareOptions, BenchmarkOptions, ExportOptions, AuditOptions)](
    options: O,
) -> O:
    """A model reads deep images by its own range, so one that is given for the data must become the model's."""
    return options.model_copy(update={"pixel_range": options.pixel_range or options.dataset.pixel_range})


def open_unseen(info: ModelInfo, reference: str, options: EvaluateOptions, advice: str = SCORE_OTHER_IMAGES) -> Dataset:
    """The data, without those images of the scored split that the model was trained on."""
    storage = Storage.at(options.storage)
    dataset = open_data(options.data, storage, options.dataset, info.class_choice, info.classes)
    dataset = with_val_of_run(dataset, options.split, storage, [info])
    seen = trained_on(info, reference, storage, dataset, read_pinned_info)
    return without_seen(dataset, options.split, seen, storage, reference, advice)


def analyse_with_progress(
    model: Model | OnnxModel, reference: str, dataset: Dataset, options: EvaluateOptions
) -> Analysis:
    return analyse_split(detect_with_progress(model, reference, dataset, options), dataset, options)


def detect_with_progress(
    model: Model | OnnxModel, reference: str, dataset: Dataset, options: EvaluateOptions
) -> list[ScoredImage]:
    with progress_bar("evaluating") as bar:
        return detect_with_stored_model(model, reference, dataset, options, bar.show)

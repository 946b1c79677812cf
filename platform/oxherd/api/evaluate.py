"""`oxherd evaluate`."""

import os
import secrets
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from oxherd.api.load import read_pinned_info, runnable_model
from oxherd.api.prepare import open_data
from oxherd.config.command_options import EvaluateOptions
from oxherd.config.keys import build, flatten
from oxherd.data.dataset import Dataset
from oxherd.errors import OxherdError
from oxherd.evaluation.analysis import Analysis
from oxherd.evaluation.html_report import report_files
from oxherd.evaluation.metrics import Scores
from oxherd.evaluation.stored_model import analyse_split
from oxherd.model.folder import Model
from oxherd.model.onnx_model import OnnxModel
from oxherd.storage import locations
from oxherd.storage.folders import Storage
from oxherd.storage.result_paths import local_path, require_free
from oxherd.terminal.console import progress_bar, warn
from oxherd.text import counted
from oxherd.training.seen_images import trained_on
from oxherd.training.unseen import without_seen

SCORE_OTHER_IMAGES = "Give other images with --data or --split. --split train scores images whether or not it saw them."


def evaluate(model: str | Path, data: str | Path, **settings: Any) -> Scores:
    """COCO metrics of a model on one split, and a report. The settings are the flags of `oxherd evaluate`."""
    options = build(EvaluateOptions, flatten({"data": data, **settings}))
    storage, page = Storage.at(options.storage), _report_path(options)
    if options.dataset.pixel_range and not options.pixel_range:  # a model reads deep images by its own range
        options = options.model_copy(update={"pixel_range": options.dataset.pixel_range})
    loaded = runnable_model(model, options)
    dataset = open_data(options.data, storage, options.dataset)
    seen = trained_on(loaded.info, str(model), storage, dataset, read_pinned_info)
    dataset = without_seen(dataset, options.split, seen, str(model), SCORE_OTHER_IMAGES)
    analysis = analyse_with_progress(loaded, str(model), dataset, options)
    if page is None:
        return analysis.scores

    info = loaded.info
    title = f"YOLOX-{info.size} at {info.shape} px, on the {options.split} split of {Path(options.data).name}"
    facts = {"model": str(model), "dataset": dataset.fingerprint[:12], "scores above": str(options.score_threshold)}
    if analysis.scores.left_out:
        facts["left out"] = f"{counted(analysis.scores.left_out, 'image')} that the model was trained on"
    made = report_files(analysis, dataset.split(options.split), title, facts)
    try:
        for suffix, content in made.items():
            locations.write(page.with_suffix(suffix), content)
    except OxherdError as error:
        if options.report:
            raise
        warn(f"{error} --report gives the report a place of its own.")  # nobody asked for it, and the scores stand
        return analysis.scores
    if run_id := info.lineage.get("run_id"):
        _log_report(storage, run_id, {f"reports/{page.stem}{suffix}": content for suffix, content in made.items()})
    return replace(analysis.scores, report=str(page))


def analyse_with_progress(
    model: Model | OnnxModel, reference: str, dataset: Dataset, options: EvaluateOptions
) -> Analysis:
    with progress_bar("evaluating") as bar:
        return analyse_split(model, reference, dataset, options, bar.show)


def _report_path(options: EvaluateOptions) -> Path | None:
    if options.report == "none":
        return None
    if options.report is None:
        name = f"{options.split}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}.html"
        return Storage.at(options.storage).local / "reports" / name
    page = local_path(options.report)
    if page.suffix != ".html":
        raise OxherdError(f"report cannot be {options.report}: give a file name that ends in .html, or none.")
    require_free(page, page.with_suffix(".csv"), overwrite=options.overwrite)
    return page


def _log_report(storage: Storage, run_id: str, files: dict[str, bytes]) -> None:
    """To the run that made the model. The scores stand without it."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and not storage.mlflow_database.exists():
        return
    from oxherd.tracking.store import open_store
    from oxherd.tracking.tracked_run import log_files

    try:
        store = open_store(storage)
        with store.errors("add the report to the model's run"):
            log_files(store, run_id, files)
    except OxherdError as error:
        warn(str(error))

"""`oxherd compare`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from oxherd.api.evaluate import SCORE_OTHER_IMAGES, detect_with_progress, with_range_of_data, write_report
from oxherd.api.load import is_export, pinned, read_model, read_pinned_info, runnable_model
from oxherd.api.prepare import open_data
from oxherd.config.class_options import ClassChoice
from oxherd.config.command_options import CompareOptions, EvaluateOptions
from oxherd.config.group import Data, title_of
from oxherd.config.keys import build, flatten
from oxherd.data.class_choice import choice_of_both
from oxherd.data.dataset import Dataset, Split
from oxherd.errors import OxherdError
from oxherd.evaluation.comparison import Comparison, Detected, compare_detections
from oxherd.evaluation.comparison_report import comparison_page
from oxherd.evaluation.latency import frames_to_time, time_models
from oxherd.model.exporting import to_unchecked_onnx
from oxherd.model.folder import Model
from oxherd.model.onnx_model import OnnxModel
from oxherd.model.trained_on import TrainedOn
from oxherd.storage.folders import Storage
from oxherd.storage.result_paths import report_path
from oxherd.terminal.console import spinner
from oxherd.training.earlier_data import with_val_of_run
from oxherd.training.seen_images import trained_on
from oxherd.training.unseen import without_seen

TIMED_SECONDS = 0.4  # for each model


class Contender(NamedTuple):
    reference: str
    model: Model | OnnxModel


def compare(a: str | Path, b: str | Path, data: Data, **settings: Any) -> Comparison:
    """Whether B is better than A, on the images that neither has seen. The settings are the command's flags."""
    options = with_range_of_data(build(CompareOptions, flatten({"data": data, **settings})))
    if len(options.image_size or ()) > 2:
        raise OxherdError("image_size takes one size for both models, or two: A's and then B's.")
    storage = Storage.at(options.storage)
    page = report_path("report", options.report, storage, "comparison", [".html"], options.overwrite)
    scoring = EvaluateOptions(**options.model_dump(exclude={"image_size", "dataset"}), dataset=options.dataset)
    first = _load(a, options.image_size[0] if options.image_size else None, scoring)
    second = _load(b, options.image_size[-1] if options.image_size else None, scoring)

    dataset = open_for_both(first, second, scoring)
    dataset, found_by_a, found_by_b = detect_in_unseen(first, second, dataset, scoring, SCORE_OTHER_IMAGES)
    split = dataset.split(options.split)
    with spinner("comparing"):
        result = compare_detections(found_by_a, found_by_b, dataset, options.split)
        result = with_latencies(result, [first.model, second.model], split)
    if page is None:
        return result
    title = f"B against A, on the {options.split} split of {title_of(options.data)}"
    made = {".html": comparison_page(result, found_by_a, found_by_b, split, dataset.classes, title)}
    return replace(result, report=str(page)) if write_report(page, made, is_asked_for=bool(options.report)) else result


def open_for_both(a: Contender, b: Contender, options: EvaluateOptions) -> Dataset:
    classes = (*a.model.info.classes, *b.model.info.classes)
    return open_data(options.data, Storage.at(options.storage), options.dataset, _remembered_by(a, b), classes)


def detect_in_unseen(
    a: Contender, b: Contender, dataset: Dataset, options: EvaluateOptions, advice: str
) -> tuple[Dataset, Detected, Detected]:
    """The data without the images that either was trained on, and what each finds in the rest."""
    storage = Storage.at(options.storage)
    dataset = with_val_of_run(dataset, options.split, storage, [b.model.info, a.model.info])
    seen = TrainedOn.union(trained_on(model.info, name, storage, dataset, read_pinned_info) for name, model in (a, b))
    dataset = without_seen(dataset, options.split, seen, storage, f"{a.reference} or {b.reference}", advice)
    if not options.dataset.is_made:  # so that each model also takes the other's new names
        settings = options.dataset.model_copy(update=_remembered_by(a, b).model_dump())
        options = options.model_copy(update={"dataset": settings})

    def detect(reference: str, model: Model | OnnxModel) -> Detected:
        return Detected(reference, model.info, detect_with_progress(model, reference, dataset, options))

    return dataset, detect(*a), detect(*b)


def _remembered_by(a: Contender, b: Contender) -> ClassChoice:
    return choice_of_both(a.model.info.class_choice, b.model.info.class_choice)


def _load(given: str | Path, image_size: tuple[int, int] | None, options: EvaluateOptions) -> Contender:
    reference, names = pinned(str(given), options.storage), options.class_names
    if names and (is_export(reference) or read_model(reference, options.storage).has_class_names):
        names = None  # they are meant for the other model
    own = options.model_copy(update={"image_size": image_size, "class_names": names})
    return Contender(reference, runnable_model(reference, own))


def with_latencies(comparison: Comparison, models: list[Model | OnnxModel], split: Split) -> Comparison:
    """Those of their ONNX exports, as `benchmark` has it."""
    exports = [to_unchecked_onnx(model) if isinstance(model, Model) else model for model in models]
    a, b = (
        row.latency_ms for row in time_models(exports, frames_to_time(split, models[0].info), seconds=TIMED_SECONDS)
    )
    return replace(comparison, a=replace(comparison.a, latency_ms=a), b=replace(comparison.b, latency_ms=b))

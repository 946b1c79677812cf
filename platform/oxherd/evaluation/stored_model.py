"""Scoring a stored model, whose classes may not be the dataset's."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from oxherd.config.command_options import AuditOptions, EvaluateOptions
from oxherd.data.class_names import match_classes
from oxherd.data.dataset import Dataset
from oxherd.errors import OxherdError
from oxherd.evaluation.analysis import NOTHING, Analysis, analyse
from oxherd.evaluation.metrics import ScoredImage
from oxherd.evaluation.scoring import detect_in_split, require_common_classes
from oxherd.model.class_naming import with_classes_of, with_renamed_classes
from oxherd.model.detector import Detector
from oxherd.model.devices import pick_device
from oxherd.model.folder import Model
from oxherd.model.megvii import numbered_classes
from oxherd.model.onnx_model import OnnxModel
from oxherd.notices import notify

OTHER_ORDER_GAIN, OTHER_ORDER_BOXES = 1.1, 5  # how many more boxes another order must get right: a factor, and a count


def detect_with_stored_model(
    model: Model | OnnxModel,
    reference: str,
    dataset: Dataset,
    options: EvaluateOptions,
    progress: Callable[[int, int], None],
) -> list[ScoredImage]:
    split = dataset.split(options.split)
    if not split.boxes:
        raise OxherdError(
            f"The {options.split} split of {options.data} has no boxes to score against. Pass another --split."
        )
    detector = detector_for(dataset, model, reference, options)
    matched = set(match_classes(detector.info.classes, dataset.classes).values())
    if unknown := [name for index, name in enumerate(dataset.classes) if index not in matched]:
        notify(f"{reference} does not know these classes, so they score 0: {', '.join(map(repr, unknown))}.")

    images = []
    for image in detect_in_split(detector, split, dataset.classes, range(len(split)), options.score_threshold):
        images.append(image)
        progress(len(images), len(split))
    refuse_another_order(model, reference, images, dataset.classes)
    return images


def detector_for(
    dataset: Dataset, model: Model | OnnxModel, reference: str, options: EvaluateOptions | AuditOptions
) -> Detector:
    """With its classes named as the dataset has them."""
    named = with_renamed_classes(with_classes_of(model, reference, dataset.classes), options.dataset, dataset.classes)
    require_common_classes(named.info.learnt_classes, dataset.classes)
    return Detector(named, pick_device(options.device))


def analyse_split(images: Sequence[ScoredImage], dataset: Dataset, options: EvaluateOptions) -> Analysis:
    analysis = analyse(images, dataset.classes, options.scorer)
    return analysis.model_copy(update={"scores": replace(analysis.scores, left_out=dataset.left_out(options.split))})


def refuse_another_order(
    model: Model | OnnxModel, reference: str, images: Sequence[ScoredImage], classes: Sequence[str]
) -> None:
    """Where the order of a model's classes was assumed, its detections show whether that was right."""
    if model.info.classes != numbered_classes(len(classes)):
        return
    from scipy.optimize import linear_sum_assignment

    analysis = analyse(images, classes)
    counts = np.zeros((len(analysis.classes),) * 2, int)  # [found, true]
    for true, found, count in analysis.confusion:
        if NOTHING not in (true, found):
            counts[found, true] = count
    likeliest = linear_sum_assignment(counts, maximize=True)
    if counts[likeliest].sum() > OTHER_ORDER_GAIN * counts.trace() + OTHER_ORDER_BOXES:
        order = ",".join(analysis.classes[label] for label in likeliest[1])
        raise OxherdError(
            f"The detections of {reference} fit another order of the classes better: {order}. "
            "Give the true order with --class-names."
        )

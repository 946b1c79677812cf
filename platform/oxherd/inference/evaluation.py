"""Running a detector over a split, or over one worker's share of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import tee

import numpy as np

from oxherd.data.dataset import Split
from oxherd.errors import OxherdError
from oxherd.inference.classes import match_classes
from oxherd.inference.detector import Detector
from oxherd.inference.megvii import numbered_classes
from oxherd.inference.metrics import ScoredImage
from oxherd.inference.model import Model
from oxherd.inference.onnx_model import OnnxModel


def name_classes_for(model: Model | OnnxModel, classes: Sequence[str]) -> Model | OnnxModel:
    """Make sure that the model can be scored on these classes. A `.pth` has no names, so it takes them in order."""
    if model.info.classes == numbered_classes(len(classes)):
        return replace(model, info=model.info.model_copy(update={"classes": tuple(classes)}))
    if not match_classes(model.info.classes, classes):
        raise OxherdError(
            f"The model's classes ({_some(model.info.classes)}) and the dataset's ({_some(classes)}) have no name in "
            "common, so there is nothing to score. Evaluate a model that was trained on these classes."
        )
    return model


def detect_in_split(
    detector: Detector, split: Split, classes: Sequence[str], rows: range, score_threshold: float
) -> Iterator[ScoredImage]:
    """Detections of classes that the dataset does not label are left out."""
    matches = match_classes(detector.info.classes, classes)
    dataset_labels = np.array([matches.get(index, -1) for index in range(len(detector.info.classes))])
    records, to_decode = tee(split[row] for row in rows)
    for record, found in zip(records, detector.detect((r.decode() for r in to_decode), score_threshold), strict=True):
        labels = dataset_labels[found.class_indices]
        known = labels >= 0
        # Copies, because a view would keep the whole shard mapped.
        truth = (
            np.array(column) for column in (record.boxes, record.labels, record.areas, record.crowd, record.difficult)
        )
        yield ScoredImage._make([*truth, found.boxes[known], labels[known], found.scores[known]])


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (", ..." if len(names) > 4 else "")

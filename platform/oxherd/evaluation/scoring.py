"""Running a detector over a split, or over one worker's share of it."""

from collections.abc import Iterator, Sequence
from itertools import tee

import numpy as np

from oxherd.data.class_names import match_classes
from oxherd.data.dataset import Record, Split
from oxherd.errors import OxherdError
from oxherd.evaluation.metrics import ScoredImage
from oxherd.model.detector import Detector
from oxherd.read_ahead import read_ahead
from oxherd.text import printable
from oxherd_runtime.images.decoding import Shrunk
from oxherd_runtime.images.sources import as_shrunk


def require_common_classes(known: Sequence[str], classes: Sequence[str]) -> None:
    if not match_classes(known, classes):
        raise OxherdError(
            f"The model's classes ({_some(known)}) and the dataset's ({_some(classes)}) have no name in "
            "common, so there is nothing to score. Evaluate a model that was trained on these classes."
        )


def detect_in_split(
    detector: Detector, split: Split, classes: Sequence[str], rows: range, score_threshold: float
) -> Iterator[ScoredImage]:
    """Detections of classes that the image's source does not label are left out."""
    matches = match_classes(detector.info.classes, classes)
    dataset_labels = np.array([matches.get(index, -1) for index in range(len(detector.info.classes))])

    def as_deployed(record: Record) -> Shrunk:
        with record.opened() as image:
            return as_shrunk(image, detector.info)

    records, to_decode = tee(split[row] for row in rows)
    images = read_ahead(as_deployed, to_decode, detector.decoding_threads, most=2 * detector.batch_size)
    for record, found in zip(records, detector.detect_shrunk(images, score_threshold), strict=True):
        labels = dataset_labels[found.class_indices]
        known = (labels >= 0) & ~np.isin(labels, record.origin.undeclared)
        # Copies, because a view would keep the whole shard mapped.
        truth = (
            np.array(column) for column in (record.boxes, record.labels, record.areas, record.crowd, record.difficult)
        )
        yield ScoredImage._make([*truth, found.boxes[known], labels[known], found.scores[known]])


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(printable, names[:4])) + (", ..." if len(names) > 4 else "")

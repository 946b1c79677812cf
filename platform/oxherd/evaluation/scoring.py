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
from oxherd_runtime.description import Description
from oxherd_runtime.drawing import Pixels
from oxherd_runtime.images.decoding import Shrunk
from oxherd_runtime.images.sources import as_shrunk
from oxherd_runtime.nms import Candidates, apply_nms


def require_common_classes(known: Sequence[str], classes: Sequence[str]) -> None:
    if not match_classes(known, classes):
        raise OxherdError(
            f"The model's classes ({_some(known)}) and the dataset's ({_some(classes)}) have no name in "
            "common, so there is nothing to score. Evaluate a model that was trained on these classes."
        )


def detect_in_split(
    detector: Detector, split: Split, classes: Sequence[str], rows: range, score_threshold: float, mirror: bool = False
) -> Iterator[ScoredImage]:
    """Detections of classes that the image's source does not label are left out.

    With `mirror` the network sees each image mirrored, and its boxes are mirrored back.
    """
    matches, threads = match_classes(detector.info.classes, classes), detector.decoding_threads
    dataset_labels = np.array([matches.get(index, -1) for index in range(len(detector.info.classes))])
    has_merged_classes = len(set(matches.values())) < len(matches)

    def view(pixels: Pixels) -> Pixels:
        return np.ascontiguousarray(pixels[:, ::-1]) if mirror else pixels

    def as_deployed(record: Record) -> Shrunk:
        with record.opened() as image:
            shrunk = as_shrunk(image, detector.info)
            return shrunk._replace(pixels=view(shrunk.pixels))

    def whole(record: Record) -> Pixels:
        with record.opened() as image:
            return view(image.decode(detector.info.preprocessing.deep_range))

    records, to_decode = tee(split[row] for row in rows)
    if detector.info.tiles:
        detections = detector.detect(read_ahead(whole, to_decode, threads, most=threads), score_threshold)
    else:
        shrunk = read_ahead(as_deployed, to_decode, threads, most=2 * detector.batch_size)
        detections = detector.detect_shrunk(shrunk, score_threshold)
    for record, found in zip(records, detections, strict=True):
        labels = dataset_labels[found.class_indices]
        known = np.flatnonzero((labels >= 0) & ~np.isin(labels, record.origin.undeclared))
        kept = Candidates(found.boxes, found.scores, labels).select(known)
        if mirror:
            kept.boxes[:, [0, 2]] = record.width - kept.boxes[:, [2, 0]]
        if has_merged_classes:  # or one object would be found twice, once under each of its former names
            kept = apply_nms(kept, 0, detector.info.nms_iou)
        # Copies, because a view would keep the whole shard mapped.
        truth = (
            np.array(column) for column in (record.boxes, record.labels, record.areas, record.crowd, record.difficult)
        )
        scale = _input_scale(detector.info, record)
        yield ScoredImage._make([*truth, kept.boxes, kept.classes, kept.scores, scale])


def _input_scale(info: Description, record: Record) -> float:
    """In the view that shows a box largest: a tile, or the whole image."""
    whole = info.shape.side_for(record.width, record.height) / max(record.width, record.height)
    return max(whole, info.image_size / info.tile) if info.tile else whole


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(printable, names[:4])) + (", ..." if len(names) > 4 else "")

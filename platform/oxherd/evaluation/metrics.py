"""COCO metrics, and the matches behind them."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxherd.config.schema import Scorer

COCO_LIMIT = 100  # detections scored for each class in an image
ALL, SMALL, MEDIUM, LARGE = range(4)
MATCH_IOU = 0.5  # the first of COCO's thresholds
LEVELS = np.linspace(0, 1, 101)  # of recall, or of the score threshold
UNMATCHED = -1
IGNORED = -2  # the match of a detection on a crowd or a difficult box

Matches = NDArray[np.int64]  # for each of an image's detections: the index of its true box, UNMATCHED or IGNORED


class ScoredImage(NamedTuple):
    """An image's truth beside what was found in it. Boxes are x1, y1, x2, y2; labels index the dataset's classes."""

    true_boxes: NDArray[Any]
    true_labels: NDArray[Any]
    areas: NDArray[Any]
    crowd: NDArray[Any]
    difficult: NDArray[Any]
    boxes: NDArray[Any]
    labels: NDArray[Any]
    scores: NDArray[Any]
    input_scale: float = 1.0  # pixels of the network's input for one of the image

    @property
    def is_target(self) -> NDArray[np.bool_]:
        """The true boxes that a model must find."""
        return ~np.logical_or(self.crowd, self.difficult)


@dataclass(frozen=True)
class Scores:
    """From 0 to 1. A figure with nothing to measure, such as APs without small objects, is left out."""

    metrics: dict[str, float]
    per_class: dict[str, float]  # AP, by class name
    best_f1: float = 0.0  # over the boxes of all classes, at IoU 0.5
    best_threshold: float | None = None  # the score threshold that gives it; None if nothing was found
    left_out: int = 0  # images that were not scored, because the model was trained on them
    report: str | None = field(default=None, compare=False)  # the HTML page, if one was written

    @property
    def fitness(self) -> float:
        """What the best model is chosen by."""
        return self.metrics.get("AP_dense", self.metrics.get("AP", 0.0))


def score(images: Sequence[ScoredImage], classes: Sequence[str], scorer: Scorer = "hotcoco") -> Scores:
    limits = detection_limits(images)
    return _summarise(_evaluate(images, len(classes), limits, scorer), classes, limits)


def score_and_match(
    images: Sequence[ScoredImage], classes: Sequence[str], scorer: Scorer = "hotcoco"
) -> tuple[Scores, list[Matches]]:
    """The matches are at MATCH_IOU. They cover every detection, also those past the limit of the scores."""
    limits = detection_limits(images)
    most_detections = max(int(np.bincount(image.labels, minlength=1).max()) for image in images)
    with_all = [*limits, most_detections] if most_detections > limits[-1] else limits
    evaluation = _evaluate(images, len(classes), with_all, scorer)
    read_matches = _hotcoco_matches if scorer == "hotcoco" else _pycocotools_matches
    true_ids = read_matches(evaluation)

    # Ids count from 1, through all the images.
    matches, first_detection, first_true_box = [], 1, 1
    for image in images:
        detection_ids = range(first_detection, first_detection + len(image.boxes))
        match = np.array([true_ids.get(number, IGNORED) for number in detection_ids], np.int64)
        match[match > 0] -= first_true_box
        matches.append(match)
        first_detection, first_true_box = detection_ids.stop, first_true_box + len(image.true_boxes)
    return _summarise(evaluation, classes, limits), matches


def _hotcoco_matches(evaluation: Any) -> dict[int, int]:
    """By the id of each detection that is not ignored, the id of its true box or UNMATCHED."""
    # Its `evalImgs` is fifty times slower. No score is above 1, so this skips the search for label errors.
    diagnostics = evaluation.image_diagnostics(iou_thr=MATCH_IOU, score_thr=2.0)
    return dict.fromkeys(diagnostics["dt_status"], UNMATCHED) | diagnostics["dt_match"]


def _pycocotools_matches(evaluation: Any) -> dict[int, int]:
    true_ids = {}
    for result in evaluation.evalImgs:  # one for each class, size range and image
        if result and result["aRng"] == evaluation.params.areaRng[ALL]:
            columns = result["dtIds"], result["dtMatches"][0], result["dtIgnore"][0]
            for detection_id, true_id, is_ignored in zip(*columns, strict=True):
                if not is_ignored:
                    true_ids[detection_id] = int(true_id) or UNMATCHED
    return true_ids


def detection_limits(images: Sequence[ScoredImage]) -> list[int]:
    limits = [1, 10, COCO_LIMIT]
    most_boxes = max(len(image.true_boxes) for image in images)
    if most_boxes > COCO_LIMIT:  # the standard limit would cap recall, however good the model
        limits.append(3 * most_boxes)
    return limits


def _summarise(evaluation: Any, classes: Sequence[str], limits: list[int]) -> Scores:
    # precision: [IoU thresholds, recall levels, classes, sizes, limits]; recall lacks the second axis
    curves = evaluation.eval
    precision, recall = np.asarray(curves["precision"]), np.asarray(curves["recall"])

    figures = {"AP": precision[..., ALL, 2], "AP50": precision[0, ..., ALL, 2], "AP75": precision[5, ..., ALL, 2]}
    sizes = {"s": SMALL, "m": MEDIUM, "l": LARGE}
    figures |= {f"AP{name}": precision[..., size, 2] for name, size in sizes.items()}
    figures |= {f"AR{limit}": recall[..., ALL, index] for index, limit in enumerate(limits[:3])}
    figures |= {f"AR{name}": recall[..., size, 2] for name, size in sizes.items()}
    if len(limits) > 3:
        figures |= {"AP_dense": precision[..., ALL, 3], "AP50_dense": precision[0, ..., ALL, 3]}
    per_class = {name: precision[:, :, index, ALL, len(limits) - 1] for index, name in enumerate(classes)}
    return Scores(_means(figures), _means(per_class))


def _means(figures: dict[str, NDArray[Any]]) -> dict[str, float]:
    return {name: float(values[values >= 0].mean()) for name, values in figures.items() if (values >= 0).any()}


def _evaluate(images: Sequence[ScoredImage], class_count: int, limits: list[int], scorer: Scorer) -> Any:
    """The scorer's `COCOeval`, evaluated and accumulated."""
    modules = ("hotcoco", "hotcoco") if scorer == "hotcoco" else ("pycocotools.coco", "pycocotools.cocoeval")
    coco, evaluator = import_module(modules[0]).COCO, import_module(modules[1]).COCOeval

    # Rows of image, x, y, width, height, score, class.
    found = np.concatenate(
        [
            np.column_stack([np.full(len(image.boxes), index), _xywh(image.boxes), image.scores, image.labels])
            for index, image in enumerate(images)
        ]
    )
    with contextlib.redirect_stdout(io.StringIO()):
        truth = coco()
        truth.dataset = {
            "info": {},
            "images": [{"id": index, "width": 0, "height": 0} for index in range(len(images))],
            "categories": [{"id": index, "name": str(index)} for index in range(class_count)],
            "annotations": _annotations(images),
        }
        truth.createIndex()
        evaluation = evaluator(truth, truth.loadRes(found) if len(found) else coco(), "bbox")
        evaluation.params.maxDets = limits
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def _annotations(images: Sequence[ScoredImage]) -> list[dict[str, Any]]:
    annotations: list[dict[str, Any]] = []
    for index, image in enumerate(images):
        # An area outside every size range is COCO's way to ignore a box; unlike a crowd, it is still matched by IoU.
        areas = np.where(image.difficult, -1.0, image.areas)
        columns = _xywh(image.true_boxes).tolist(), image.true_labels.tolist(), areas.tolist(), image.crowd.tolist()
        for box, label, area, crowd in zip(*columns, strict=True):
            number = len(annotations) + 1  # pycocotools takes id 0 to mean "unmatched"
            annotations.append(
                {
                    "id": number,
                    "image_id": index,
                    "bbox": box,
                    "category_id": label,
                    "area": area,
                    "iscrowd": int(crowd),
                }
            )
    return annotations


def _xywh(boxes: NDArray[Any]) -> NDArray[np.float64]:
    corners = boxes.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])

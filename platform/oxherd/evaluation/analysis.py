"""Where a model goes wrong: its best threshold, its curves, what it confuses, and its worst mistakes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from oxherd.config.schema import Scorer
from oxherd.evaluation.metrics import IGNORED, MATCH_IOU, UNMATCHED, Matches, ScoredImage, Scores, score_and_match
from oxherd.storage import locations
from oxherd.storage.versioned import parse_versioned
from oxherd_runtime.box_overlap import areas, ious
from oxherd_runtime.description import DEFAULT_THRESHOLD

FORMAT_VERSION = 1
ANALYSIS_FILE = "analysis.json"
LEVELS = np.linspace(0, 1, 101)  # of recall, or of the threshold
MOST_MISTAKES = 12  # of each kind, the worst first
NOTHING = -1  # in place of a class


class Box(BaseModel):
    corners: list[float]
    label: int
    score: float | None  # None for a true box


class Mistake(BaseModel):
    row: int  # of the split
    box: Box
    nearest: Box | None  # the detection that overlaps a miss most, or the true box that overlaps a false alarm most
    iou: float


class Analysis(BaseModel):
    """At an IoU of MATCH_IOU. All but the curves are at the threshold."""

    format_version: int = FORMAT_VERSION
    classes: list[str]
    images: int
    scores: Scores
    threshold: float
    by_threshold: dict[str, list[float]]  # precision, recall and F1 over all classes, at LEVELS
    precision_by_recall: dict[int, list[float]]  # for each class that has boxes, at LEVELS
    confusion: list[tuple[int, int, int]]  # the true class, the class found, how often; either may be NOTHING
    misses: list[Mistake]
    false_alarms: list[Mistake]


class _Ranked(NamedTuple):
    """The detections of every image, the surest first."""

    scores: NDArray[Any]
    labels: NDArray[Any]
    is_hit: NDArray[Any]


def analyse(images: Sequence[ScoredImage], classes: Sequence[str], scorer: Scorer = "hotcoco") -> Analysis:
    """Each image's detections come surest first."""
    scores, matches = score_and_match(images, classes, scorer)
    ranked = _rank(images, matches)
    true_labels = np.concatenate([image.true_labels[_is_target(image)] for image in images])
    best_f1, best_threshold = _best_threshold(ranked, len(true_labels))
    threshold = DEFAULT_THRESHOLD if best_threshold is None else best_threshold

    confusion: Counter[tuple[int, int]] = Counter()
    misses, false_alarms = [], []  # each image's worst, as (how bad, row, index)
    for row, (image, match) in enumerate(zip(images, matches, strict=True)):
        shown = image.scores > threshold
        hits, unmatched = match[shown & (match >= 0)], np.flatnonzero(shown & (match == UNMATCHED))
        missed = np.setdiff1d(np.flatnonzero(_is_target(image)), hits)
        confusion.update((label, label) for label in image.true_labels[hits].tolist())
        confusion.update(_confusions(image, missed, unmatched))
        if len(missed):
            sizes = areas(image.true_boxes[missed])
            misses.append((-sizes.max(), row, int(missed[sizes.argmax()])))
        if len(unmatched):
            false_alarms.append((-image.scores[unmatched[0]], row, int(unmatched[0])))

    return Analysis(
        classes=list(classes),
        images=len(images),
        scores=replace(scores, best_f1=best_f1, best_threshold=best_threshold),
        threshold=threshold,
        by_threshold=_by_threshold(ranked, len(true_labels)),
        precision_by_recall={
            label: _precision_by_recall(ranked.is_hit[ranked.labels == label], count)
            for label, count in sorted(Counter(true_labels.tolist()).items())
        },
        confusion=[(*pair, count) for pair, count in sorted(confusion.items())],
        misses=[_mistake(row, images[row], i, threshold, is_miss=True) for _, row, i in sorted(misses)[:MOST_MISTAKES]],
        false_alarms=[
            _mistake(row, images[row], i, threshold, is_miss=False)
            for _, row, i in sorted(false_alarms)[:MOST_MISTAKES]
        ],
    )


def read_analysis(folder: locations.Location) -> Analysis:
    path = f"{folder}/{ANALYSIS_FILE}"
    return parse_versioned(Analysis, locations.read(path), path, "`oxherd evaluate` makes the same report.")


def _is_target(image: ScoredImage) -> NDArray[np.bool_]:
    return ~np.logical_or(image.crowd, image.difficult)


def _rank(images: Sequence[ScoredImage], matches: Sequence[Matches]) -> _Ranked:
    match = np.concatenate(matches)
    scores, labels = np.concatenate([i.scores for i in images]), np.concatenate([i.labels for i in images])
    order = np.argsort(-scores, kind="stable")
    order = order[match[order] != IGNORED]
    return _Ranked(scores[order].astype(float), labels[order], match[order] >= 0)


def _best_threshold(ranked: _Ranked, true_count: int) -> tuple[float, float | None]:
    """The best F1, and a threshold halfway between the last score that it keeps and the first that it drops."""
    if not ranked.is_hit.any():
        return 0.0, None
    following = np.append(ranked.scores[1:], 0.99 * ranked.scores[-1])
    f1 = 2 * ranked.is_hit.cumsum() / (np.arange(1, len(following) + 1) + true_count)
    best = np.where(following < ranked.scores, f1, 0).argmax()  # no threshold can part equal scores
    halfway, gap = (ranked.scores[best] + following[best]) / 2, ranked.scores[best] - following[best]
    return float(f1[best]), round(float(halfway), max(int(-np.log10(gap)) + 1, 3))


def _by_threshold(ranked: _Ranked, true_count: int) -> dict[str, list[float]]:
    shown = np.searchsorted(-ranked.scores, -LEVELS)
    hits = np.append(0, ranked.is_hit.cumsum())[shown]
    curves = {
        "precision": (hits / shown.clip(1))[shown > 0],  # it ends where nothing is left
        "recall": hits / max(true_count, 1),
        "F1": 2 * hits / (shown + true_count).clip(1),
    }
    return {name: values.round(4).tolist() for name, values in curves.items()}


def _precision_by_recall(is_hit: NDArray[Any], true_count: int) -> list[float]:
    """The best precision at each recall or above, as COCO has it."""
    hits = is_hit.cumsum()
    envelope = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return np.append(envelope, 0)[np.searchsorted(hits / true_count, LEVELS)].round(4).tolist()


def _confusions(image: ScoredImage, missed: NDArray[Any], false_alarms: NDArray[Any]) -> Iterator[tuple[int, int]]:
    """The true class and the class found. A false alarm on a missed box is one mistake: the wrong class."""
    overlaps = ious(image.boxes[false_alarms], image.true_boxes[missed])
    true_labels, is_explained = np.full(len(false_alarms), NOTHING), np.zeros(len(missed), bool)
    for alarm in np.flatnonzero((overlaps >= MATCH_IOU).any(1)):
        available = np.where(is_explained, 0, overlaps[alarm])
        if available[nearest := available.argmax()] >= MATCH_IOU:
            true_labels[alarm], is_explained[nearest] = image.true_labels[missed[nearest]], True
    yield from zip(true_labels.tolist(), image.labels[false_alarms].tolist(), strict=True)
    yield from ((label, NOTHING) for label in image.true_labels[missed[~is_explained]].tolist())


def _mistake(row: int, image: ScoredImage, index: int, threshold: float, is_miss: bool) -> Mistake:
    def true_box(i: int) -> Box:
        return Box(corners=image.true_boxes[i].tolist(), label=int(image.true_labels[i]), score=None)

    def found_box(i: int) -> Box:
        return Box(corners=image.boxes[i].tolist(), label=int(image.labels[i]), score=float(image.scores[i]))

    box, other = (true_box(index), found_box) if is_miss else (found_box(index), true_box)
    others = image.boxes[image.scores > threshold] if is_miss else image.true_boxes
    overlap = ious(np.array([box.corners]), others)[0]
    if overlap.max(initial=0) < 0.1:
        return Mistake(row=row, box=box, nearest=None, iou=0)
    return Mistake(row=row, box=box, nearest=other(int(overlap.argmax())), iou=float(overlap.max()))

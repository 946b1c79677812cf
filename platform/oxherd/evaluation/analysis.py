"""Where a model goes wrong: its best threshold, its curves, what it confuses, and why it misses each class."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from oxherd.config.schema import Scorer
from oxherd.evaluation.matching import places_among_equals
from oxherd.evaluation.metrics import IGNORED, LEVELS, UNMATCHED, Matches, ScoredImage, Scores, score_and_match
from oxherd.evaluation.misses import NEARBY_IOU, Cause, Miss, explain_misses
from oxherd.storage import locations
from oxherd.storage.versioned import parse_versioned
from oxherd_runtime.box_overlap import areas, ious
from oxherd_runtime.description import DEFAULT_THRESHOLD

FORMAT_VERSION = 1
ANALYSIS_FILE = "analysis.json"
MOST_FALSE_ALARMS = 12
MOST_MISSES = 6  # of each class
NOTHING = -1  # in place of a class


class Box(BaseModel):
    corners: list[float]
    label: int
    score: float | None  # None for a true box


class Mistake(BaseModel):
    row: int  # of the split
    box: Box
    nearest: Box | None  # the detection that shows why a box was missed, or the true box nearest to a false alarm
    iou: float
    cause: Cause | None = None  # of a miss


class ClassAnalysis(BaseModel):
    """A box's side is the square root of its area, in pixels of the network's input."""

    best_f1: float
    best_threshold: float | None
    sides: tuple[float, float, float]  # the 10th, 50th and 90th percentile
    missed_side: float | None  # the median
    causes: dict[Cause, int]  # of its misses, the commonest first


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
    by_class: dict[int, ClassAnalysis] = {}  # for each that has boxes. An analysis of Oxherd 0.1.0 has none
    misses: list[Mistake]  # some of each class
    false_alarms: list[Mistake]


class _Ranked(NamedTuple):
    """The detections of every image, the surest first."""

    scores: NDArray[Any]
    labels: NDArray[Any]
    is_hit: NDArray[Any]

    def of_class(self, label: int) -> "_Ranked":
        is_own = self.labels == label
        return _Ranked(*(column[is_own] for column in self))


class _Missed(NamedTuple):
    row: int
    side: float
    miss: Miss


def analyse(images: Sequence[ScoredImage], classes: Sequence[str], scorer: Scorer = "hotcoco") -> Analysis:
    """Each image's detections come surest first."""
    scores, matches = score_and_match(images, classes, scorer)
    ranked = _rank(images, matches)
    true_labels = np.concatenate([image.true_labels[image.is_target] for image in images])
    true_sides = np.concatenate([_sides(image)[image.is_target] for image in images])
    best_f1, best_threshold = _best_threshold(ranked, len(true_labels))
    threshold = DEFAULT_THRESHOLD if best_threshold is None else best_threshold

    confusion: Counter[tuple[int, int]] = Counter()
    missed: defaultdict[int, list[_Missed]] = defaultdict(list)  # by class
    false_alarms = []  # each image's surest, as (-score, row, index)
    for row, (image, match) in enumerate(zip(images, matches, strict=True)):
        misses, sides = explain_misses(image, match, threshold), _sides(image).tolist()
        confusion.update(_confusions(image, match, misses, threshold))
        for miss in misses:
            missed[int(image.true_labels[miss.box])].append(_Missed(row, sides[miss.box], miss))
        if len(unmatched := np.flatnonzero((image.scores > threshold) & (match == UNMATCHED))):
            false_alarms.append((-image.scores[unmatched[0]], row, int(unmatched[0])))

    curves, by_class = {}, {}
    for label in np.unique(true_labels).tolist():
        own, own_sides = ranked.of_class(label), true_sides[true_labels == label]
        curves[label] = _precision_by_recall(own.is_hit, len(own_sides))
        by_class[label] = _class_analysis(own, own_sides, missed.get(label, []))

    return Analysis(
        classes=list(classes),
        images=len(images),
        scores=replace(scores, best_f1=best_f1, best_threshold=best_threshold),
        threshold=threshold,
        by_threshold=_by_threshold(ranked, len(true_labels)),
        precision_by_recall=curves,
        confusion=[(*pair, count) for pair, count in sorted(confusion.items())],
        by_class=by_class,
        misses=[_miss(row, images[row], miss) for some in missed.values() for row, _, miss in _examples(some)],
        false_alarms=[_false_alarm(row, images[row], i) for _, row, i in sorted(false_alarms)[:MOST_FALSE_ALARMS]],
    )


def read_analysis(folder: locations.Location) -> Analysis:
    path = f"{folder}/{ANALYSIS_FILE}"
    return parse_versioned(Analysis, locations.read(path), path, "`oxherd evaluate` makes the same report.")


def _sides(image: ScoredImage) -> NDArray[Any]:
    return np.sqrt(areas(image.true_boxes)) * image.input_scale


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


def _class_analysis(ranked: _Ranked, sides: NDArray[Any], missed: Sequence[_Missed]) -> ClassAnalysis:
    best_f1, best_threshold = _best_threshold(ranked, len(sides))
    return ClassAnalysis(
        best_f1=best_f1,
        best_threshold=best_threshold,
        sides=np.quantile(sides, (0.1, 0.5, 0.9)).tolist(),
        missed_side=float(np.median([each.side for each in missed])) if missed else None,
        causes=dict(Counter(each.miss.cause for each in missed).most_common()),
    )


def _confusions(
    image: ScoredImage, match: Matches, misses: Sequence[Miss], threshold: float
) -> Iterator[tuple[int, int]]:
    """The true class and the class found. A false alarm on a missed box is one mistake: the wrong class."""
    true_labels, labels = image.true_labels.tolist(), image.labels.tolist()
    taken_for = {miss.detection: miss.box for miss in misses if miss.cause == "wrong class"}
    for detection in np.flatnonzero((image.scores > threshold) & (match != IGNORED)).tolist():
        box = taken_for.get(detection, match[detection])
        yield NOTHING if box == UNMATCHED else true_labels[box], labels[detection]
    yield from ((true_labels[miss.box], NOTHING) for miss in misses if miss.cause != "wrong class")


def _examples(missed: Sequence[_Missed]) -> list[_Missed]:
    """The causes take turns, the commonest first. Each shows its largest boxes, from different images if it can."""
    counts = Counter(each.miss.cause for each in missed)
    ordered = sorted(missed, key=lambda each: (-counts[each.miss.cause], -each.side))
    causes, rows = np.array([each.miss.cause for each in ordered]), np.array([each.row for each in ordered])
    order = np.argsort(places_among_equals(rows), kind="stable")
    order = order[np.lexsort((order, places_among_equals(causes[order])))]
    return [ordered[index] for index in order[:MOST_MISSES]]


def _miss(row: int, image: ScoredImage, miss: Miss) -> Mistake:
    nearest = None if miss.detection is None else _found_box(image, miss.detection)
    return Mistake(row=row, box=_true_box(image, miss.box), nearest=nearest, iou=miss.iou, cause=miss.cause)


def _false_alarm(row: int, image: ScoredImage, index: int) -> Mistake:
    box, overlaps = _found_box(image, index), ious(image.boxes[index, None], image.true_boxes)[0]
    if overlaps.max(initial=0) < NEARBY_IOU:
        return Mistake(row=row, box=box, nearest=None, iou=0)
    return Mistake(row=row, box=box, nearest=_true_box(image, int(overlaps.argmax())), iou=float(overlaps.max()))


def _true_box(image: ScoredImage, index: int) -> Box:
    return Box(corners=image.true_boxes[index].tolist(), label=int(image.true_labels[index]), score=None)


def _found_box(image: ScoredImage, index: int) -> Box:
    return Box(corners=image.boxes[index].tolist(), label=int(image.labels[index]), score=float(image.scores[index]))

"""Two models on the same images: the gain, the change in each class, and the images that got worse."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxherd.data.dataset import Dataset
from oxherd.data.frame_groups import independent_groups
from oxherd.errors import OxherdError
from oxherd.evaluation.bootstrap import FEWEST_GROUPS, Change, Verdict, paired_bootstrap
from oxherd.evaluation.matching import SplitMatches, match_split
from oxherd.evaluation.metrics import COCO_LIMIT, UNMATCHED, ScoredImage, detection_limits
from oxherd.model.folder import ModelInfo


class Detected(NamedTuple):
    """A model, and what it found in each image of a split."""

    reference: str
    info: ModelInfo
    images: Sequence[ScoredImage]


@dataclass(frozen=True)
class Side:
    model: str  # never an alias
    run_id: str | None
    width: int
    height: int
    score_threshold: float  # the model's own, at which its mistakes are counted
    AP: float
    latency_ms: float | None = None


@dataclass(frozen=True)
class Mistakes:
    misses: int
    false_alarms: int


@dataclass(frozen=True)
class WorseImage:
    image: str
    row: int  # among the images that were scored
    a: Mistakes
    b: Mistakes


@dataclass(frozen=True)
class Comparison:
    gain: float  # B's AP less A's
    interval: tuple[float, float]
    verdict: Verdict  # of B
    metric: str  # AP, or AP_dense where an image has too many boxes for that
    a: Side
    b: Side
    images: int
    groups: int  # how many of them are separate evidence: those with boxes, with near-identical ones counted once
    left_out: int  # images that either model was trained on
    per_class: dict[str, Change]  # the largest drop first
    worse_images: list[WorseImage]  # where B makes more mistakes, the largest rise first
    improved_images: int  # where it makes fewer
    report: str | None = field(default=None, compare=False)  # the HTML page, if one was written


def compare_detections(a: Detected, b: Detected, dataset: Dataset, split_name: str) -> Comparison:
    split, first, second = dataset.split(split_name), match_split(a.images), match_split(b.images)
    if not first.is_target.any():
        raise OxherdError(f"The {split_name} split has only crowd and difficult boxes to score. Pass another --split.")
    overall, by_class = paired_bootstrap(first, second, independent_groups(dataset, split_name))

    before, after = _count_mistakes(a, first), _count_mistakes(b, second)
    rise = (after - before).sum(1)
    worse = [
        WorseImage(split[row].file_name, row, Mistakes(*before[row].tolist()), Mistakes(*after[row].tolist()))
        for row in np.flatnonzero(rise > 0).tolist()
    ]
    return Comparison(
        gain=overall.gain,
        interval=overall.interval,
        verdict=overall.verdict,
        metric="AP_dense" if detection_limits(a.images)[-1] > COCO_LIMIT else "AP",
        a=_side(a, overall.AP_a),
        b=_side(b, overall.AP_b),
        images=len(split),
        groups=overall.groups,
        left_out=dataset.left_out(split_name),
        per_class={dataset.classes[i]: by_class[i] for i in sorted(by_class, key=lambda label: by_class[label].gain)},
        worse_images=sorted(worse, key=lambda image: -rise[image.row]),
        improved_images=int((rise < 0).sum()),
    )


def mistakes_in(matches: SplitMatches, threshold: float) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which true boxes are missed, and which detections are false alarms, at the lowest IoU."""
    match, is_shown, is_missed = matches.match[:, 0], matches.scores > threshold, matches.is_target.copy()
    is_missed[match[is_shown & (match >= 0)]] = False
    return is_missed, is_shown & (match == UNMATCHED)


def reason_to_refuse(comparison: Comparison, min_gain: float, max_class_drop: float | None) -> str | None:
    """Why B should not replace A, as the end of a sentence about B."""
    if comparison.verdict == "worse":
        return "is not better, but worse"
    if comparison.verdict == "same":
        return "is not better by more than chance"
    if comparison.gain < min_gain:
        return f"gains {comparison.gain:.4f}, which is less than --min-gain {min_gain:g}"
    if max_class_drop is not None:
        drops = [f"{name} ({c.gain:+.3f})" for name, c in comparison.per_class.items() if -c.gain > max_class_drop]
        if drops:
            return f"loses more than --max-class-drop {max_class_drop:g} on {', '.join(drops)}"
    return None


def interval_in_words(change: Change | Comparison, digits: int = 3) -> str:
    low, high = change.interval
    return "too few images" if change.groups < FEWEST_GROUPS else f"{low:+.{digits}f} to {high:+.{digits}f}"


def verdict_in_words(comparison: Comparison) -> str:
    if comparison.verdict != "same":
        return f"B is {comparison.verdict} than A."
    if comparison.groups < FEWEST_GROUPS:
        return f"B counts as the same as A: it takes at least {FEWEST_GROUPS} different images with boxes to tell."
    return "B counts as the same as A: the difference could be the luck of these images."


def _count_mistakes(detected: Detected, matches: SplitMatches) -> NDArray[np.int64]:
    """[images, 2]: misses and false alarms."""
    is_missed, is_false = mistakes_in(matches, detected.info.score_threshold)
    rows = matches.true_rows[is_missed], matches.rows[is_false]
    return np.column_stack([np.bincount(some, minlength=len(detected.images)) for some in rows])


def _side(detected: Detected, ap: float) -> Side:
    info = detected.info
    return Side(detected.reference, info.lineage.get("run_id"), *info.shape, info.score_threshold, ap)

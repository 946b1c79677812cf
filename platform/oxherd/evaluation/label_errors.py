"""Where a model's detections and the labels disagree, ranked by how likely it is that the label is wrong.

There are two kinds of evidence: an object that no label fits, and a label that no detection supports. Each is weighed
by how the model does on the rest of that class, so a weak class does not flood the list. Where both meet in one place,
they are one error, of class or of position. `benchmarks/planted_errors.py` measures the ranking.
"""

from collections.abc import Iterator, Sequence, Set
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from oxherd.evaluation.metrics import MATCH_IOU, ScoredImage
from oxherd_runtime.box_overlap import areas, ious, shares_inside
from oxherd_runtime.nms import Candidates, apply_nms

Kind = Literal["missing", "spurious", "wrong_class", "bad_box"]
KINDS: tuple[Kind, ...] = get_args(Kind)

LOWEST_SCORE = 0.02  # of a detection
LOWEST_ODDS = 0.25  # of a finding that is listed
FULL_FIT = 0.65  # the IoU from which a label fits a detection wholly. At MATCH_IOU it does not fit at all
LEAST_OVERLAP = 0.1  # the IoU of a bad box with its object
ENOUGH_SUPPORT = 0.4  # a label that is found with this score is on something
NESTED = 0.1  # the weight of a box that lies in the other: mostly a loose label, or one detection on two objects
HALF_LEARNT = 0.1  # the weight of a wrong class where the model also finds the label's own
SPURIOUS, WRONG_CLASS, BAD_BOX = 0.05, 1.2, 3.0  # factors on the odds, which put these kinds on the scale of `missing`
LABELS_IN_A_SIZE_GROUP, MOST_SIZE_GROUPS = 50, 4

Array = NDArray[Any]


class Box(NamedTuple):
    corners: list[float]
    label: int


class Finding(NamedTuple):
    odds: float
    image: int
    kind: Kind
    labelled: Box | None
    found: Box | None

    @property
    def score(self) -> float:
        """From 0 to 1. It orders the findings, and is no probability."""
        return self.odds / (1 + self.odds)

    @property
    def box(self) -> Box:
        box = self.labelled or self.found
        assert box
        return box


class _Evidence(NamedTuple):
    """Of one image."""

    labels: Candidates  # those that are checked. The score of each is its support by the detections
    objects: Candidates  # one detection for each class that was found on a thing, the surest first
    fits: Array  # [objects]: how well a label of its class fits each, from 0 to 1


def find_errors(images: Sequence[ScoredImage], known_classes: Set[int]) -> list[Finding]:
    """The likeliest first. Only the labels of classes that the model knows are checked."""
    evidence = [_evidence_in(image, list(known_classes)) for image in images]
    labels, objects, fits = zip(*evidence, strict=True)
    surprises = _by_image(_surprises(_joined(labels)), labels)
    odd_sizes = _by_image(_odd_sizes(_joined(labels)), labels)
    chances = _by_image(_chances(_joined(objects), np.concatenate(fits)), objects)
    confusion = _confusion(evidence, chances, max(known_classes) + 1)
    findings = [
        finding
        for index, own in enumerate(evidence)
        for finding in _findings(index, own, surprises[index], odd_sizes[index], chances[index], confusion)
    ]
    return sorted(findings, key=lambda finding: -finding.odds)


def _evidence_in(image: ScoredImage, known_classes: list[int]) -> _Evidence:
    is_checked = ~(image.crowd | image.difficult) & np.isin(image.true_labels, known_classes)
    boxes, classes = image.true_boxes[is_checked], image.true_labels[is_checked]
    found = Candidates(image.boxes, image.scores, image.labels)
    found = found.select(np.flatnonzero((areas(found.boxes) > 0) & np.isin(found.classes, known_classes)))

    overlaps = ious(found.boxes, boxes) * (found.classes[:, None] == classes)  # [detections, labels]
    if len(boxes):  # a detection supports one label, so a second label on an object has no support
        overlaps *= overlaps.argmax(1)[:, None] == np.arange(len(boxes))
    support = (_fit(overlaps) * found.scores[:, None]).max(0, initial=0)

    objects = apply_nms(found, 0, MATCH_IOU)
    fits = _fit((ious(objects.boxes, boxes) * (objects.classes[:, None] == classes)).max(1, initial=0))
    is_excused = (ious(objects.boxes, image.true_boxes[~is_checked]) > MATCH_IOU).any(1)
    is_in_a_crowd = shares_inside(objects.boxes, image.true_boxes[image.crowd]) > MATCH_IOU
    is_excused |= (is_in_a_crowd & (objects.classes[:, None] == image.true_labels[image.crowd])).any(1)
    kept = np.flatnonzero(~is_excused | (fits > 0))
    return _Evidence(Candidates(boxes, support, classes), objects.select(kept), fits[kept])


def _fit(overlaps: Array) -> Array:
    return ((overlaps - MATCH_IOU) / (FULL_FIT - MATCH_IOU)).clip(0, 1)


def _surprises(labels: Candidates) -> Array:
    """For each label, the odds against one of its class and size having so little support."""
    surprises, sizes = np.zeros(len(labels.scores)), areas(labels.boxes)
    for label in np.unique(labels.classes):
        members = np.flatnonzero(labels.classes == label)
        groups = np.clip(len(members) // LABELS_IN_A_SIZE_GROUP, 1, MOST_SIZE_GROUPS)
        for group in np.array_split(members[np.argsort(sizes[members], kind="stable")], groups):
            as_weak = np.searchsorted(np.sort(labels.scores[group]), labels.scores[group], side="right")
            surprises[group] = (len(group) - as_weak + 1) / (as_weak + 1)
    return surprises


def _odd_sizes(labels: Candidates) -> Array:
    """1 for a label of its class's median size, and 10 where only a tenth of the class is further from that."""
    oddness, sizes = np.ones(len(labels.scores)), areas(labels.boxes)
    for label in np.unique(labels.classes):
        members = labels.classes == label
        own, in_order = sizes[members], np.sort(sizes[members])
        as_small, as_large = np.searchsorted(in_order, own, side="right"), len(own) - np.searchsorted(in_order, own)
        oddness[members] = np.maximum(len(own) / (2 * np.minimum(as_small, as_large)), 1)
    return oddness


def _chances(objects: Candidates, fits: Array) -> Array:
    """That each is real: the mean of its score, and the share of its class with such a score that is labelled.

    Scores alone run low for a rare class. The share alone would hide a class that is seldom labelled.
    """
    from scipy.optimize import isotonic_regression  # slow to import

    shares = np.zeros(len(fits))
    for label in np.unique(objects.classes):
        members = np.flatnonzero(objects.classes == label)
        members = members[np.argsort(objects.scores[members], kind="stable")]
        shares[members] = isotonic_regression(fits[members]).x
    return np.asarray((shares + objects.scores) / 2).clip(0, 0.999)


def _confusion(evidence: Sequence[_Evidence], chances: Sequence[Array], classes: int) -> Array:
    """[found, labelled]: the share of a class's labels on which the model finds that other class."""
    taken, counts = np.zeros((classes, classes)), np.zeros(classes)
    for (labels, objects, fits), own in zip(evidence, chances, strict=True):
        weights = (own * (1 - fits))[:, None] * _fit(ious(objects.boxes, labels.boxes))
        np.add.at(taken, (objects.classes[:, None], labels.classes), weights)
        np.add.at(counts, labels.classes, 1)
    return (taken + 1) / (counts + 1)


def _findings(
    image: int, evidence: _Evidence, surprises: Array, odd_sizes: Array, chances: Array, confusion: Array
) -> Iterator[Finding]:
    """Each label and each object is in at most one. Arrays of pairs are [objects, labels]."""
    labels, objects, fits = evidence
    overlaps, same_class = ious(objects.boxes, labels.boxes), objects.classes[:, None] == labels.classes
    inside = np.maximum(shares_inside(objects.boxes, labels.boxes), shares_inside(labels.boxes, objects.boxes).T)
    unexplained = chances * (1 - fits) / (1 - chances * (1 - fits))  # odds
    lack = (1 - labels.scores / objects.scores[:, None]).clip(0)  # 1 where the model sees nothing of the label's own

    # One detection often covers two neighbours, and then says nothing about the label of either.
    is_apart = np.maximum(1 - _largest_of_the_others(inside * same_class) ** 2, NESTED)
    as_bad_box = BAD_BOX * np.maximum(1 - inside, NESTED) * (lack * is_apart) ** 2 * np.sqrt(surprises)
    rarity = np.sqrt(surprises / confusion[objects.classes[:, None], labels.classes])
    as_wrong_class = WRONG_CLASS * _fit(overlaps) * np.sqrt(np.maximum(lack, HALF_LEARNT) * odd_sizes * rarity)
    as_one_error = unexplained[:, None] * np.where(same_class, as_bad_box * (overlaps > LEAST_OVERLAP), as_wrong_class)

    is_second_class = np.tril(ious(objects.boxes, objects.boxes) > MATCH_IOU, -1).any(1)
    may_be_missing = ~is_second_class & (overlaps.max(1, initial=0) < MATCH_IOU)
    as_missing = unexplained * may_be_missing * np.maximum(1 - (inside * same_class).max(1, initial=0) ** 2, NESTED)
    as_spurious = SPURIOUS * surprises * (1 - labels.scores / ENOUGH_SUPPORT)

    # A bad box also shows as a missing object beside a spurious label. It stays one finding, with the highest odds.
    is_pair = (as_one_error >= LOWEST_ODDS) & (as_one_error >= as_missing[:, None] * (1 - lack / 2))
    for found, labelled in sorted(np.argwhere(is_pair).tolist(), key=lambda pair: -as_one_error[pair[0], pair[1]]):
        if odds := as_one_error[found, labelled]:
            kind: Kind = "bad_box" if same_class[found, labelled] else "wrong_class"
            odds = max(odds, as_missing[found], as_spurious[labelled])
            yield Finding(float(odds), image, kind, _box(labels, labelled), _box(objects, found))
            as_one_error[found] = as_one_error[:, labelled] = as_missing[found] = as_spurious[labelled] = 0
    for found in np.flatnonzero(as_missing >= LOWEST_ODDS).tolist():
        yield Finding(float(as_missing[found]), image, "missing", None, _box(objects, found))
    for labelled in np.flatnonzero(as_spurious >= LOWEST_ODDS).tolist():
        yield Finding(float(as_spurious[labelled]), image, "spurious", _box(labels, labelled), None)


def _largest_of_the_others(values: Array) -> Array:
    """For each entry, the largest other one in its row, or 0."""
    second, first = np.sort(np.pad(values, ((0, 0), (2, 0))), axis=1)[:, -2:].T[..., None]
    return np.where(values == first, second, first)


def _box(among: Candidates, index: int) -> Box:
    return Box(among.boxes[index].tolist(), int(among.classes[index]))


def _joined(parts: Sequence[Candidates]) -> Candidates:
    return Candidates._make(map(np.concatenate, zip(*parts, strict=True)))


def _by_image(values: Array, parts: Sequence[Candidates]) -> list[Array]:
    return np.split(values, np.cumsum([len(part.scores) for part in parts])[:-1])

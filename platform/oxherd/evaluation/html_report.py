"""An analysis as one HTML page that needs no script and no other file, and its class table as CSV."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oxherd.data.dataset import Split
from oxherd.evaluation.analysis import NOTHING, Analysis, Mistake
from oxherd.evaluation.crops import crop_around
from oxherd.evaluation.metrics import LEVELS, MATCH_IOU
from oxherd.evaluation.misses import CAUSES
from oxherd.evaluation.pages import FOUND_COLOUR, TRUE_COLOUR, inline_jpeg, render
from oxherd.evaluation.spreadsheets import as_text_cell

MOST_CURVES = 8
MOST_CONFUSED = 20  # classes in the matrix
WEAKEST_CLASSES, MOST_OTHER_CLASSES = 10, 90  # that get a row of misses, and that get one miss each
OTHERS = -2


class ClassRow(NamedTuple):
    name: str
    boxes: int
    AP: float | None
    precision: float | None
    recall: float | None
    misses: int
    false_alarms: int
    best_threshold: float | None
    best_f1: float | None
    median_side: float | None


def report_files(analysis: Analysis, split: Split, title: str, facts: dict[str, str]) -> dict[str, bytes]:
    """By suffix. Only the gallery's images are read from the split."""
    rows = _class_rows(analysis)
    curves = analysis.precision_by_recall
    commonest = sorted(curves, key=lambda label: -rows[label].boxes)[:MOST_CURVES]
    weakest_first = sorted(rows, key=lambda label: (rows[label].AP is None, rows[label].AP, -rows[label].boxes))
    weakest, others = _galleries(analysis, weakest_first)
    shown = [*(miss for misses in weakest.values() for miss in misses), *others, *analysis.false_alarms]
    # In the split's order, because a large one on S3 is streamed.
    cards = {id(mistake): _card(mistake, split) for mistake in sorted(shown, key=lambda mistake: mistake.row)}
    page = render(
        "report.jinja",
        title=title,
        facts=facts,
        analysis=analysis,
        match_iou=MATCH_IOU,
        rows={label: rows[label] for label in weakest_first},
        curves={label: _points(curves.get(label, [])) for label in rows},
        causes=CAUSES,
        threshold_lines=[(name, _points(values)) for name, values in analysis.by_threshold.items()],
        class_lines=[(analysis.classes[label], _points(curves[label])) for label in commonest],
        matrix=_matrix(analysis),
        weakest={label: [cards[id(miss)] for miss in misses] for label, misses in weakest.items()},
        other_misses=[cards[id(miss)] for miss in others],
        false_alarms=[cards[id(alarm)] for alarm in analysis.false_alarms],
    )
    return {".html": page, ".csv": _csv(analysis, rows)}


def _galleries(analysis: Analysis, weakest_first: Sequence[int]) -> tuple[dict[int, list[Mistake]], list[Mistake]]:
    """The misses of the weakest classes, and one of each other class.

    A class with only a miss or two has no row to fill, so it leaves its place to one that has more.
    """
    by_class = {label: [miss for miss in analysis.misses if miss.box.label == label] for label in weakest_first}
    missed = [label for label in weakest_first if by_class[label]]
    chosen = sorted(missed, key=lambda label: len(by_class[label]) <= 2)[:WEAKEST_CLASSES]
    others = [by_class[label][0] for label in missed if label not in chosen]
    return {label: by_class[label] for label in missed if label in chosen}, others[:MOST_OTHER_CLASSES]


def _class_rows(analysis: Analysis) -> dict[int, ClassRow]:
    """For each class that was labelled or found."""
    true: Counter[int] = Counter()
    found: Counter[int] = Counter()
    hits: Counter[int] = Counter()
    for true_label, found_label, count in analysis.confusion:
        true[true_label] += count
        found[found_label] += count
        if true_label == found_label:
            hits[true_label] += count
    rows = {}
    for label in sorted((true + found).keys() - {NOTHING}):
        own = analysis.by_class.get(label)
        rows[label] = ClassRow(
            name=analysis.classes[label],
            boxes=true[label],
            AP=analysis.scores.per_class.get(analysis.classes[label]),
            precision=hits[label] / found[label] if found[label] else None,
            recall=hits[label] / true[label] if true[label] else None,
            misses=true[label] - hits[label],
            false_alarms=found[label] - hits[label],
            best_threshold=own.best_threshold if own else None,
            best_f1=own.best_f1 if own else None,
            median_side=own.sides[1] if own else None,
        )
    return rows


def _csv(analysis: Analysis, rows: dict[int, ClassRow]) -> bytes:
    writer = csv.writer(text := io.StringIO())
    writer.writerow([*ClassRow._fields, *(cause.replace(" ", "_") for cause in CAUSES)])
    for label, (name, *figures) in rows.items():
        own = analysis.by_class.get(label)
        figures += [own.causes.get(cause, 0) if own else None for cause in CAUSES]
        rounded = (None if figure is None else round(figure, 4) for figure in figures)
        writer.writerow([as_text_cell(name), *rounded])
    return text.getvalue().encode("utf-8-sig", errors="replace")  # Excel takes a file without the mark for ANSI


def _points(values: Sequence[float]) -> str:
    """For an SVG polyline in a square of 100."""
    return " ".join(f"{100 * x:.0f},{100 * (1 - y):.1f}" for x, y in zip(LEVELS, values, strict=False))


def _matrix(analysis: Analysis) -> dict[str, Any]:
    """With many classes, those that are least often taken for one another share a row and a column."""
    confused: Counter[int] = Counter()
    for true, found, count in analysis.confusion:
        is_wrong_class = true != found and NOTHING not in (true, found)
        for label in {true, found} - {NOTHING}:
            confused[label] += count if is_wrong_class else 0  # a class that is never confused is listed too
    shown = sorted(label for label, _ in confused.most_common(MOST_CONFUSED))
    names = {label: analysis.classes[label] for label in shown}
    if len(confused) > len(shown):
        names[OTHERS] = "(other classes)"
    names[NOTHING] = "(nothing)"
    place = {label: index for index, label in enumerate(names)}
    counts = np.zeros((len(names), len(names)), int)
    for true, found, count in analysis.confusion:
        counts[place.get(true, OTHERS), place.get(found, OTHERS)] += count  # OTHERS is also its index, from the end
    return {"names": list(names.values()), "counts": counts.tolist()}


def _card(mistake: Mistake, split: Split) -> dict[str, Any]:
    record = split[mistake.row]
    boxes = [box for box in (mistake.nearest, mistake.box) if box]
    outlines = [(box.corners, TRUE_COLOUR if box.score is None else FOUND_COLOUR) for box in boxes]
    picture = crop_around(record.decode(), outlines)
    return {"mistake": mistake, "file_name": record.file_name, "jpeg": inline_jpeg(picture)}

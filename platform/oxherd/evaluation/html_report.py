"""An analysis as one HTML page that needs no script and no other file, and its class table as CSV."""

import base64
import csv
import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jinja2
import numpy as np

from oxherd.data.dataset import Split
from oxherd.evaluation.analysis import LEVELS, NOTHING, Analysis, Mistake
from oxherd.evaluation.metrics import MATCH_IOU
from oxherd_runtime.drawing import as_jpeg, draw_boxes

MOST_CURVES = 8
MOST_CONFUSED = 20  # classes in the matrix
CROP = 256
TRUE_COLOUR, FOUND_COLOUR = (90, 220, 40), (200, 40, 255)  # BGR, as in the page's legend
OTHERS = -2


class ClassRow(NamedTuple):
    name: str
    boxes: int
    AP: float | None
    precision: float | None
    recall: float | None
    misses: int
    false_alarms: int


def report_files(analysis: Analysis, split: Split, title: str, facts: dict[str, str]) -> dict[str, bytes]:
    """By suffix. Only the gallery's images are read from the split."""
    rows = _class_rows(analysis)
    curves = analysis.precision_by_recall
    commonest = sorted(curves, key=lambda label: -rows[label].boxes)[:MOST_CURVES]
    template = jinja2.Template(Path(__file__).with_name("report.jinja").read_text("utf-8"), autoescape=True)
    page = template.render(
        title=title,
        facts=facts,
        analysis=analysis,
        match_iou=MATCH_IOU,
        rows=[(row, _points(curves.get(label, []))) for label, row in rows.items()],
        threshold_lines=[(name, _points(values)) for name, values in analysis.by_threshold.items()],
        class_lines=[(analysis.classes[label], _points(curves[label])) for label in commonest],
        matrix=_matrix(analysis),
        misses=[_card(mistake, split) for mistake in analysis.misses],
        false_alarms=[_card(mistake, split) for mistake in analysis.false_alarms],
    )
    return {".html": page.encode(errors="replace"), ".csv": _csv(list(rows.values()))}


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
    return {
        label: ClassRow(
            name=name,
            boxes=true[label],
            AP=analysis.scores.per_class.get(name),
            precision=hits[label] / found[label] if found[label] else None,
            recall=hits[label] / true[label] if true[label] else None,
            misses=true[label] - hits[label],
            false_alarms=found[label] - hits[label],
        )
        for label, name in enumerate(analysis.classes)
        if true[label] or found[label]
    }


def _csv(rows: Sequence[ClassRow]) -> bytes:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(ClassRow._fields)
    for name, *figures in rows:
        is_formula = name.lstrip().startswith(("=", "+", "-", "@"))  # to a spreadsheet
        rounded = (None if figure is None else round(figure, 4) for figure in figures)
        writer.writerow([f"'{name}" if is_formula else name, *rounded])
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
    """A square round the mistake, with some of its surroundings."""
    record = split[mistake.row]
    boxes = [box for box in (mistake.nearest, mistake.box) if box]
    corners = np.array([box.corners for box in boxes]).reshape(-1, 2)
    low, high, size = corners.min(0), corners.max(0), np.array([record.width, record.height])
    extent = np.minimum(max(1.5 * (high - low).max(), 64), size).astype(int)
    left, top = origin = ((low + high - extent) / 2).clip(0, size - extent).astype(int)
    scale = CROP / extent.max()
    crop = record.decode()[top : top + extent[1], left : left + extent[0]]
    picture: Any = cv2.resize(crop, (extent * scale).clip(1).astype(int).tolist(), interpolation=cv2.INTER_AREA)
    draw_boxes(picture, (corners - origin) * scale, [TRUE_COLOUR if b.score is None else FOUND_COLOUR for b in boxes])
    return {"mistake": mistake, "file_name": record.file_name, "jpeg": base64.b64encode(as_jpeg(picture)).decode()}

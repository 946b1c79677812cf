"""The lines of YOLO label files: a class, then a box, a polygon, or a box and its keypoints."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oxherd.data.ingest.annotations import Annotations, Box, Row, enclosing_box
from oxherd.data.ingest.formats.yolo_classes import YoloClasses
from oxherd.data.ingest.source import text_lines
from oxherd.errors import OxherdError

MAX_SHARE = 3.0
"""Coordinates are shares of the image. A box may stray past 1, but a value above this is in pixels."""
SAMPLE_ROWS = 1000
CONVINCING_FLAGS = 4
"""A polygon on the image's edge may have 0 or 1 where a flag or two would be, but not in this many places."""

_OTHER_FORMATS = {
    r"([-\d.]+ ){8}[^\W\d]\S* \d": "oriented boxes in DOTA's format. Export the dataset with upright boxes",
    r"[^\W\d]\S* -?[\d.]+ -?\d(\.0*)?( [-+\d.eE]+){12,13}": (
        "labels in KITTI's format, which is not read. Convert them to COCO, Pascal VOC or YOLO"
    ),
}


class NotLabelsError(Exception):
    pass


class _AmbiguousRow(NamedTuple):
    """A row that reads both as a polygon and as a pose. It stands in `rows` as the polygon."""

    rows: list[Row]
    position: int
    place: str
    pose_box: Box
    flagged: bool


class YoloRows:
    """A row alone may not show whether it is a polygon or a pose, so `finish` decides that from all of them."""

    def __init__(self, annotations: Annotations, classes: YoloClasses, has_kpt_shape: bool) -> None:
        self._annotations = annotations
        self._classes = classes
        setting = annotations.settings.yolo_rows
        self._reading = "keypoints" if setting == "auto" and has_kpt_shape else setting
        # Each by the number of values in a row, which is the same for all the poses of one skeleton.
        self._pose_lengths: set[int] = set()
        self._ambiguous: defaultdict[int, list[_AmbiguousRow]] = defaultdict(list)
        self._samples: defaultdict[int, set[tuple[float, ...]]] = defaultdict(set)

    def read(self, file: str, content: bytes) -> list[Row]:
        problems, name = self._annotations.problems, self._annotations.source.name(file)
        try:
            lines = [_fields(line.partition("#")[0]) for line in text_lines(content, file)]
        except OxherdError as error:
            raise NotLabelsError from error
        parsed = {number: self._numbers(fields, file) for number, fields in enumerate(lines, 1) if fields}
        if parsed and not any(parsed.values()):
            raise NotLabelsError
        rows: list[Row] = []
        for number, numbers in parsed.items():
            if not numbers:
                problems.add("malformed_box", f"{name}, line {number}")
                continue
            class_number, *values = numbers
            if max(values) > MAX_SHARE:
                raise OxherdError(
                    f"{file}, line {number}, holds {max(values):g}, which looks like pixel coordinates. YOLO labels "
                    "are shares of the image, from 0 to 1: divide x and width by its width, and y and height by its "
                    "height."
                )
            label = self._classes.index(class_number, file)
            if label is None:
                problems.add("unknown_class", f"{name}, line {number}: class {class_number:g}")
            elif len(values) > 4:
                self._add_ambiguous_row(rows, values, f"{name}, line {number}")
                rows.append((*enclosing_box(values), label, False, False, 0.0))
            else:
                rows.append((*_centred_box(values), label, False, False, 0.0))
        return rows

    def finish(self) -> None:
        unflagged_lengths = {length for length, rows in self._ambiguous.items() if not all(row.flagged for row in rows)}
        for length, ambiguous_rows in self._ambiguous.items():
            are_poses = self._reading == "auto" and self._are_poses(length, unflagged_lengths)
            for rows, position, place, pose_box, flagged in ambiguous_rows:
                if are_poses and flagged:
                    rows[position] = (*pose_box, *rows[position][4:])
                else:
                    self._annotations.problems.add("shape_to_box", place)

    def _numbers(self, fields: list[str], file: str) -> list[float]:
        """A class with a box, or with what may be a polygon; or nothing, if the line is neither."""
        try:
            numbers = [float(field) for field in fields]
        except ValueError:
            for pattern, contents in _OTHER_FORMATS.items():
                if re.fullmatch(pattern, " ".join(fields)):
                    raise OxherdError(f"{file} holds {contents}.") from None
            return []
        if len(numbers) == 6 or self._reading == "keypoints":
            numbers = numbers[:5]  # what follows is a confidence, a track's id or keypoints
        elif self._reading == "auto" and _can_only_be_keypoints(numbers[5:]):
            self._pose_lengths.add(len(numbers) - 1)
            numbers = numbers[:5]
        return numbers if len(numbers) >= 5 and len(numbers) % 2 and math.isfinite(sum(numbers)) else []

    def _add_ambiguous_row(self, rows: list[Row], values: list[float], place: str) -> None:
        row = _AmbiguousRow(rows, len(rows), place, _centred_box(values), _have_visibility_flags(values[4:]))
        self._ambiguous[len(values)].append(row)
        if len(self._samples[len(values)]) < SAMPLE_ROWS:
            self._samples[len(values)].add(tuple(values))

    def _are_poses(self, length: int, unflagged_lengths: set[int]) -> bool:
        ambiguous_rows, sample = self._ambiguous[length], np.array(list(self._samples[length]))
        if length in self._pose_lengths and sum(row.flagged for row in ambiguous_rows) >= len(ambiguous_rows) / 2:
            return True
        if unflagged_lengths - {length} or _are_parallelograms(sample):  # only polygons vary in length without flags
            return False
        if not unflagged_lengths and sample[:, 6::3].size >= CONVINCING_FLAGS and _have_boxes(sample).mean() > 0.5:
            return True
        if any(_fit_poses(sample, step).mean() >= 0.8 for step in (2, 3) if (length - 4) % step == 0):
            raise OxherdError(
                f"The YOLO rows in {self._annotations.source.location}, such as {ambiguous_rows[0].place}, can be "
                "read as polygons or as poses (a box and its keypoints), and the two give different boxes. Pass "
                "--dataset.yolo-rows polygons or --dataset.yolo-rows keypoints, or give kpt_shape in the YAML file."
            )
        return False


def _centred_box(values: Sequence[float]) -> Box:
    x, y, width, height = values[:4]
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _have_visibility_flags(keypoints: list[float]) -> bool:
    """Threes of x, y and a visibility of 0, 1 or 2."""
    return len(keypoints) % 3 == 0 and set(keypoints[2::3]) <= {0, 1, 2}


def _can_only_be_keypoints(values: list[float]) -> bool:
    is_unseen = len(values) > 3 and not any(values)
    return _have_visibility_flags(values) and (2 in values[2::3] or len(values) % 2 == 1 or is_unseen)


def _are_parallelograms(rows: np.ndarray) -> bool:
    """As oriented boxes are, apart from those that the image's edge cuts."""
    if rows.shape[1] != 8:
        return False
    gaps = np.abs(rows[:, 0:2] + rows[:, 4:6] - rows[:, 2:4] - rows[:, 6:8])  # between the diagonals' middles
    return bool((gaps < 0.005).all(axis=1).mean() > 0.5)


def _have_boxes(rows: np.ndarray) -> np.ndarray:
    """Whether each of `rows` [rows, values] starts with a box that lies in the image."""
    centres, sizes = rows[:, :2], rows[:, 2:4]
    return np.asarray(((sizes > 0) & (np.abs(centres - 0.5) + sizes / 2 < 0.52)).all(axis=1))


def _fit_poses(rows: np.ndarray, step: int) -> np.ndarray:
    """Whether each row is a box with most of its keypoints inside. Those that are not seen are written as 0, 0."""
    points = rows[:, 4:].reshape(len(rows), -1, step)[..., :2]  # [rows, keypoints, xy]
    inside = (np.abs(points - rows[:, None, :2]) <= 0.6 * rows[:, None, 2:4]).all(axis=2)
    return np.asarray(_have_boxes(rows) & ((inside | ~points.any(axis=2)).mean(axis=1) > 0.5))


def _fields(line: str) -> list[str]:
    """Commas either separate the fields or, where something else does, are decimal commas."""
    fields = line.split()
    if "," not in line and ";" not in line:
        return fields
    fields = [field.strip(",") for field in line.replace(";", " ").split()]
    return [field.replace(",", ".") for field in fields] if len(fields) >= 5 else line.replace(",", " ").split()

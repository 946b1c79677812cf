"""YOLO text files, described by an Ultralytics or Roboflow YAML, by Darknet's lists, or by their folders alone."""

import itertools
import math
import posixpath
import re
from collections import Counter
from typing import Any

from oxherd.data.annotations import Annotations, Row, enclosing_box
from oxherd.data.formats.sidecars import Sidecar, Sidecars
from oxherd.data.formats.yolo_splits import Entry, darknet_entries, descriptions, read_description, yaml_entries
from oxherd.data.layout import Layout, dataset_folder, stem
from oxherd.data.source import Source, is_within, text_lines
from oxherd.errors import OxherdError

MAX_UNNAMED_CLASSES = 10_000
MAX_SHARE = 3.0
"""Coordinates are shares of the image. A box may stray past 1, but a value above this is in pixels."""

_NAMES_FILE = re.compile(r".*\.(names|labels)|_?(predefined_)?(class(es)?|labels|(class_?)?names)\.txt")
_LABEL_ROW = re.compile(rb"^[^\w#]*\S+([ \t,;]+[-+]?[\d.][\d.,eE+-]*){4}", re.MULTILINE)


def recognise(source: Source) -> str | None:
    # Its labels may lie elsewhere. But beside another format's files, a YAML file alone proves nothing.
    if (source.chosen or not source.with_suffix(".json", ".xml")) and (described := descriptions(source)):
        return described[0]
    if source.chosen and not source.chosen.lower().endswith((".data", ".names", ".txt")):
        return None
    stems = {stem(image) for image in source.images()}
    files = [file for file in source.with_suffix(".txt") if stem(file[:-4]) in stems]
    return next((file for file, head in source.heads(files, 2**10) if _LABEL_ROW.search(head)), None)


def read(annotations: Annotations) -> None:
    source = annotations.source
    yaml_file, description = read_description(source)
    entries = (yaml_entries(yaml_file, description, annotations) if yaml_file else []) or darknet_entries(source)
    layout = Layout(source)
    sidecars = Sidecars(annotations, layout, relative=True)
    for entry in entries:
        for image in _members(entry, entries, layout, annotations):
            sidecars.listed[image].append(entry.split)
    classes = _Classes(yaml_file, description, annotations)
    scope = {dataset_folder(folder) for folder in {posixpath.dirname(image) for image in sidecars.listed}}

    def in_scope(path: str) -> bool:
        """A YAML file may sit among several datasets, and describes only the one that it points to."""
        return not (yaml_file and scope) or any(is_within(path, folder) for folder in scope)

    for file, content in source.read_each(_label_files(layout, entries)):
        matches = layout.find(posixpath.basename(file)[:-4], file, layout.split_of(file))
        if not any(map(in_scope, (file, *matches))) or not (matches or _LABEL_ROW.match(content)):
            continue
        try:
            sidecars.attach(Sidecar(file, _rows(file, content, classes, "kpt_shape" in description)), matches)
        except _NotLabelsError:
            sidecars.give_up(file, matches, f"{source.name(file)}: no line reads as `class x y width height`")
    classes.finish()
    sidecars.finish(in_scope)


class _NotLabelsError(Exception):
    pass


def _members(entry: Entry, entries: list[Entry], layout: Layout, annotations: Annotations) -> list[str]:
    if entry.lines is None:  # with `train: images` and `val: images/val`, the inner folder is val alone
        inner = tuple(f"{other.path}/" for other in entries if other.path.startswith(f"{entry.path}/"))
        return [image for image in layout.images if is_within(image, entry.path) and not image.startswith(inner)]
    name, found = (
        annotations.source.name(entry.path),
        layout.find_each([(line, entry.split) for line in entry.lines], entry.path),
    )
    images = (
        annotations.only_match(matches, f"{line} (in {name})", entry.split)
        for line, matches in zip(entry.lines, found, strict=True)
    )
    return [image for image in images if image]


def _label_files(layout: Layout, entries: list[Entry]) -> list[str]:
    """Those named after an image, and small ones that may be orphans."""
    lists, source = {entry.path for entry in entries}, layout.source
    files = [file for file in source.with_suffix(".txt") if file not in lists and not _is_names_file(file)]
    return [file for file in files if layout.has_stem(file[:-4]) or source.files[file].size < 2**20]


def _rows(file: str, content: bytes, classes: "_Classes", has_keypoints: bool) -> list[Row]:
    problems, name = classes.annotations.problems, classes.annotations.source.name(file)
    try:
        lines = [_fields(line.partition("#")[0]) for line in text_lines(content, file)]
    except OxherdError as error:
        raise _NotLabelsError from error
    parsed = {number: _numbers(fields, has_keypoints, file) for number, fields in enumerate(lines, 1) if fields}
    if parsed and not any(parsed.values()):
        raise _NotLabelsError
    rows: list[Row] = []
    for number, numbers in parsed.items():
        if not numbers:
            problems.add("malformed_box", f"{name}, line {number}")
            continue
        class_number, *values = numbers
        if max(values) > MAX_SHARE:
            raise OxherdError(
                f"{file}, line {number}, holds {max(values):g}, which looks like pixel coordinates. YOLO labels are "
                "shares of the image, from 0 to 1: divide x and width by its width, and y and height by its height."
            )
        label = classes.index(class_number, file)
        if label is None:
            problems.add("unknown_class", f"{name}, line {number}: class {class_number:g}")
        elif len(values) > 4:
            problems.add("shape_to_box", f"{name}, line {number}")
            rows.append((*enclosing_box(values), label, False, False, 0.0))
        else:
            x, y, width, height = values
            rows.append((x - width / 2, y - height / 2, x + width / 2, y + height / 2, label, False, False, 0.0))
    return rows


def _numbers(fields: list[str], has_keypoints: bool, file: str) -> list[float]:
    """A class with a box or a polygon; or nothing, if the line is neither."""
    try:
        numbers = [float(field) for field in fields]
    except ValueError:
        if len(fields) == 10 and re.fullmatch(r"[-\d. ]+ [^\W\d]\S* \d", " ".join(fields)):
            message = f"{file} holds oriented boxes in DOTA's format. Export the dataset with upright boxes."
            raise OxherdError(message) from None
        return []
    if len(numbers) == 6 or has_keypoints or _are_keypoints(numbers[5:]):
        numbers = numbers[:5]  # what follows is a confidence, a track's id or keypoints
    return numbers if len(numbers) >= 5 and len(numbers) % 2 and math.isfinite(sum(numbers)) else []


def _are_keypoints(values: list[float]) -> bool:
    """Threes of x, y and a visibility of 0, 1 or 2, unless they could be a polygon that touches the image's edges."""
    visibilities = set(values[2::3])
    if len(values) % 3 or not visibilities <= {0, 1, 2}:
        return False
    return 2 in visibilities or len(values) % 2 == 1 or (len(values) > 3 and not any(values))


def _fields(line: str) -> list[str]:
    """Commas either separate the fields or, where something else does, are decimal commas."""
    fields = line.split()
    if "," not in line and ";" not in line:
        return fields
    fields = [field.strip(",") for field in line.replace(";", " ").split()]
    return [field.replace(",", ".") for field in fields] if len(fields) >= 5 else line.replace(",", " ").split()


class _Classes:
    """Class numbers to class indices: by the YAML's names, or else by the names file nearest to each label file."""

    def __init__(self, yaml_file: str | None, description: dict[str, Any], annotations: Annotations) -> None:
        self.annotations = annotations
        source = annotations.source
        self._by_line: dict[str, dict[int, str]] = {}  # the names, if blank lines had a number too
        if yaml_file and "names" in description:
            lists = {yaml_file: _yaml_names(yaml_file, description, annotations)}
        else:
            files = sorted(
                filter(_is_names_file, source.files), key=lambda file: "train" not in source.name(file).lower()
            )
            for file, text in source.read_each(files):
                self._by_line[file] = {number: name for number, name in enumerate(text_lines(text, file)) if name}
            lists = {file: dict(enumerate(names.values())) for file, names in self._by_line.items()}
        self._indices = {file: annotations.declare_classes(names, file) for file, names in lists.items() if names}
        self._nearest: dict[str, str] = {}
        self._used: Counter[tuple[str, float]] = Counter()
        if not self._indices:
            annotations.has_class_names = False
            annotations.notes.append("No class names were found (data.yaml, obj.names, classes.txt): numbers are used.")

    def index(self, number: float, label_file: str) -> int | None:
        if not number.is_integer() or number < 0:
            return None
        if not self._indices:
            if number >= MAX_UNNAMED_CLASSES:
                return None
            for lower in range(len(self.annotations.category_ids), int(number) + 1):
                self.annotations.class_index(str(lower), lower)
            return int(number)
        folder = label_file.rpartition("/")[0]
        if folder not in self._nearest:
            self._nearest[folder] = self._nearest_list(folder)
        self._used[self._nearest[folder], number] += 1
        return self._indices[self._nearest[folder]].get(int(number))

    def finish(self) -> None:
        for file in self._by_line:
            self._refuse_ambiguous_blank_lines(file)
        for file, indices in self._indices.items():
            if (
                0 in indices
                and self._used[file, len(indices)]
                and not self._used[file, 0]
                and len(indices) not in indices
            ):
                raise OxherdError(
                    f"The label files use class {len(indices)} and never class 0, but {file} names classes 0 to "
                    f"{len(indices) - 1}. YOLO counts from 0: subtract 1 from each class, or add the missing name."
                )

    def _refuse_ambiguous_blank_lines(self, file: str) -> None:
        """Most tools pass over a blank line, but some give it a number."""
        lines, used = list(self._by_line[file]), {int(n) for its_file, n in self._used if its_file == file}
        fits_both_ways = used <= set(range(len(lines)))
        is_evenly_spaced = len({second - first for first, second in itertools.pairwise(lines)}) <= 1
        shifted = [number for number in used if lines[number : number + 1] != [number]]
        if shifted and used <= set(lines) and not (fits_both_ways and is_evenly_spaced):
            raise OxherdError(
                f"{file} has a blank line above {self._by_line[file][min(shifted)]}, which may or may not be class "
                f"{min(shifted)}. Remove the blank line, or write a name on it if it stands for a class."
            )

    def _nearest_list(self, folder: str) -> str:
        def closeness(file: str) -> tuple[int, int]:
            return len(posixpath.commonpath([file, folder])), -file.count("/")

        nearest = max(self._indices, key=closeness)
        for other in self._indices:
            if closeness(other) == closeness(nearest) and self._indices[other] != self._indices[nearest]:
                raise OxherdError(f"{nearest} and {other} list different classes for {folder}. Remove the wrong one.")
        return nearest


def _is_names_file(file: str) -> bool:
    return bool(_NAMES_FILE.fullmatch(file.rpartition("/")[2].lower()))


def _yaml_names(file: str, description: dict[str, Any], annotations: Annotations) -> dict[int, str]:
    names = description["names"]
    numbered = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(numbered, dict) or not all(
        str(number).isdecimal() and isinstance(name, str) for number, name in numbered.items()
    ):
        raise OxherdError(f"In {file}, `names` must be a list of class names, or a map from 0, 1, 2... to names.")
    if isinstance(count := description.get("nc"), str) and count != str(len(numbered)):
        annotations.notes.append(
            f"{annotations.source.name(file)} says nc: {count} but names {len(numbered)} classes. The names are used."
        )
    return {int(number): name for number, name in numbered.items()}

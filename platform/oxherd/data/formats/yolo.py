"""YOLO text files, described by an Ultralytics or Roboflow YAML, by Darknet's lists, or by their folders alone."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from oxherd.config.yaml_text import MAX_YAML_BYTES, parse_yaml
from oxherd.data import storage
from oxherd.data.annotations import Annotations, Row, enclosing_box
from oxherd.data.formats.sidecars import Sidecar, Sidecars
from oxherd.data.images import IMAGE_SUFFIXES
from oxherd.data.layout import Layout, split_in, stem
from oxherd.data.source import Source, is_within, text_lines
from oxherd.errors import OxherdError

MAX_LIST_BYTES = 512 * 2**20
MAX_UNNAMED_CLASSES = 10_000
MAX_SHARE = 3.0
"""Coordinates are shares of the image. A box may stray past 1, but a value above this is in pixels."""

_NAMES_FILE = re.compile(r".*\.(names|labels)|_?(predefined_)?(class(es)?|labels|(class_?)?names)\.txt")
_NAMES_KEY = re.compile(rb"""(^|[{,])\W*names["']?\s*:""", re.MULTILINE)
_LABEL_ROW = re.compile(rb"^[^\w#]*\S+([ \t,;]+[-+]?[\d.][\d.,eE+-]*){4}", re.MULTILINE)
_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def recognise(source: Source) -> str | None:
    if description := next(iter(_descriptions(source)), None):
        return description
    if source.chosen and not source.chosen.lower().endswith((".data", ".names", ".txt")):
        return None
    stems = {stem(image) for image in source.images()}
    files = [file for file in source.with_suffix(".txt") if stem(file[:-4]) in stems]
    return next((file for file, head in source.heads(files, 2**10) if _LABEL_ROW.search(head)), None)


def read(annotations: Annotations) -> None:
    source = annotations.source
    yaml_file, description = _description(source)
    entries = _yaml_entries(yaml_file, description, annotations) if yaml_file else _darknet_entries(source)
    lists = {path: _listed_images(path, source) for _, path in entries if path in source.files}
    sidecars = Sidecars(annotations, Layout(source), relative=True)
    for split, path in entries:
        for image in _members(path, lists.get(path), split, sidecars):
            sidecars.listed[image].append(split)
    classes = _Classes(yaml_file, description, annotations)
    files = [file for file in source.with_suffix(".txt") if file not in lists and not _is_names_file(file)]
    for file, content in source.read_each([file for file in files if _may_be_labels(file, sidecars.layout)]):
        matches = sidecars.layout.find(posixpath.basename(file)[:-4], file, sidecars.layout.split_of(file))
        if matches or _LABEL_ROW.match(content):
            rows = _rows(file, content, classes, "kpt_shape" in description, annotations)
            sidecars.attach(Sidecar(file, rows), matches)
    classes.finish()
    sidecars.finish()


def _may_be_labels(file: str, layout: Layout) -> bool:
    return layout.has_stem(file[:-4]) or layout.source.files[file].size < 2**20


def _rows(file: str, content: bytes, classes: "_Classes", has_keypoints: bool, annotations: Annotations) -> list[Row]:
    name, rows = annotations.source.name(file), []
    for number, line in enumerate(text_lines(content, file), 1):
        fields = _fields(line.partition("#")[0])
        if not fields:
            continue
        if len(fields) == 10 and re.fullmatch(r"[-\d. ]+ [^\W\d]\S* \d", " ".join(fields)):
            raise OxherdError(f"{file} holds oriented boxes in DOTA's format. Export the dataset with upright boxes.")
        try:
            class_number, *values = map(float, fields)
        except ValueError:
            values = []
        is_polygon = len(values) >= 6 and len(values) % 2 == 0 and not has_keypoints
        if not is_polygon and (len(values) in (4, 5) or (has_keypoints and len(values) > 4)):
            values = values[:4]  # what follows is a confidence, a track's id or keypoints
        elif not is_polygon:
            annotations.problems.add("malformed_box", f"{name}, line {number}")
            continue
        if MAX_SHARE < max(values) < float("inf"):
            raise OxherdError(
                f"{file}, line {number}, holds {max(values):g}, which looks like pixel coordinates. YOLO labels are "
                "shares of the image, from 0 to 1: divide x and width by its width, and y and height by its height."
            )
        label = classes.index(class_number, file)
        if label is None:
            annotations.problems.add("unknown_class", f"{name}, line {number}: class {fields[0]}")
        elif is_polygon:
            annotations.problems.add("shape_to_box", f"{name}, line {number}")
            rows.append((*enclosing_box(values), label, False, False, 0.0))
        else:
            x, y, width, height = values
            rows.append((x - width / 2, y - height / 2, x + width / 2, y + height / 2, label, False, False, 0.0))
    return rows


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
        self._annotations = annotations
        source = annotations.source
        if yaml_file:
            lists = {yaml_file: _yaml_names(yaml_file, description, annotations)}
        else:
            files = sorted(
                filter(_is_names_file, source.files), key=lambda file: "train" not in source.name(file).lower()
            )
            lists = {
                file: dict(enumerate(filter(None, text_lines(text, file)))) for file, text in source.read_each(files)
            }
        self._indices = {file: annotations.declare_classes(names, file) for file, names in lists.items() if names}
        self._nearest: dict[str, str] = {}
        self._used: Counter[tuple[str, float]] = Counter()
        if not self._indices:
            annotations.notes.append("No class names were found (data.yaml, obj.names, classes.txt): numbers are used.")

    def index(self, number: float, label_file: str) -> int | None:
        if not number.is_integer() or number < 0:
            return None
        if not self._indices:
            if number >= MAX_UNNAMED_CLASSES:
                return None
            for lower in range(len(self._annotations.category_ids), int(number) + 1):
                self._annotations.class_index(str(lower), lower)
            return int(number)
        folder = label_file.rpartition("/")[0]
        if folder not in self._nearest:
            self._nearest[folder] = self._nearest_list(folder)
        self._used[self._nearest[folder], number] += 1
        return self._indices[self._nearest[folder]].get(int(number))

    def finish(self) -> None:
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


def _descriptions(source: Source) -> list[str]:
    heads = source.heads(source.candidates(".yaml", ".yml"), MAX_YAML_BYTES)
    return [file for file, head in heads if _NAMES_KEY.search(head)]


def _description(source: Source) -> tuple[str | None, dict[str, Any]]:
    found = {file: parse_yaml(source.read(file), file) for file in _descriptions(source)}
    found = {file: fields for file, fields in found.items() if isinstance(fields, dict) and "names" in fields}
    files = [file for file in found if file.count("/") == min(other.count("/") for other in found)]
    if len(files) > 1:
        raise OxherdError(f"{' and '.join(files[:3])} each describe a dataset. Give the path of the one to use.")
    return (files[0], found[files[0]]) if files else (None, {})


def _yaml_entries(file: str, description: dict[str, Any], annotations: Annotations) -> list[tuple[str, str]]:
    """Each split with a folder or a list file that exists. Where none does, folder names decide."""
    entries = []
    base = description.get("path") if isinstance(description.get("path"), str) else ""
    for key, split in _SPLIT_KEYS.items():
        value = description.get(key) or []
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str):
                raise OxherdError(f"In {file}, `{key}` must be a folder, a text file, or a list of those.")
            if path := _locate(entry, str(base), file, annotations.source):
                entries.append((split, path))
            elif entry not in ("null", "~"):
                name = annotations.source.name(file)
                annotations.notes.append(f"{name} gives {key} as {entry}, which was not found. Folder names decide.")
    return entries


def _locate(entry: str, base: str, file: str, source: Source) -> str | None:
    """Paths were often written on another machine, or with Roboflow's stray `../`, so the nearest copy comes first."""
    folder = posixpath.dirname(file)
    entry = re.sub(r"^[A-Za-z]:", "", entry.replace("\\", "/"))
    written = posixpath.join(re.sub(r"^[A-Za-z]:", "", base.replace("\\", "/")), entry)
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    whole = 2 if entry.startswith("/") else len([part for part in entry.split("/") if part not in ("", ".", "..")])
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    cut = max(len(parts) - whole + 1, 0)
    options = [storage.join(folder, ending) for ending in [*endings[:cut], written, *endings[cut:]]]
    options += [storage.join(posixpath.dirname(folder), ending) for ending in endings[:cut]]
    by_lower_case = {posixpath.dirname(path).lower(): posixpath.dirname(path) for path in source.files}
    for option in options:
        option = option if storage.exists(option) else by_lower_case.get(option.lower(), "")
        if not option:
            continue
        is_list = option.lower().endswith(".txt")
        source.include(posixpath.dirname(option) if is_list else option)
        _include_labels(option, source)
        return option
    return None


def _include_labels(image_folder: str, source: Source) -> None:
    before, found, after = f"{image_folder}/".rpartition("/images/")
    if found and storage.exists(labels := f"{before}/labels/{after}".rstrip("/")):
        source.include(labels)


def _darknet_entries(source: Source) -> list[tuple[str, str]]:
    """Lists of images, whose split is given by obj.data or by their own names."""
    splits = {}
    for file, content in source.read_each(
        [file for file in source.with_suffix(".data") if source.files[file].size < 2**16]
    ):
        for key, path in re.findall(r"^(train|valid)\s*=\s*(.+)", "\n".join(text_lines(content, file)), re.MULTILINE):
            splits[stem(path)] = _SPLIT_KEYS[key]
    stems = {stem(image) for image in source.images()}
    files = [file for file in source.with_suffix(".txt") if stem(file[:-4]) not in stems]
    entries = []
    for file, head in source.heads(files, 2**12):
        split = splits.get(stem(file)) or split_in(posixpath.basename(file))
        if split and any(line.strip().endswith(IMAGE_SUFFIXES) for line in head.decode("latin-1").lower().splitlines()):
            entries.append((split, file))
    return entries


def _listed_images(file: str, source: Source) -> list[str]:
    lines = [line for line in text_lines(source.read(file, MAX_LIST_BYTES), file) if line and not line.startswith("#")]
    if not source.images():  # the lists live apart from the images
        for folder in sorted({posixpath.dirname(storage.join(posixpath.dirname(file), line)) for line in lines}):
            if storage.exists(folder):
                source.include(folder)
                _include_labels(folder, source)
    return lines


def _members(path: str, lines: list[str] | None, split: str, sidecars: Sidecars) -> Iterator[str]:
    if lines is None:
        yield from (image for image in sidecars.layout.images if is_within(image, path))
        return
    annotations = sidecars.annotations
    for line in lines:
        place = f"{line} (in {annotations.source.name(path)})"
        if image := annotations.only_match(sidecars.layout.find(line, path, split), place, split):
            yield image

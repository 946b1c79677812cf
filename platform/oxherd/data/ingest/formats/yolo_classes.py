"""What the class numbers in YOLO label files stand for."""

import itertools
import posixpath
import re
from collections import Counter
from typing import Any

from oxherd.data.class_names import ClassNames
from oxherd.data.ingest.annotations import Annotations
from oxherd.data.ingest.source import is_within, text_lines
from oxherd.errors import OxherdError

MAX_UNNAMED_CLASSES = 10_000

_NAMES_FILE = re.compile(r".*\.(names|labels)|_?(predefined_)?(class(es)?|labels|(class_?)?names)\.txt")


class YoloClasses:
    """Class numbers to class indices: by the YAML's names, or else by the names file nearest to each label file."""

    def __init__(self, yaml_file: str | None, description: dict[str, Any], annotations: Annotations) -> None:
        self.annotations = annotations
        source = annotations.source
        self._by_line: dict[str, dict[int, str]] = {}  # the names, if blank lines had a number too
        if yaml_file and "names" in description:
            lists = {yaml_file: _yaml_names(yaml_file, description, annotations)}
            _note_other_lists(yaml_file, lists[yaml_file], annotations)
        else:
            files = sorted(
                filter(is_names_file, source.files), key=lambda file: "train" not in source.name(file).lower()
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
        self._refuse_contradicted_lists()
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

    def _refuse_contradicted_lists(self) -> None:
        """A folder with no list of its own may follow the one above it, or the one that its neighbours use."""
        in_use = sorted(set(self._nearest.values()))
        borrowers = {
            (file, posixpath.commonpath([file, folder])): folder
            for folder, file in self._nearest.items()
            if folder != posixpath.dirname(file)
        }
        for (file, shared), folder in borrowers.items():
            own = {number: index for number, index in self._indices[file].items() if self._used[file, number]}
            for other in in_use:
                if is_within(other, shared) and any(self._indices[other].get(n, i) != i for n, i in own.items()):
                    raise OxherdError(
                        f"{file} and {other} number the classes differently, and the labels in {folder} may follow "
                        "either. Remove the wrong list, or copy the right one into that folder."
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


def is_names_file(file: str) -> bool:
    return bool(_NAMES_FILE.fullmatch(file.rpartition("/")[2].lower()))


def _note_other_lists(yaml_file: str, names: dict[int, str], annotations: Annotations) -> None:
    source = annotations.source
    files = [file for file in source.files if is_names_file(file) and is_within(file, posixpath.dirname(yaml_file))]
    numbers, known = list(names), ClassNames(names.values())
    for file, head in source.heads(files):
        lines = filter(None, map(str.strip, head.decode("utf-8-sig", "ignore").splitlines()))
        if any(index is not None and numbers[index] != number for number, index in enumerate(map(known.find, lines))):
            annotations.notes.append(
                f"{source.name(file)} numbers the classes differently from {source.name(yaml_file)}, whose names are "
                "used. If the labels follow the other list, correct `names`."
            )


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

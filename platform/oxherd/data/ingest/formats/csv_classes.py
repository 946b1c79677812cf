"""The classes of a CSV dataset: those in RetinaNet's file of names and ids, or else the names in use."""

import posixpath
import re

from oxherd.data.class_names import ClassNames
from oxherd.data.ingest.annotations import Annotations
from oxherd.data.ingest.formats.csv_columns import is_image_name
from oxherd.data.ingest.formats.csv_text import DELIMITERS, TableError, decoded, lines_of
from oxherd.data.ingest.source import TABLE_SUFFIXES, is_within
from oxherd.errors import OxherdError

_LIST_NAME = re.compile(r"(.*[\W_])?(class(es)?|labels?|categories)[\W_]?(map(ping)?s?|names?|list|ids?)?\.\w+")
_ID = re.compile(r"(\d{1,9})(\.0+)?")  # pandas writes 1.0 in a column that has empty cells


class CsvClasses:
    def __init__(self, annotations: Annotations, box_tables: set[str]) -> None:
        self._annotations, source = annotations, annotations.source
        files = [
            file
            for file in source.with_suffix(*TABLE_SUFFIXES)
            if file not in box_tables
            and _LIST_NAME.fullmatch(posixpath.basename(file).lower())
            and (is_within(file, source.root) or posixpath.dirname(file) == source.top)
            and source.files[file].size < 2**20
        ]
        lists = {file: names for file, content in source.read_each(files) if (names := _class_list(content, file))}
        file, names = next(iter(lists.items()), ("", {}))
        if other := next((other for other in lists if lists[other] != names), None):
            raise OxherdError(f"{file} and {other} list different classes. Remove the wrong one.")
        self._listed = ClassNames(names.values())
        self._by_id = annotations.declare_classes(names, file) if names else {}
        self._indices: dict[str, int | None] = {}

    def index(self, label: str) -> int | None:
        """`label` is a name, or an id from the list. None if there is a list and it has neither."""
        if label not in self._indices:
            if not self._by_id or self._listed.find(label) is not None:
                self._indices[label] = self._annotations.class_index(label)
            else:
                number = _ID.fullmatch(label)
                self._indices[label] = self._by_id.get(int(number[1])) if number else None
        return self._indices[label]

    def finish(self) -> None:
        if not self._by_id:
            self._annotations.sort_classes()


def _class_list(content: bytes, file: str) -> dict[int, str]:
    """Rows of a name and an id in either order, perhaps below a header. Nothing for another kind of table."""
    try:
        tables = [[cells for _, cells in lines_of(decoded(content), delimiter)] for delimiter in DELIMITERS]
    except TableError as error:
        raise OxherdError(f"{file} {error}") from error
    for rows in ([list(filter(None, cells)) for cells in table] for table in tables):
        if not all(len(row) == 2 for row in rows):
            continue
        entries = rows[1:] if rows and not any(map(_ID.fullmatch, rows[0])) else rows
        for pairs in (entries, [row[::-1] for row in entries]):
            names = {int(found[1]): name for name, number in pairs if (found := _ID.fullmatch(number))}
            # A count of boxes for each class has the same form, but does not start at 0 or 1.
            is_list = names and len(set(names.values())) == len(pairs) and min(names) <= 1
            if is_list and not any(map(is_image_name, names.values())):
                return names
    return {}

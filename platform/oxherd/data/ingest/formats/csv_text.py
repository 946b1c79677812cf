"""The cells and numbers of a table, as programs and spreadsheets in any country save them."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence

from oxherd.errors import OxherdError
from oxherd.storage import locations

DELIMITERS = ",;\t|"
HEAD_BYTES = 2**16

_GROUP_GAP = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}\b)")
_MARKED = re.compile(r"[-+]?[\d.,]*([.,])\d+([eE][-+]?\d+)?")
_GROUPED_OR_DECIMAL = re.compile(r"-?[1-9]\d?[.,]\d{3}")  # 123,456 can only be a decimal: no image is that wide

Line = tuple[int, list[str]]
"""A line's number, and its cells."""


class TableError(OxherdError):
    """Its text goes on from the file's name."""


def table_heads(files: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The whole lines at the start of each file. A file in another encoding must be recognised, to be refused."""
    for file, head in zip(files, locations.read_each(files, HEAD_BYTES), strict=True):
        text = head.decode(json.detect_encoding(head), "replace")
        yield file, text if len(head) < HEAD_BYTES else text[: max(text.rfind("\n"), text.rfind("\r"), 0)]


def decoded(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise TableError("is not UTF-8 text. Save it as CSV UTF-8.") from error


def lines_of(text: str, delimiter: str, strict: bool = False) -> list[Line]:
    """Those that are not empty. Without `strict`, a quote that is never closed takes in the rest of the text."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    lines, start = [], 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                lines.append((start, cells))
            start = reader.line_num + 1
    except csv.Error as error:
        raise TableError(f"is not valid CSV from line {start}: {error}. Check the quotes there.") from error
    return lines


def numbers_in(cells: Iterable[str], delimiter: str) -> dict[str, float]:
    """Each cell's value, or NaN. All the cells together show whether a point or a comma marks decimals."""
    texts = {cell: _GROUP_GAP.sub("", cell).replace("\u2212", "-") for cell in set(cells)}
    marks = {text: match[1] for text in texts.values() if (match := _MARKED.fullmatch(text))}
    doubtful = set(filter(_GROUPED_OR_DECIMAL.fullmatch, marks))
    decimal_marks = {mark for text, mark in marks.items() if text not in doubtful}
    if not decimal_marks and delimiter == "," and all(marks[text] == "." for text in doubtful):
        decimal_marks = {"."}
    if doubtful and not decimal_marks:
        text = min(doubtful)
        raise TableError(
            f"holds {text}, which may be {re.sub('[.,]', '', text)} or a number with three decimals. Save it with no "
            "thousands separators, and with another number of decimals."
        )

    def value(text: str) -> float:
        if mark := marks.get(text):
            whole, _, rest = text.rpartition(mark)
            text = whole.replace("," if mark == "." else ".", "") + ("." if mark in decimal_marks else "") + rest
        try:
            return float(text)
        except ValueError:
            return math.nan

    return {cell: value(text) for cell, text in texts.items()}

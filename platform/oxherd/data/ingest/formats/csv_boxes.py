"""CSV with one box a row, in TensorFlow's or RetinaNet's columns: one table, or one for each split."""

import math
import posixpath
from dataclasses import dataclass, field

from oxherd.data.ingest.annotations import Annotations, Row, is_set
from oxherd.data.ingest.formats.csv_classes import CsvClasses
from oxherd.data.ingest.formats.csv_columns import Columns, columns_of, is_blank, may_hold_boxes
from oxherd.data.ingest.formats.csv_text import DELIMITERS, Line, TableError, decoded, lines_of, numbers_in, table_heads
from oxherd.data.ingest.image_index import ImageIndex
from oxherd.data.ingest.source import TABLE_SUFFIXES, Source
from oxherd.data.ingest.split_names import whole_split
from oxherd.errors import OxherdError

MAX_TABLE_BYTES = 256 * 2**20
_SCORED = "has a column of scores, as predictions do. If it holds labels, give its own path or remove that column."


@dataclass(slots=True)
class _Entry:
    """What the rows of one image say."""

    rows: list[Row] = field(default_factory=list)
    size: tuple[object, object] = (None, None)


def recognise(source: Source) -> str | None:
    return next(iter(_tables(source)[0]), None)


def why_unread(source: Source) -> list[str]:
    """A sentence for each table that seems to hold boxes, and cannot be read."""
    return [f"{source.name(file)} {cause}" for file, cause in _tables(source)[1].items()]


def read(annotations: Annotations) -> None:
    source = annotations.source
    delimiters, unread = _tables(source)
    tables = [*delimiters, *(file for file, cause in unread.items() if cause != _SCORED)]
    image_index = ImageIndex(source, tables=tables)
    splits = image_index.splits_of_label_files(tables)
    for file, cause in unread.items():
        if splits.get(file):  # a whole split would go missing
            raise OxherdError(f"{file} {cause} If it holds no labels, move it out of the dataset.")
        annotations.notes.append(f"Left out: {source.name(file)} {cause}")
    classes = CsvClasses(annotations, {*delimiters, *unread})
    for file, content in source.read_each(list(delimiters), MAX_TABLE_BYTES):
        name, delimiter = source.name(file), delimiters[file]
        try:
            if not (table := columns_of(lines_of(decoded(content), delimiter, strict=True), delimiter)):
                raise TableError("starts as a table of boxes, and goes on as something else. Give it a header.")
            entries = _entries(*table, delimiter, name, classes, annotations)
        except TableError as error:
            raise OxherdError(f"{file} {error}") from error
        wanted = [(reference, split or splits[file]) for reference, split in entries]
        for entry, (reference, split), matches in zip(
            entries.values(), wanted, image_index.find_each(wanted, file), strict=True
        ):
            if path := annotations.only_match(matches, f"{reference} (in {name})", split):
                annotations.add(path, file, split or image_index.split_of(path), entry.rows, entry.size)
    # Beside one chosen table, an image with no row may have its rows in another.
    if annotations.settings.unlabelled == "background" and not source.chosen:
        _add_images_without_rows(image_index, annotations)
    classes.finish()


def _tables(source: Source) -> tuple[dict[str, str], dict[str, str]]:
    """The tables of boxes, each with its delimiter; and those that cannot be read, each with the cause."""
    delimiters, unread = {}, {}
    for file, head in table_heads(source.candidates(*TABLE_SUFFIXES)):
        if not may_hold_boxes(head):
            continue
        for delimiter in DELIMITERS:
            try:
                table = columns_of(lines_of(head, delimiter), delimiter)
            except TableError as error:
                unread[file] = str(error)
                continue
            if table and table[0].has_scores and not source.chosen:
                unread[file] = _SCORED
            elif table:
                delimiters[file] = delimiter
                unread.pop(file, None)
                break
    return delimiters, unread


def _entries(
    columns: Columns, lines: list[Line], delimiter: str, name: str, classes: CsvClasses, annotations: Annotations
) -> dict[tuple[str, str | None], _Entry]:
    """By the image's path as written, and the split that its rows name."""
    for _, cells in lines:
        cells.extend([""] * (columns.total - len(cells)))
    numbers = numbers_in((cells[i] for _, cells in lines for i in columns.corners + columns.size), delimiter)
    entries: dict[tuple[str, str | None], _Entry] = {}
    for line, cells in lines:
        if not cells[columns.image]:
            annotations.problems.add("orphan_labels", f"{name}, line {line}")
            continue
        split = None if columns.split is None else whole_split(cells[columns.split])
        entry = entries.setdefault((cells[columns.image], split), _Entry())
        label = cells[columns.label]
        x1, y1, x2, y2 = (numbers[cells[i]] for i in columns.corners)
        if is_blank(label) and all(is_blank(cells[i]) for i in columns.corners):
            continue  # an image without boxes
        # A cell too many, as from a comma in a name, has moved the others.
        if not label or any(cells[columns.total :]) or not math.isfinite(x1 + y1 + x2 + y2):
            annotations.problems.add("malformed_box", f"{name}, line {line}")
        elif (index := classes.index(label)) is None:
            annotations.problems.add("unknown_class", f"{name}, line {line}: {label}")
        else:
            crowd, difficult = (i is not None and is_set(cells[i]) for i in (columns.crowd, columns.difficult))
            entry.rows.append((x1, y1, x2, y2, index, crowd, difficult, 0))
            if columns.size:
                width, height = (numbers[cells[i]] for i in columns.size)
                # Some tables give the box's own size under these names.
                if abs(width - abs(x2 - x1)) > 1 or abs(height - abs(y2 - y1)) > 1:
                    entry.size = width, height
    return entries


def _add_images_without_rows(image_index: ImageIndex, annotations: Annotations) -> None:
    """TensorFlow's tables have no row for an image without boxes."""
    listed = {image.path for image in annotations.images} | annotations.reported
    folder_splits: dict[str, set[str | None]] = {}
    for image in annotations.images:
        folder_splits.setdefault(posixpath.dirname(image.path), set()).add(image.split)
    for path in image_index.images:
        if path not in listed and (splits := folder_splits.get(posixpath.dirname(path))):
            annotations.problems.add("image_without_labels", annotations.source.name(path))
            annotations.add(path, None, next(iter(splits)) if len(splits) == 1 else None, [])

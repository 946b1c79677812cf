"""Which column of a table holds what: by its header, or else by the one usual order that its rows fit."""

import itertools
import re
from typing import NamedTuple

from oxherd.data.images.suffixes import IMAGE_SUFFIXES, UNREAD_IMAGE_SUFFIXES
from oxherd.data.ingest.annotations import CROWD_ATTRIBUTES
from oxherd.data.ingest.formats.csv_text import Line, TableError, numbers_in

SAMPLE_LINES = 1000
MIN_FITTING_SHARE = 0.8
"""Of the rows, whose corners must be in order. Rows of x, y, width and height seldom are."""

_CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("left", "top", "right", "bottom"),
    ("xtl", "ytl", "xbr", "ybr"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
)
# For each column, the likeliest name first.
_IMAGE = (
    *("imagepath", "imgpath", "filepath", "filename", "imagefilename", "imagefile", "imagename", "imgname"),
    *("image", "img", "file", "path", "imageid"),
)
_CLASS = ("classname", "labelname", "categoryname", "class", "label", "category", "classes", "labels", "name")
_CLASS_NUMBER = ("classid", "labelid", "categoryid")
_HEADERLESS = (
    ("filename", "xmin", "ymin", "xmax", "ymax", "class"),  # RetinaNet
    ("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"),  # TensorFlow
    ("filename", "xmin", "ymin", "xmax", "ymax", "class", "width", "height"),
    ("filename", "class", "xmin", "ymin", "xmax", "ymax"),
)
_PHOTO_SUFFIXES = IMAGE_SUFFIXES + UNREAD_IMAGE_SUFFIXES
_NUMBER = re.compile(r"-?\d[\d\s.,'\u2019eE+-]*")
_NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_ADVICE = "Give it a header that names the columns filename, class, xmin, ymin, xmax and ymax, in any order."


class Columns(NamedTuple):
    """Positions in a row."""

    image: int
    label: int
    corners: tuple[int, ...]  # x1, y1, x2, y2
    size: tuple[int, ...]  # the image's width and height, or nothing
    split: int | None
    crowd: int | None
    difficult: int | None
    has_scores: bool
    total: int  # how many there are


def columns_of(lines: list[Line], delimiter: str) -> tuple[Columns, list[Line]] | None:
    """With the lines below any title and header. None if the table is about something other than boxes."""
    for position, (_, cells) in enumerate(lines[:SAMPLE_LINES]):
        if columns := _named_columns(cells):
            return columns, [line for line in lines[position + 1 :] if line[1] != cells]  # joined files repeat it
        if any(map(is_image_name, cells)):
            above = lines[position - 1][1] if position else []
            columns = _unnamed_columns([row for _, row in lines[position:]], above, delimiter)
            return (columns, lines[position:]) if columns else None
    return None


def may_hold_boxes(head: str) -> bool:
    """A quick look, which spares parsing the thousands of other tables that a dataset may hold."""
    start = head[:4096].lower()
    letters = _bare(start)
    return any(suffix in start for suffix in _PHOTO_SUFFIXES) or any(names[0] in letters for names in _CORNERS)


def is_blank(cell: str) -> bool:
    return cell.lower() in _NO_VALUE


def is_image_name(cell: str) -> bool:
    return cell.lower().endswith(_PHOTO_SUFFIXES)


def _bare(name: str) -> str:
    """`xmin` for `X min (px)`."""
    return re.sub(r"\([^()]*\)|[\W_]", "", name.lower())


def _named_columns(header: list[str] | tuple[str, ...]) -> Columns | None:
    names = [_bare(cell).removeprefix("bbox") for cell in header]

    def first(*wanted: str) -> int | None:
        found = next((name for name in wanted if name in names), None)
        if found and names.count(found) > 1:
            raise TableError(f"has two columns called {header[names.index(found)]}. Remove or rename one.")
        return names.index(found) if found else None

    corners = next((corners for corners in _CORNERS if set(corners) <= set(names)), None)
    if not corners:
        return None
    if "x1" in corners and sum(bool(re.fullmatch(r"x\d", name)) for name in names) > 2:
        raise TableError("has more than two corners in a row. Export upright boxes, as xmin, ymin, xmax and ymax.")
    image, label = first(*_IMAGE, "name"), first(*_CLASS, *_CLASS_NUMBER)
    if label == image:
        label = first(*_CLASS_NUMBER)
    if image is None or label is None:
        raise TableError(f"has no column for the {'image' if image is None else 'class'}. {_ADVICE}")
    width, height = first("imagewidth", "imgwidth", "width"), first("imageheight", "imgheight", "height")
    return Columns(
        image,
        label,
        corners=tuple(position for name in corners if (position := first(name)) is not None),
        size=() if width is None or height is None else (width, height),
        split=first("split", "subset", "set", "dataset"),
        crowd=first(*CROWD_ATTRIBUTES),
        difficult=first("difficult"),
        has_scores=not {"score", "scores", "confidence", "conf"}.isdisjoint(names),
        total=len(names),
    )


def _unnamed_columns(rows: list[list[str]], line_above: list[str], delimiter: str) -> Columns | None:
    start = next(position for position, cell in enumerate(rows[0]) if is_image_name(cell))  # after an index column
    with_boxes = (
        row
        for row in rows
        if any(map(is_image_name, row)) and sum(bool(_NUMBER.fullmatch(cell)) for cell in row[start:]) >= 4
    )
    sample = list(itertools.islice(with_boxes, SAMPLE_LINES))
    orders = {order: columns for order in _HEADERLESS if (columns := _named_columns(("",) * start + order))}
    if not sample:  # perhaps only RetinaNet's rows for images without boxes
        are_empty = len(rows[0]) == start + 6 and all(is_blank(cell) for row in rows for cell in row[start + 1 :])
        return orders[_HEADERLESS[0]] if are_empty and not any(line_above[start + 1 :]) else None
    has_header = sum(not cell.isdecimal() for cell in filter(None, line_above)) >= 5  # pandas numbers its columns
    if has_header:
        raise TableError(
            f"has the columns {', '.join(line_above[:12])}, which do not name a box's corners. An x and a y alone "
            f"may be its centre or its top left corner. {_ADVICE}"
        )
    numbers = numbers_in((cell for row in sample for cell in row[start:]), delimiter)
    fitting = [
        order
        for order, columns in orders.items()
        if sum(_fits(row, columns, numbers) for row in sample) >= MIN_FITTING_SHARE * len(sample)
    ]
    if len(fitting) == 1 and all(cell.isdecimal() for cell in rows[0][:start] if cell):
        return orders[fitting[0]]
    if len(fitting) > 1:
        readings = " and as ".join(",".join(order) for order in fitting)
        raise TableError(f"has no header, and its rows read both as {readings}. {_ADVICE}")
    readings = " nor ".join(",".join(order) for order in _HEADERLESS[:2])
    raise TableError(f"has no header, and its rows, such as {','.join(sample[0])}, are neither {readings}. {_ADVICE}")


def _fits(row: list[str], columns: Columns, numbers: dict[str, float]) -> bool:
    if len(row) < columns.total or not row[columns.total - 1] or any(row[columns.total :]):
        return False
    x1, y1, x2, y2 = (numbers[row[position]] for position in columns.corners)
    # A size of 0 or none at all is unknown.
    sides = [numbers[row[position]] if row[position] else 0 for position in columns.size]
    return x1 <= x2 and y1 <= y2 and all(side == 0 or side > low for side, low in zip(sides, (x1, y1), strict=False))

"""LabelMe, and the tools that write its JSON, such as X-AnyLabeling: a file an image, which may hold the image too."""

import json
import math
import posixpath
import re
from collections import defaultdict
from typing import Any

from oxherd.data.images.suffixes import IMAGE_SUFFIXES
from oxherd.data.ingest.annotations import CROWD_ATTRIBUTES, Annotations, Box, Row, enclosing_box, is_set
from oxherd.data.ingest.formats.sidecars import Sidecar, Sidecars
from oxherd.data.ingest.image_index import ImageIndex, stem
from oxherd.data.ingest.source import Source, is_within
from oxherd.errors import OxherdError
from oxherd.storage import locations
from oxherd.text import counted

MAX_FILE_BYTES = 256 * 2**20

_RECTANGLES = ("rectangle", "oriented_rectangle", "rotation", "quadrilateral")
_OUTLINES = ("polygon", "circle", "mask")
_NOT_OBJECTS = ("__ignore__", "_background_")  # LabelMe's own names for void regions and for holes
_SHAPES = re.compile(rb'"shapes"\s*:\s*\[')
_OTHER_KEY = re.compile(rb'"(imagePath|shape_type)"\s*:|"points"\s*:\s*\[\s*\[')
_LONG_IMAGE = re.compile(rb'"imageData"\s*:\s*"[^"]{1000}')  # where keys are sorted, it fills the file's head

Shape = dict[str, Any]


def recognise(source: Source) -> str | None:
    return next((file for file, head in source.heads(source.candidates(".json")) if _is_labelme(head)), None)


def read(annotations: Annotations) -> None:
    source, image_index = annotations.source, ImageIndex(annotations.source)
    sidecars = Sidecars(annotations, image_index, relative=False)
    heads = source.heads(source.with_suffix(".json"))
    # One that is named after an image counts whatever its start, so that a damaged one does not leave a background.
    files = [file for file, head in heads if _is_labelme(head) or image_index.has_stem(file[:-5])]
    files = [file for file in sidecars.chosen_among(files) if is_within(file, source.root)]
    own_stems, not_objects = {stem(file[:-5]) for file in files}, 0
    for file, content in source.read_each(files, MAX_FILE_BYTES):
        try:
            document = _parse(content, source.name(file))
        except OxherdError as error:
            sidecars.mark_unreadable(file, sidecars.named_like(file), str(error))
            continue
        if document is None:
            continue
        shapes = [s for s in document["shapes"] if not (isinstance(s, dict) and s.get("label") in _NOT_OBJECTS)]
        not_objects += len(document["shapes"]) - len(shapes)
        size = document.get("imageWidth"), document.get("imageHeight")
        _attach(Sidecar(file, _rows(shapes, source.name(file), annotations), size), document, own_stems, sidecars)
    if embedded := sum(image.is_embedded for image in annotations.images):
        annotations.notes.append(f"Taken from imageData in the label files: {counted(embedded, 'image')}.")
    if not_objects:
        annotations.notes.append(f"Left out, as {' or '.join(_NOT_OBJECTS)}: {counted(not_objects, 'shape')}.")
    sidecars.finish()
    annotations.sort_classes()


def _is_labelme(head: bytes) -> bool:
    return bool((_SHAPES.search(head) and _OTHER_KEY.search(head)) or _LONG_IMAGE.search(head))


def _parse(content: bytes, name: str) -> dict[str, Any] | None:
    """None for another program's file."""
    try:
        document = json.loads(content)
    except UnicodeDecodeError as error:
        raise OxherdError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise OxherdError(f"{name} is not valid JSON: {error}.") from error
    if isinstance(document, dict) and isinstance(document.get("shapes"), list):
        return document
    if (isinstance(document, dict) and "imagePath" in document) or _is_labelme(content):
        raise OxherdError(f"{name} has no list of shapes at its top level.")
    return None


def _attach(sidecar: Sidecar, document: dict[str, Any], own_stems: set[str], sidecars: Sidecars) -> None:
    """An image's own file is better than imageData, which LabelMe may have compressed again or cut to 8 bits."""
    file, image_index, source = str(sidecar.file), sidecars.image_index, sidecars.annotations.source
    written = str(document.get("imagePath") or "").replace("\\", "/")
    written_path = locations.join(posixpath.dirname(file), written)
    matches = sidecars.named_like(file)
    # The label file's own name comes first, because imagePath goes stale when files are renamed.
    if len(matches) != 1 and written and (stem(written) == stem(file[:-5]) or stem(written) not in own_stems):
        if image_index.has_image(written_path):
            matches = [written_path]
        else:
            matches = image_index.find_each([(written, image_index.split_of(file))], file)[0] or matches
    is_readable = len(matches) == 1 and matches[0].lower().endswith(IMAGE_SUFFIXES)
    # A file of the same name in another folder may be another photo.
    is_certain = is_readable and (matches[0] == written_path or image_index.is_beside(matches[0], file))
    if document.get("imageData") and not is_certain and not source.image_folder:
        sidecars.attach_embedded(sidecar, posixpath.splitext(written)[1], matches)
    else:
        sidecars.attach(sidecar, matches)


def _rows(shapes: list[Shape], name: str, annotations: Annotations) -> list[Row]:
    """Outlines with one label and one group_id are the parts of one object. A rectangle is always a whole object."""
    objects: defaultdict[object, list[tuple[Shape, Box]]] = defaultdict(list)
    boxed_groups = set()
    for number, shape in enumerate(shapes):
        try:
            kind = shape.get("shape_type") or "polygon"  # early versions had no other
            if kind not in _RECTANGLES + _OUTLINES:
                annotations.problems.add("shape_without_box", f"{name}, {kind}")
                continue
            box, is_exact = _box(kind, shape["points"])
            label = _label(shape)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            annotations.problems.add("malformed_box", f"{name}, shape {number + 1}")
            continue
        if not is_exact:
            annotations.problems.add("shape_to_box", f"{name}, {kind}")
        group = None if shape.get("group_id") in (None, "") else (label, str(shape["group_id"]))
        if kind in _RECTANGLES:
            boxed_groups.add(group)
        objects[group if group and kind in _OUTLINES else number].append((shape, box))
    return [_row(parts, annotations) for key, parts in objects.items() if key not in boxed_groups]


def _label(shape: Shape) -> str:
    label = str(shape["label"]).strip() if isinstance(shape["label"], str | int) else ""
    if not label:
        raise ValueError
    return label


def _box(kind: str, points: list[Any]) -> tuple[Box, bool]:
    """The upright box around a shape, and whether the shape was that box already."""
    corners = [(float(x), float(y)) for x, y in points]
    values = [value for corner in corners for value in corner]
    counts = {"rectangle": (2, 4), "circle": (2,), "mask": (2,), "polygon": range(3, len(corners) + 1)}
    if len(corners) not in counts.get(kind, (4,)) or not math.isfinite(sum(values)):
        raise ValueError
    if kind == "circle":  # its centre, then a point on it
        (x, y), radius = corners[0], math.dist(*corners)
        return (x - radius, y - radius, x + radius, y + radius), False
    x1, y1, x2, y2 = enclosing_box(values)
    if kind == "mask":  # its first pixel and its last
        return (x1, y1, x2 + 1, y2 + 1), False
    return (x1, y1, x2, y2), kind in _RECTANGLES and all(x in (x1, x2) and y in (y1, y2) for x, y in corners)


def _row(parts: list[tuple[Shape, Box]], annotations: Annotations) -> Row:
    box = enclosing_box([value for _, part in parts for value in part])
    flags = {flag for shape, _ in parts for flag in _flags(shape)}
    label = annotations.class_index(_label(parts[0][0]))
    return *box, label, not flags.isdisjoint(CROWD_ATTRIBUTES), "difficult" in flags, 0


def _flags(shape: Shape) -> list[str]:
    """Those that are set. X-AnyLabeling has `difficult` on the shape itself, and attributes beside the flags."""
    holders = [holder for holder in (shape.get("flags"), shape.get("attributes")) if isinstance(holder, dict)]
    holders.append({"difficult": shape.get("difficult")})
    return [name.lower() for holder in holders for name, value in holder.items() if is_set(value)]

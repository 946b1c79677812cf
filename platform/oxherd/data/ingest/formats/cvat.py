"""CVAT for images 1.1: one XML file for a job, a task or a project."""

import math
import posixpath
import re
from xml.etree.ElementTree import Element

from oxherd.data.ingest.annotations import (
    CROWD_ATTRIBUTES,
    Annotations,
    Box,
    Row,
    box_around_rotated,
    enclosing_box,
    is_set,
)
from oxherd.data.ingest.formats.xml_text import parse_xml, root_tag
from oxherd.data.ingest.image_index import ImageIndex, stem
from oxherd.data.ingest.source import Source
from oxherd.data.ingest.split_names import split_in
from oxherd.errors import OxherdError

MAX_XML_BYTES = 512 * 2**20
_SHAPES_WITH_AREA = ("box", "polygon", "ellipse", "mask")


def recognise(source: Source) -> str | None:
    return next(iter(_cvat_files(source)), None)


def read(annotations: Annotations) -> None:
    source, image_index = annotations.source, ImageIndex(annotations.source)
    splits = image_index.splits_of_label_files(_cvat_files(source))
    for file, content in source.read_each(list(splits), MAX_XML_BYTES):
        root, name = parse_xml(content, file), source.name(file)
        if root.find("track") is not None:
            raise OxherdError(f"{file} holds video tracks. Export the task as 'CVAT for images 1.1'.")
        for label in root.iterfind("meta//labels/label"):
            can_be_box = label.findtext("type") not in ("tag", "points", "polyline", "skeleton", "cuboid")
            if can_be_box and (class_name := label.findtext("name")):
                annotations.class_index(class_name)
        file_subset = root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""
        images = [(image, image.get("subset", file_subset)) for image in root.iterfind("image")]
        # A project's export keeps each subset's images in a folder of that name.
        wanted = [(posixpath.join(subset, i.get("name", "")), split_in(subset) or splits[file]) for i, subset in images]
        for (image, _), (reference, split), matches in zip(
            images, wanted, image_index.find_each(wanted, file), strict=True
        ):
            if path := annotations.only_match(matches, f"{reference} (in {name})", split):
                rows = _rows(image, f"{name}: {reference}", annotations)
                size, number = (image.get("width"), image.get("height")), image.get("id", "")
                image_id = int(number) if number.isdecimal() else None
                annotations.add(path, file, split or image_index.split_of(path), rows, size, image_id=image_id)


def _cvat_files(source: Source) -> list[str]:
    files = source.candidates(".xml")
    if len(files) > 1:  # spares opening every file of a VOC dataset
        image_stems = {stem(image) for image in source.images()}
        files = [file for file in files if stem(file[:-4]) not in image_stems]
    return [file for file, head in source.heads(files, 2**12) if root_tag(head) == "annotations"]


def _rows(image: Element, place: str, annotations: Annotations) -> list[Row]:
    rows: list[Row] = []
    for shape in image:
        if shape.tag not in _SHAPES_WITH_AREA:
            annotations.problems.add("shape_without_box", f"{place}, {shape.tag}")
            continue
        label = shape.get("label", "").strip()
        try:
            box, exact = _box(shape)
        except (KeyError, ValueError):
            label = ""
        if not label:
            annotations.problems.add("malformed_box", f"{place}, {shape.tag}")
            continue
        if not exact:
            annotations.problems.add("shape_to_box", f"{place}, {shape.tag}")
        flags = {item.get("name", "").lower() for item in shape.iterfind("attribute") if is_set(item.text)}
        crowd = not flags.isdisjoint(CROWD_ATTRIBUTES)
        rows.append((*box, annotations.class_index(label), crowd, "difficult" in flags, 0))
    return rows


def _box(shape: Element) -> tuple[Box, bool]:
    """The upright box around a shape, and whether the shape was that box already."""

    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    if shape.tag == "polygon":
        return enclosing_box([float(value) for value in re.split("[,;]", shape.attrib["points"])]), False
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return (left, top, left + width, top + height), False
    if shape.tag == "ellipse":
        x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
        angle = math.radians(float(shape.get("rotation", 0)))
        cos, sin = math.cos(angle), math.sin(angle)
        reach_x, reach_y = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
        return (x - reach_x, y - reach_y, x + reach_x, y + reach_y), False
    x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
    upright = box_around_rotated((x1, y1, x2, y2), float(shape.get("rotation", 0)))
    return upright or (x1, y1, x2, y2), not upright

"""Label Studio's own JSON: a list of tasks, as it exports them and as `oxherd label` writes them for it."""

import json
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from oxherd.data.images.suffixes import IMAGE_SUFFIXES, UNREAD_IMAGE_SUFFIXES
from oxherd.data.ingest.annotations import Annotations, Box, Row, enclosing_box
from oxherd.data.ingest.formats.coco import MAX_JSON_BYTES
from oxherd.data.ingest.formats.xml_text import parse_xml
from oxherd.data.ingest.image_index import ImageIndex
from oxherd.data.ingest.model_labels import MARK
from oxherd.data.ingest.source import Source
from oxherd.errors import OxherdError
from oxherd.text import counted

CONFIG = "label_config.xml"
# In a large export, the first tasks may all be waiting, and have no result.
_TASKS_START = re.compile(
    rb'[^\[{]*\[\s*\{.*?"(annotations|predictions)"\s*:\s*\[.*?"(result|drafts)"\s*:\s*\[', re.DOTALL
)
_JSON_MIN_START = re.compile(rb'[^\[{]*\[\s*\{.*?"original_width"\s*:.*?"annotation_id"\s*:', re.DOTALL)
_CLASS_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels", "choices")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")

Task = dict[str, Any]


def recognise(source: Source) -> str | None:
    return next(iter(_task_files(source)), None)


def why_unread(source: Source) -> list[str]:
    """A sentence for each export in the short form."""
    return [
        f"{source.name(file)} is Label Studio's JSON-MIN. Export the project as JSON instead."
        for file, head in source.heads(source.candidates(".json"))
        if _JSON_MIN_START.match(head)
    ]


def read(annotations: Annotations) -> None:
    """A model's predictions are taken only if no task has an annotation."""
    source, image_index = annotations.source, ImageIndex(annotations.source)
    splits = image_index.splits_of_label_files(_task_files(source))
    configs = sorted({f"{posixpath.dirname(file)}/{CONFIG}" for file in splits} & source.files.keys())
    for file, content in source.read_each(configs):
        for label in parse_xml(content, file).iterfind(".//rectanglelabels/label[@value]"):
            annotations.class_index(label.attrib["value"])
    has_class_list, file = bool(annotations.category_ids), ""
    try:
        tasks = {}
        for file in splits:
            tasks[file] = json.loads(source.read(file, MAX_JSON_BYTES))
        is_reviewed = any(_latest(task, "annotations") for own in tasks.values() for task in own)
        for file, split in splits.items():
            _read_tasks(
                tasks[file], "annotations" if is_reviewed else "predictions", file, split, image_index, annotations
            )
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise OxherdError(f"{file} is not valid Label Studio JSON: {cause}. Export it again.") from error
    if not is_reviewed and not source.with_suffix(MARK):
        count = counted(len(annotations.images), "model-labelled image")
        annotations.notes.append(f"{count}: the tasks hold predictions, and no annotations.")
    if not has_class_list and annotations.category_ids:
        annotations.sort_classes()


def _task_files(source: Source) -> list[str]:
    return [file for file, head in source.heads(source.candidates(".json")) if _TASKS_START.match(head)]


def _latest(task: Task, kind: str) -> dict[str, Any] | None:
    """One that is marked as ground truth comes first.

    An export gives predictions by their ids alone, and a skipped task as a cancelled annotation.
    """
    entries = [entry for entry in task.get(kind) or [] if isinstance(entry, dict) and not entry.get("was_cancelled")]
    return max(
        reversed(entries),
        key=lambda entry: (bool(entry.get("ground_truth")), str(entry.get("updated_at", ""))),
        default=None,
    )


def _read_tasks(
    tasks: list[Task], kind: str, file: str, split: str | None, image_index: ImageIndex, annotations: Annotations
) -> None:
    name = annotations.source.name(file)
    labelled = [(_image_path(task, image_index), entry) for task in tasks if (entry := _latest(task, kind))]
    found = image_index.find_each([(reference, split) for reference, _ in labelled], file)
    for (reference, entry), matches in zip(labelled, found, strict=True):
        if path := annotations.only_match(matches, f"{reference} (in {name})", split):
            rows = list(_rows(entry["result"], f"{name}: {reference}", annotations))
            annotations.add(path, file, split or image_index.split_of(path), rows, relative=True)


def _image_path(task: Task, image_index: ImageIndex) -> str:
    """From an address such as /data/local-files/?d=PATH, s3://BUCKET/PATH or /data/upload/1/5f1c2a9b-NAME."""
    for value in task["data"].values():
        address = urlsplit(value if isinstance(value, str) else "")
        path = parse_qs(address.query).get("d", [unquote(address.path)])[0]
        if path.lower().endswith(IMAGE_SUFFIXES + UNREAD_IMAGE_SUFFIXES):
            is_renamed = "/upload/" in f"/{path}" and not image_index.has_stem(path)
            return _UPLOAD_PREFIX.sub("", posixpath.basename(path)) if is_renamed else path
    raise KeyError("image")


def _rows(results: list[dict[str, Any]], place: str, annotations: Annotations) -> Iterator[Row]:
    """Results with one id are about one region. Its class may be a result of its own, apart from its shape."""
    regions: defaultdict[object, list[dict[str, Any]]] = defaultdict(list)
    for number, result in enumerate(results):
        value = result.get("value") or {}
        if "original_width" in result or value.keys() & {"x", "points", "rle"}:  # the rest is about the whole image
            regions[result.get("id", number), value.get("x"), value.get("y"), str(value.get("points"))].append(result)
    for parts in regions.values():
        value = {key: entry for part in reversed(parts) for key, entry in (part.get("value") or {}).items()}
        if not value.keys() & {"height", "radiusX", "points"} and "rectanglelabels" not in value:
            annotations.problems.add("shape_without_box", place)
        elif not (names := next(filter(None, map(value.get, _CLASS_KEYS)), None)):
            annotations.problems.add("malformed_box", place)
        else:
            if value.keys() & {"radiusX", "points"} or float(value.get("rotation") or 0):
                annotations.problems.add("shape_to_box", place)
            yield (*_box(value, parts[0]), annotations.class_index(names[0]), False, False, 0)


def _box(value: dict[str, Any], result: dict[str, Any]) -> Box:
    """In shares of the image. Label Studio has percentages, and turns a shape clockwise about its x and y."""
    if "points" in value:
        return enclosing_box([float(number) / 100 for point in value["points"] for number in point])
    keys = ("x", "y", "radiusX", "radiusY") if "radiusX" in value else ("x", "y", "width", "height")
    x, y, width, height = (float(value[key]) / 100 for key in keys)
    angle = math.radians(float(value.get("rotation") or 0))
    aspect = float(result["original_width"]) / (float(result["original_height"]) or 1) if angle else 1
    cos, sin = math.cos(angle), math.sin(angle)
    if "radiusX" in value:  # x and y are an ellipse's centre, and a rectangle's top left corner
        across, down = math.hypot(width * cos, height * sin / aspect), math.hypot(width * sin * aspect, height * cos)
        return x - across, y - down, x + across, y + down
    corners = [
        (x + w * cos - h * sin / aspect, y + w * sin * aspect + h * cos) for w in (0, width) for h in (0, height)
    ]
    return enclosing_box([number for corner in corners for number in corner])

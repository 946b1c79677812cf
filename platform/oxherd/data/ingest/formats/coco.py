"""COCO JSON: the official layout, Roboflow's, CVAT's, or one file with a folder of images."""

import json
import posixpath
import re
from collections import defaultdict
from typing import Any

from oxherd.data.ingest.annotations import (
    CROWD_ATTRIBUTES,
    Annotations,
    Box,
    Row,
    box_around_rotated,
    enclosing_box,
    is_set,
)
from oxherd.data.ingest.image_index import SPLITS, ImageIndex
from oxherd.data.ingest.source import Source
from oxherd.errors import OxherdError

MAX_JSON_BYTES = 2 * 2**30
# A long list of categories may come first. A short file with only that is a class list, such as Label Studio's notes.
_COCO_START = re.compile(rb'[^\[{]*\{.*?"((images|annotations|licenses)"\s*:\s*\[|categories".{50000})', re.DOTALL)
_ENTRY_KEY = re.compile(rb'"(file_name|coco_url|image_id|category_id|segmentation)"\s*:')
_COCO_NAME = re.compile(r"(instances|annotations|train|val|test)[^/]*$", re.IGNORECASE)
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", "labels_")

# Image id, category id, box, whether it was another shape, crowd, difficult, area. A plain tuple, which unlike a
# named one the garbage collector stops visiting.
_Annotation = tuple[Any, Any, Box | None, bool, bool, bool, float]


class _NoBoxesError(OxherdError):
    """A COCO file for another task."""


def recognise(source: Source) -> str | None:
    return next(iter(_coco_files(source)), None)


def read(annotations: Annotations) -> None:
    source, image_index = annotations.source, ImageIndex(annotations.source)
    splits = image_index.splits_of_label_files(_coco_files(source))
    if others := [source.name(file) for file in _other_tasks(source)]:
        annotations.notes.append(f"Boxes come from the instances files, so these were left out: {', '.join(others)}.")
    refusals = []
    for file in sorted(splits, key=lambda file: (*SPLITS, None).index(splits[file])):  # train's class order leads
        try:
            _read_file(file, splits[file], image_index, annotations)
        except _NoBoxesError as refusal:
            refusals.append(refusal)
            annotations.notes.append(f"{source.name(file)} holds no boxes and was left out.")
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            cause = f"an entry has no {error}" if isinstance(error, KeyError) else f"an entry is malformed ({error})"
            raise OxherdError(f"{file} is not valid COCO: {cause}. Export it again.") from error
    if len(refusals) == len(splits):
        raise refusals[0]


def _coco_files(source: Source) -> list[str]:
    files = sorted(set(source.candidates(".json")).difference(_other_tasks(source)))
    return [file for file, head in source.heads(files) if _is_coco(file, head, is_chosen=bool(source.chosen))]


def _is_coco(file: str, head: bytes, is_chosen: bool) -> bool:
    """Other programs' files have lists of `images` or `licenses` too. A damaged COCO file must count, to be refused."""
    is_named = bool(_COCO_NAME.search(file))
    if not _COCO_START.match(head):
        return is_named and not re.search(rb"[\[{]", head)  # empty, or a placeholder
    has_entries = bool(_ENTRY_KEY.search(head))
    try:
        lists = json.loads(head).keys() & {"images", "annotations", "categories"}
    except (ValueError, RecursionError):  # longer than its head, or damaged
        return is_chosen or is_named or has_entries or b'"categories"' in head
    return is_chosen or len(lists) == 3 or (has_entries and (is_named or bool(lists - {"images"})))


def _other_tasks(source: Source) -> list[str]:
    """COCO and CVAT put files for other tasks, on the same images, beside the instances."""
    files = [posixpath.split(file) for file in source.candidates(".json")]
    with_instances = {folder for folder, name in files if name.startswith("instances_")}
    return [f"{folder}/{name}" for folder, name in files if folder in with_instances and name.startswith(_OTHER_TASKS)]


def _read_file(file: str, split: str | None, image_index: ImageIndex, annotations: Annotations) -> None:
    name = annotations.source.name(file)
    document = _parse(annotations.source, file)
    entries: list[_Annotation] = document.get("annotations") or []
    classes = annotations.declare_classes(_class_names(document, entries, file), file)
    images = _images_by_id(document, file)
    rows: defaultdict[Any, list[Row]] = defaultdict(list)
    for image_id, category_id, box, from_shape, crowd, difficult, area in entries:
        if image_id not in images:
            annotations.problems.add("orphan_labels", f"{name}: image id {image_id}")
        elif box is None:
            annotations.problems.add("malformed_box", f"{name}: {images[image_id]['file_name']}")
        elif category_id not in classes:
            annotations.problems.add("unknown_class", f"{name}: {images[image_id]['file_name']}, id {category_id}")
        else:
            rows[image_id].append((*box, classes[category_id], crowd, difficult, area))
            if from_shape:
                annotations.problems.add("shape_to_box", f"{name}: {images[image_id]['file_name']}")
    # Label Studio records the size of the stored pixels, and shows the labeller the photo after its EXIF turn.
    as_displayed = "label studio" in str(document.get("info")).lower()
    found = image_index.find_each([(image["file_name"], split) for image in images.values()], file)
    for (image_id, image), matches in zip(images.items(), found, strict=True):
        if path := annotations.only_match(matches, f"{image['file_name']} (in {name})", split):
            size, number = (image.get("width"), image.get("height")), image_id if isinstance(image_id, int) else None
            its_split, its_rows = split or image_index.split_of(path), rows.pop(image_id, [])
            annotations.add(path, file, its_split, its_rows, size, image_id=number, as_displayed=as_displayed)


def _parse(source: Source, file: str) -> dict[str, Any]:
    try:
        # Decimals stay as text: nearly all are polygon points that nothing reads, and converting them triples the time.
        document: dict[str, Any] = json.loads(
            source.read(file, MAX_JSON_BYTES), object_hook=_compact, parse_float=str.strip
        )
    except UnicodeDecodeError as error:
        raise OxherdError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except (json.JSONDecodeError, RecursionError) as error:
        raise OxherdError(f"{file} is not valid JSON: {error}. Fix it, or export it again.") from error
    entries = document.get("annotations") or []
    other = next((entry for entry in entries if not isinstance(entry, tuple)), None)
    for key, task in (("caption", "captions"), ("segments_info", "panoptic segments")):
        if other and key in other:
            raise _NoBoxesError(f"{file} holds {task}, not boxes. Use the instances file of this dataset.")
    if other is not None:
        raise KeyError("category_id" if "image_id" in other else "image_id")
    if "images" not in document:
        raise _NoBoxesError(f"{file} has no list of images, so it is not a COCO dataset. Export it again as COCO.")
    return document


def _compact(entry: dict[str, Any]) -> Any:
    """Drops each polygon as soon as it is parsed: all of COCO's would take gigabytes."""
    if "image_id" not in entry or "category_id" not in entry or "caption" in entry:
        return entry
    attributes = entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}  # CVAT's
    box = _box(entry)
    # CVAT writes a rotated box as it was before the turn. The box of a mask or a polygon is already around it.
    upright = box_around_rotated(box, attributes.get("rotation")) if box and not entry.get("segmentation") else None
    return (
        _identifier(entry["image_id"]),
        _identifier(entry["category_id"]),
        upright or box,
        bool(upright) or not entry.get("bbox"),
        _is_crowd(entry, attributes),
        is_set(entry.get("ignore") or entry.get("difficult") or attributes.get("difficult")),
        _area(entry),
    )


def _is_crowd(entry: dict[str, Any], attributes: dict[str, Any]) -> bool:
    """CVAT, which gives every shape `occluded`, sets `iscrowd` to say no more than that the shape is a mask."""
    if attributes and any(is_set(value) for name, value in attributes.items() if name.lower() in CROWD_ATTRIBUTES):
        return True
    is_cvat_mask = "occluded" in attributes and isinstance(entry.get("segmentation"), dict)
    return is_set(entry.get("iscrowd")) and not is_cvat_mask


def _box(entry: dict[str, Any]) -> Box | None:
    try:
        if not entry.get("bbox"):
            return enclosing_box([float(value) for polygon in entry["segmentation"] for value in polygon])
        x, y, width, height = map(float, entry["bbox"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return x, y, x + width, y + height


def _area(entry: dict[str, Any]) -> float:
    try:
        return float(entry["area"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return 0.0


def _identifier(value: Any) -> Any:
    """7, 7.0 and "7" are one id."""
    if type(value) is int:
        return value
    return int(str(value).partition(".")[0]) if re.fullmatch(r"-?\d+(\.0+)?", str(value)) else str(value)


def _class_names(document: dict[str, Any], entries: list[_Annotation], file: str) -> dict[Any, str]:
    categories = document.get("categories") or []
    used = {category_id for _, category_id, *_ in entries}
    parents = {category.get("supercategory") for category in categories}
    names: dict[Any, str] = {}
    for category in categories:
        number, name = _identifier(category["id"]), str(category["name"])
        if category["name"] is None or not name.strip():
            if number in used:
                raise OxherdError(f"{file} gives no name to the class with the id {number}. Name it.")
            continue
        if not isinstance(number, int):
            raise OxherdError(f"{file} gives the class {name} the id {number!r}. Category ids must be whole numbers.")
        if names.get(number, name) != name:
            raise OxherdError(f"{file} gives the id {number} to both {names[number]} and {name}. Renumber one.")
        # Roboflow lists the project itself as the parent of every class.
        if not (category.get("supercategory") == "none" and name in parents and number not in used):
            names[number] = name
    return names


def _images_by_id(document: dict[str, Any], file: str) -> dict[Any, dict[str, Any]]:
    images: dict[Any, dict[str, Any]] = {}
    for image in document["images"]:
        image["file_name"] = str(image.get("file_name") or image.get("coco_url") or image["file_name"])  # LVIS: a URL
        first = images.setdefault(_identifier(image["id"]), image)
        if first["file_name"] != image["file_name"]:
            raise OxherdError(
                f"{file} gives the id {image['id']} to both {first['file_name']} and {image['file_name']}, "
                "so their boxes cannot be told apart. Give each image its own id."
            )
    return images

"""One reader a format. Each has `recognise(source)`, giving a file in that format or None, and `read(annotations)`."""

import copy
import gc
from collections.abc import Iterator
from contextlib import contextmanager

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.ingest import checks
from oxherd.data.ingest.annotations import Annotations
from oxherd.data.ingest.exif_labels import find_displayed_labels
from oxherd.data.ingest.formats import coco, csv_boxes, cvat, label_studio, labelme, voc, yolo
from oxherd.data.ingest.model_labels import note_model_labels
from oxherd.data.ingest.source import LABEL_SUFFIXES, TABLE_SUFFIXES, Source
from oxherd.errors import OxherdError
from oxherd.text import counted

READERS = {
    "coco": coco,
    "voc": voc,
    "yolo": yolo,
    "cvat": cvat,
    "labelme": labelme,
    "csv": csv_boxes,
    "label-studio": label_studio,
}
_FALLBACKS = ("labelme", "csv", "label-studio")
"""Exports in the other formats often hold such files too: what they were converted from, or to."""


def read_source(source: Source, settings: DatasetConfig) -> tuple[str, Annotations]:
    """The source's format, and what it holds."""
    found, passed_over = _formats_in(source, settings)
    name = _only_format(found, source)
    others = f"There are also labels in another format: {_listed(passed_over, source)}. Choose them with --format."
    try:
        annotations = _read(name, source, settings)
    except OxherdError as error:
        if passed_over and type(error) is OxherdError:
            raise OxherdError(f"{error} {others}") from error
        raise
    if not annotations.images and source.include_enclosing_dataset():
        return read_source(source, settings)
    if passed_over and not any(len(image.rows) for image in annotations.images):  # as with a stray data.yaml
        name = _only_format(passed_over, source)
        annotations = _read(name, source, settings)
    elif passed_over:
        annotations.notes.append(others)
    if source.is_labels_only and not source.chosen and not source.image_folder:
        annotations.notes.append(f"The images were found outside {source.name(source.root)}, in the folder around it.")
    if settings.exif == "auto":
        find_displayed_labels(annotations)
    note_model_labels(annotations)
    checks.note_unlisted_images(annotations)
    checks.note_subject_names(annotations, has_file_per_image=name in ("voc", "yolo", "labelme"))
    return name, annotations


def _read(name: str, source: Source, settings: DatasetConfig) -> Annotations:
    annotations = Annotations(source, settings)
    with _collector_paused():
        READERS[name].read(annotations)
    return annotations


def _formats_in(source: Source, settings: DatasetConfig) -> tuple[dict[str, str], dict[str, str]]:
    """The formats to choose from, and those that give way to them. Each comes with a file that shows it."""
    names = list(READERS) if settings.format == "auto" else [settings.format]
    only_tables = source.candidates(*LABEL_SUFFIXES) == source.candidates(*TABLE_SUFFIXES)
    leading = [name for name in names if name not in _FALLBACKS and not only_tables]
    found = _recognised(leading, source)
    try:
        fallbacks = _recognised([name for name in names if name in _FALLBACKS], source)
    except OxherdError:
        if found:  # a stray table that cannot be opened does not stand in the way
            return found, {}
        raise
    if found:
        return found, fallbacks
    # YOLO's files are known by the images that they are named after, and those may lie in the folder around them.
    if (not fallbacks or _are_found_around(leading, source)) and source.include_enclosing_dataset():
        return _formats_in(source, settings)
    if not fallbacks:
        raise _no_labels(source, settings)
    return fallbacks, {}


def _recognised(names: list[str], source: Source) -> dict[str, str]:
    return {name: file for name in names if (file := READERS[name].recognise(source))}


def _are_found_around(names: list[str], source: Source) -> bool:
    wider = copy.copy(source)
    return bool(names and wider.include_enclosing_dataset() and _recognised(names, wider))


def _only_format(found: dict[str, str], source: Source) -> str:
    if len(found) > 1:
        raise OxherdError(
            f"{source.location} holds labels in several formats: {_listed(found, source)}. Choose one with --format."
        )
    return next(iter(found))


def _listed(found: dict[str, str], source: Source) -> str:
    return ", ".join(f"{name} ({source.name(file)})" for name, file in found.items())


def _no_labels(source: Source, settings: DatasetConfig) -> OxherdError:
    explaining = [name for name in ("csv", "label-studio") if settings.format in ("auto", name)]
    if causes := [cause for name in explaining for cause in READERS[name].why_unread(source)]:
        return OxherdError(f"Found no labels that can be read in {source.location}. {causes[0]}")
    kinds = "COCO JSON, Pascal VOC XML, YOLO text, CVAT XML, Label Studio JSON, LabelMe JSON or CSV"
    contents = f"{counted(len(source.images()), 'image')} there"
    if unread := source.unread_images() + source.videos():
        contents += f"; not read: {counted(len(unread), 'photo or video file')}, such as {source.name(unread[0])}"
    return OxherdError(
        f"Found no {kinds if settings.format == 'auto' else settings.format.upper()} labels in {source.location} "
        f"({contents}). Export the labels in such a format. {checks.where_images_are(source)}"
    )


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes millions of objects and no cycles, so the garbage collector would walk them in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

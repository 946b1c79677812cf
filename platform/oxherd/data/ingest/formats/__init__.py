"""One reader a format. Each has `recognise(source)`, giving a file in that format or None, and `read(annotations)`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.ingest import checks
from oxherd.data.ingest.annotations import Annotations
from oxherd.data.ingest.exif_labels import find_displayed_labels
from oxherd.data.ingest.formats import coco, cvat, voc, yolo
from oxherd.data.ingest.source import Source
from oxherd.errors import OxherdError
from oxherd.text import counted

READERS = {"coco": coco, "voc": voc, "yolo": yolo, "cvat": cvat}


def read_source(source: Source, settings: DatasetConfig) -> tuple[str, Annotations]:
    """The source's format, and what it holds."""
    name = _format_of(source, settings)
    annotations = Annotations(source, settings)
    with _collector_paused():
        READERS[name].read(annotations)
    if not annotations.images and source.include_enclosing_dataset():
        return read_source(source, settings)
    if source.is_labels_only and not source.chosen and not source.image_folder:
        annotations.notes.append(f"The images were found outside {source.name(source.root)}, in the folder around it.")
    if settings.exif == "auto":
        find_displayed_labels(annotations)
    checks.note_unlisted_images(annotations)
    checks.note_subject_names(annotations, has_file_per_image=name in ("voc", "yolo"))
    return name, annotations


def _format_of(source: Source, settings: DatasetConfig) -> str:
    names = list(READERS) if settings.format == "auto" else [settings.format]
    found = {name: file for name in names if (file := READERS[name].recognise(source))}
    if (
        not found and source.include_enclosing_dataset()
    ):  # YOLO's files are known by the images that they are named after
        return _format_of(source, settings)
    if not found:
        kinds = "COCO JSON, Pascal VOC XML, YOLO text or CVAT XML" if len(names) > 1 else settings.format.upper()
        contents = f"{counted(len(source.images()), 'image')} there"
        if unread := source.unread_images() + source.videos():
            contents += f"; not read: {counted(len(unread), 'photo or video file')}, such as {source.name(unread[0])}"
        raise OxherdError(
            f"Found no {kinds} labels in {source.location} ({contents}). Export the labels in such a format. "
            f"{checks.where_images_are(source)}"
        )
    if len(found) > 1:
        evidence = ", ".join(f"{name} ({source.name(file)})" for name, file in found.items())
        raise OxherdError(f"{source.location} holds labels in several formats: {evidence}. Choose one with --format.")
    return next(iter(found))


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

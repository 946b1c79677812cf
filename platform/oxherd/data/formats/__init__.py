"""One reader a format. Each has `recognise(source)`, giving a file in that format or None, and `read(annotations)`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from oxherd.config.dataset import DatasetConfig
from oxherd.data.annotations import Annotations
from oxherd.data.formats import coco, cvat, voc, yolo
from oxherd.data.source import Source
from oxherd.errors import OxherdError

READERS = {"coco": coco, "voc": voc, "yolo": yolo, "cvat": cvat}


def read_source(source: Source, settings: DatasetConfig) -> tuple[str, Annotations]:
    """The source's format, and what it holds."""
    names = list(READERS) if settings.format == "auto" else [settings.format]
    found = {name: file for name in names if (file := READERS[name].recognise(source))}
    if not found:
        kinds = "COCO JSON, Pascal VOC XML, YOLO text or CVAT XML" if len(names) > 1 else settings.format.upper()
        raise OxherdError(
            f"Found no {kinds} labels in {source.location} ({len(source.images()):,} images there). Export the labels "
            "in such a format, and give the folder that holds both them and the images."
        )
    if len(found) > 1:
        evidence = ", ".join(f"{name} ({source.name(file)})" for name, file in found.items())
        raise OxherdError(f"{source.location} holds labels in several formats: {evidence}. Choose one with --format.")
    (name,) = found
    annotations = Annotations(source, settings)
    with _collector_paused():
        READERS[name].read(annotations)
    return name, annotations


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

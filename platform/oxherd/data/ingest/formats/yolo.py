"""YOLO text files, described by an Ultralytics or Roboflow YAML, by Darknet's lists, or by their folders alone."""

import posixpath
import re

from oxherd.data.ingest.annotations import Annotations
from oxherd.data.ingest.formats.sidecars import Sidecar, Sidecars
from oxherd.data.ingest.formats.yolo_classes import YoloClasses, is_names_file
from oxherd.data.ingest.formats.yolo_rows import NotLabelsError, YoloRows
from oxherd.data.ingest.formats.yolo_splits import Entry, darknet_entries, descriptions, read_description, yaml_entries
from oxherd.data.ingest.image_index import ImageIndex, dataset_folder, stem
from oxherd.data.ingest.source import Source, is_within

_LABEL_ROW = re.compile(rb"^[^\w#]*\S+([ \t,;]+[-+]?[\d.][\d.,eE+-]*){4}", re.MULTILINE)


def recognise(source: Source) -> str | None:
    # Its labels may lie elsewhere. But beside another format's files, a YAML file alone proves nothing.
    if (source.chosen or not source.candidates(".json", ".xml")) and (described := descriptions(source)):
        return described[0]
    if source.chosen and not source.chosen.lower().endswith((".data", ".names", ".txt")):
        return None
    stems = {stem(image) for image in source.images() + source.unread_images()}
    texts = source.with_suffix(".txt") if source.chosen else source.candidates(".txt")
    files = [file for file in texts if stem(file[:-4]) in stems]
    return next((file for file, head in source.heads(files, 2**10) if _LABEL_ROW.search(head)), None)


def read(annotations: Annotations) -> None:
    source = annotations.source
    yaml_file, description = read_description(source)
    entries = (yaml_entries(yaml_file, description, annotations) if yaml_file else []) or darknet_entries(source)
    image_index = ImageIndex(source)
    sidecars = Sidecars(annotations, image_index, relative=True)
    for entry in entries:
        for image in _members(entry, entries, image_index, annotations):
            sidecars.listed[image].append(entry.split)
    classes = YoloClasses(yaml_file, description, annotations)
    rows = YoloRows(annotations, classes, "kpt_shape" in description)
    scope = {dataset_folder(folder) for folder in {posixpath.dirname(image) for image in sidecars.listed}}

    def in_scope(path: str) -> bool:
        """A YAML file may sit among several datasets, and describes only the one that it points to."""
        return not (yaml_file and scope) or any(is_within(path, folder) for folder in scope)

    for file, content in source.read_each(sidecars.chosen_among(_label_files(image_index, entries))):
        matches = sidecars.named_like(file)
        if not any(map(in_scope, (file, *matches))) or not (matches or _LABEL_ROW.match(content)):
            continue
        try:
            sidecars.attach(Sidecar(file, rows.read(file, content)), matches)
        except NotLabelsError:
            sidecars.mark_unreadable(file, matches, f"{source.name(file)}: no line reads as `class x y width height`")
    classes.finish()
    rows.finish()
    sidecars.finish(in_scope)


def _members(entry: Entry, entries: list[Entry], image_index: ImageIndex, annotations: Annotations) -> list[str]:
    if entry.lines is None:  # with `train: images` and `val: images/val`, the inner folder is val alone
        inner = tuple(f"{other.path}/" for other in entries if other.path.startswith(f"{entry.path}/"))
        return [image for image in image_index.images if is_within(image, entry.path) and not image.startswith(inner)]
    name, found = (
        annotations.source.name(entry.path),
        image_index.find_each([(line, entry.split) for line in entry.lines], entry.path),
    )
    images = (
        annotations.only_match(matches, f"{line} (in {name})", entry.split)
        for line, matches in zip(entry.lines, found, strict=True)
    )
    return [image for image in images if image]


def _label_files(image_index: ImageIndex, entries: list[Entry]) -> list[str]:
    """Those named after an image, and small ones that may be orphans."""
    lists, source = {entry.path for entry in entries}, image_index.source
    files = [file for file in source.with_suffix(".txt") if file not in lists and not is_names_file(file)]
    return [file for file in files if image_index.has_stem(file[:-4]) or source.files[file].size < 2**20]

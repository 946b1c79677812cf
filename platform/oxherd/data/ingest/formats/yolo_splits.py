"""How a YOLO dataset says where its splits are: a YAML file, or Darknet's lists of images."""

import posixpath
import re
from typing import Any, NamedTuple

from oxherd.config.yaml_text import parse_yaml
from oxherd.data.images.suffixes import IMAGE_SUFFIXES
from oxherd.data.ingest.annotations import Annotations
from oxherd.data.ingest.image_index import splits_of_files, stem
from oxherd.data.ingest.source import Source, is_within, text_lines
from oxherd.data.ingest.split_names import is_kind_folder, split_in, whole_split
from oxherd.errors import OxherdError
from oxherd.storage import locations

MAX_LIST_BYTES = 512 * 2**20
_NAMES_KEY = re.compile(rb"""(^|[\r{,])[^\w#\r\n]*(names|nc)["']?\s*:""", re.MULTILINE)


class Entry(NamedTuple):
    split: str
    path: str
    lines: list[str] | None  # the images that the file at `path` lists, or None if `path` is a folder


def descriptions(source: Source) -> list[str]:
    """YAML files that name or count classes."""
    files = source.candidates(".yaml", ".yml")
    if not files and not source.chosen and source.is_labels_only:  # as data.yaml lies beside labels/
        files = [file for file in source.with_suffix(".yaml", ".yml") if posixpath.dirname(file) == source.top]
    return [file for file, head in source.heads(files) if _NAMES_KEY.search(head)]


def read_description(source: Source) -> tuple[str | None, dict[str, Any]]:
    found = {file: parse_yaml(source.read(file), file) for file in descriptions(source)}
    found = {file: fields for file, fields in found.items() if isinstance(fields, dict) and _describes_data(fields)}
    files = [file for file in found if file.count("/") == min(other.count("/") for other in found)]
    if any(found[file] != found[files[0]] for file in files):
        raise OxherdError(f"{' and '.join(files[:3])} each describe a dataset. Give the path of the one to use.")
    return (files[0], found[files[0]]) if files else (None, {})


def _describes_data(fields: dict[str, Any]) -> bool:
    """A model's YAML file has `nc` too."""
    return "names" in fields or "train" in fields


def yaml_entries(file: str, description: dict[str, Any], annotations: Annotations) -> list[Entry]:
    """The folders and lists that exist. For a split with none, folder names decide."""
    source, entries = annotations.source, []
    base = description["path"] if isinstance(description.get("path"), str) else ""
    for key, value in description.items():
        if not (split := whole_split(str(key))) or value in ("", "null", "~"):
            continue
        for written in value if isinstance(value, list) else [value]:
            if not isinstance(written, str):
                raise OxherdError(f"In {file}, `{key}` must be a folder, a text file, or a list of those.")
            if source.image_folder and not written.lower().endswith(".txt"):
                path = _locate_among_images(_portable(written), source.image_folder)
            else:
                path = _locate(_portable(written), _portable(base), posixpath.dirname(file), source)
            if path:
                entries.append(_entry(split, path, source))
            else:
                annotations.notes.append(
                    f"{source.name(file)} gives {key} as {written}, which was not found, so folder names decide."
                )
    return entries


def darknet_entries(source: Source) -> list[Entry]:
    """Lists of images, whose split is given by obj.data or by their own names."""
    splits = {}
    for _, head in source.heads(source.with_suffix(".data")):
        for key, path in re.findall(r"(train|valid)\s*=\s*(.*\.txt)", head.decode(errors="replace")):
            splits[stem(path)] = whole_split(key)
    stems = {stem(image) for image in source.images()}
    lists = [
        file
        for file, head in source.heads([file for file in source.with_suffix(".txt") if stem(file[:-4]) not in stems])
        if any(line.strip().endswith(IMAGE_SUFFIXES) for line in head.decode(errors="replace").lower().splitlines())
    ]
    named = {file: splits.get(stem(file)) or split for file, split in splits_of_files(lists).items()}
    return [_entry(split, file, source) for file, split in named.items() if split]


def _portable(path: str) -> str:
    return re.sub(r"^[A-Za-z]:", "", path.replace("\\", "/"))


def _named_parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".", "..")]


def _locate(entry: str, base: str, folder: str, source: Source) -> str | None:
    """Paths were often written on another machine, or with Roboflow's stray `../`.

    So the whole entry is first looked for beside the YAML file, then where it is written, then in ever shorter endings.
    """
    written = posixpath.join(base, entry)
    parts = _named_parts(written)
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    whole = max(len(parts) - (2 if entry.startswith("/") else len(_named_parts(entry))) + 1, 0)
    shortened = [endings[start] for start in range(whole, len(parts)) if _means_the_same(parts[:start], parts[start:])]
    options = [*endings[:whole], written, *(f"../{ending}" for ending in endings[:whole]), *shortened]
    folders = source.filled_folders()
    by_lower_case = {path.lower(): path for path in folders | {posixpath.dirname(path) for path in folders}}
    for option in options:
        if locations.exists(path := locations.join(folder, option)):
            return path
        if path.lower() in by_lower_case:
            return by_lower_case[path.lower()]
    return None


def _locate_among_images(entry: str, image_folder: str) -> str | None:
    """The folder that the user gave takes the place of the entry's start, as of `images` in images/train."""
    parts = _named_parts(entry)
    for start in range(len(parts)):
        subjects = [part for part in parts[start:] if not is_kind_folder(part)]
        for ending in (parts[start:], subjects):
            if subjects and locations.exists(path := "/".join([image_folder, *ending])):
                return path
    is_whole = all(map(is_kind_folder, parts)) or parts[-1] == posixpath.basename(image_folder)
    return image_folder if is_whole else None


def _means_the_same(dropped: list[str], ending: list[str]) -> bool:
    """`images` is not short for test/images, nor `photos` for valid/photos: each may hold every split."""
    if any(map(split_in, ending)):
        return True
    return not all(map(is_kind_folder, ending)) and not any(map(whole_split, dropped[-1:]))


def _entry(split: str, path: str, source: Source) -> Entry:
    """Also brings into the source whatever the entry points to outside it."""
    if not path.lower().endswith(".txt"):
        if not source.image_folder:
            _include(path, source)
        return Entry(split, path, None)
    source.include(posixpath.dirname(path))
    lines = [line for line in text_lines(source.read(path, MAX_LIST_BYTES), path) if line and not line.startswith("#")]
    stems = {stem(image) for image in source.images() if is_within(image, source.top)}
    elsewhere = {locations.join(posixpath.dirname(path), line) for line in lines if stem(line) not in stems}
    for folder in sorted({posixpath.dirname(image) for image in elsewhere}):
        if not source.image_folder and locations.exists(folder):
            _include(folder, source)
    return Entry(split, path, lines)


def _include(image_folder: str, source: Source) -> None:
    source.include(image_folder)
    before, found, after = f"{image_folder}/".rpartition("/images/")
    if found and locations.exists(labels := f"{before}/labels/{after}".rstrip("/")):
        source.include(labels)

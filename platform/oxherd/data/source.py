"""The files of a user's dataset, listed once."""

import hashlib
import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from oxherd import locations
from oxherd.data.manifest import MANIFEST, UNFINISHED
from oxherd.data.suffixes import IMAGE_SUFFIXES
from oxherd.errors import OxherdError
from oxherd.text import valid_utf8

LABEL_SUFFIXES = (".json", ".xml", ".txt", ".yaml", ".yml", ".names", ".data", ".labels")
MAX_IMAGE_LABEL_BYTES = 16 * 2**20
_DATASET_FOLDER = re.compile(r"annot|label|(jpeg)?image|img|train|val|test", re.IGNORECASE)
_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "node_modules", "site-packages")

Suffixes = tuple[str, ...]


class File(NamedTuple):
    size: int
    version: str


class Source:
    """`root` is the folder that the user named. If they named a file, that is `chosen`, and `root` holds it."""

    def __init__(self, location: str, ignore: Sequence[str] = (), images: str | None = None) -> None:
        self.location = location
        if not locations.exists(location):
            raise OxherdError(f"{location} does not exist. Give the dataset's folder, or its JSON, YAML or XML file.")
        self.chosen = location if locations.filesystem(location).isfile(location) else None
        if self.chosen and not location.lower().endswith(LABEL_SUFFIXES):
            raise OxherdError(f"{location} is not a folder or a label file. If it is an archive, unpack it first.")
        self.root = posixpath.dirname(location) if self.chosen else location
        self.files: dict[str, File] = {}
        self.folders: list[str] = []
        self._ignore = set(ignore)
        self.include(self.root)
        if images:
            self.include(locations.absolute(images))
        if self.chosen and self.chosen.lower().endswith((".json", ".xml")) and not self.images():
            parent = posixpath.dirname(self.root)  # as for annotations/train.json
            if any(_DATASET_FOLDER.match(name) for name in locations.contents_of(parent)):
                self.root = parent
                self.include(parent)

    def include(self, folder: str) -> None:
        """Adds a folder's files, for label files that point outside the root."""
        if any(is_within(folder, listed) for listed in self.folders):
            return
        self.folders.append(folder)
        found = list_files(folder, IMAGE_SUFFIXES + LABEL_SUFFIXES, self._ignore)
        self.files = dict(sorted((self.files | found).items()))

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [path for path in self.files if path.lower().endswith(suffixes)]

    def images(self) -> list[str]:
        return self.with_suffix(*IMAGE_SUFFIXES)

    def candidates(self, *suffixes: str) -> list[str]:
        """Files that may describe the whole dataset: only the chosen one, if there is one."""
        if self.chosen:
            return [self.chosen] if self.chosen.lower().endswith(suffixes) else []
        return self.with_suffix(*suffixes)

    def name(self, path: str) -> str:
        """A file as reports name it, the same wherever the dataset lives."""
        inside = path.startswith(self.root + "/")
        name = path[len(self.root) + 1 :] if inside else posixpath.relpath(path, self.root)
        return valid_utf8(name)

    def read_each(self, paths: Sequence[str], limit: int = MAX_IMAGE_LABEL_BYTES) -> Iterator[tuple[str, bytes]]:
        for path in paths:
            if self.files[path].size > limit:
                raise OxherdError(f"{path} is larger than {limit // 2**20:,} MiB, the limit for such a file. Split it.")
        for path, content in zip(paths, locations.read_each(paths), strict=True):
            yield path, content if content or not self.files[path].size else locations.read(path)  # says why it failed

    def read(self, path: str, limit: int = MAX_IMAGE_LABEL_BYTES) -> bytes:
        return next(self.read_each([path], limit))[1]

    def heads(self, paths: Sequence[str], size: int = 2**16) -> Iterator[tuple[str, bytes]]:
        """The start of each file, to recognise it by. Dropping zero bytes makes UTF-16 look like ASCII."""
        for path, head in zip(paths, locations.read_each(paths, size), strict=True):
            yield path, head.replace(b"\0", b"")

    def signature(self) -> str:
        """Changes when a file is added, removed, renamed or written."""
        lines = (f"{path}\0{file.size}\0{file.version}" for path, file in self.files.items())
        return hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()


def list_files(folder: str, suffixes: Suffixes, ignore: Set[str] = frozenset()) -> dict[str, File]:
    """At any depth and through links, without hidden files, prepared datasets or the folders to `ignore`."""
    with locations.explained("list", folder):
        if locations.is_remote(folder):
            return dict(_list_remote(folder, suffixes, ignore))
        return dict(_list_local(folder, suffixes, ignore, ()))


def _list_local(
    folder: str, suffixes: Suffixes, ignore: Set[str], above: tuple[str, ...]
) -> Iterator[tuple[str, File]]:
    real = os.path.realpath(folder)
    if any(is_within(parent, real) for parent in above):  # a link back up the tree
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not _is_clutter(entry.name)]
    except PermissionError:
        if above and posixpath.basename(folder) == "lost+found":
            return
        raise
    if above and (folder in ignore or any(entry.name in (MANIFEST, UNFINISHED) for entry in entries)):
        return
    for entry in entries:
        if entry.is_dir():
            yield from _list_local(entry.path, suffixes, ignore, (*above, real))
        elif entry.name.lower().endswith(suffixes):
            # A broken link is listed, so that it is reported as unreadable.
            status = entry.stat() if entry.is_file() else Path(entry.path).lstat()
            yield entry.path, File(status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")


def _list_remote(folder: str, suffixes: Suffixes, ignore: Set[str]) -> Iterator[tuple[str, File]]:
    found = {locations.S3 + key: info for key, info in locations.filesystem(folder).find(folder, detail=True).items()}
    ours = {posixpath.dirname(path) for path in found if posixpath.basename(path) in (MANIFEST, UNFINISHED)}
    skipped = tuple(path + "/" for path in ours | ignore if not is_within(folder, path))
    for path, info in found.items():
        cluttered = any(_is_clutter(part) for part in path[len(folder) :].split("/"))
        if path.lower().endswith(suffixes) and not cluttered and not path.startswith(skipped):
            yield path, File(info["size"], info.get("ETag", ""))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def text_lines(content: bytes, file_name: str) -> list[str]:
    """Stripped lines, blank ones included so that they can be numbered."""
    try:
        return [line.strip() for line in content.decode(json.detect_encoding(content)).splitlines()]
    except UnicodeDecodeError as error:
        raise OxherdError(f"{file_name} is not UTF-8 text. Save it as UTF-8.") from error


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER

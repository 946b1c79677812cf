"""The files of a user's dataset, listed once."""

import codecs
import hashlib
import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from oxherd.data.images.suffixes import (
    IMAGE_SUFFIXES,
    TYPESCRIPT_SUFFIXES,
    UNREAD_IMAGE_SUFFIXES,
    UNREAD_VIDEO_SUFFIXES,
    VIDEO_SUFFIXES,
)
from oxherd.data.store.manifest import MANIFEST, UNFINISHED
from oxherd.errors import OxherdError
from oxherd.notices import notify
from oxherd.storage import locations
from oxherd.text import counted, valid_utf8

TABLE_SUFFIXES = (".csv", ".tsv")
ANNOTATION_SUFFIXES = (".json", ".xml", *TABLE_SUFFIXES)
LABEL_SUFFIXES = (*ANNOTATION_SUFFIXES, ".txt", ".yaml", ".yml", ".names", ".data", ".labels")
MAX_IMAGE_LABEL_BYTES = 16 * 2**20
IMAGES_FLAG = "--images (--dataset.images outside `prepare`)"
MEDIA_SUFFIXES = IMAGE_SUFFIXES + UNREAD_IMAGE_SUFFIXES + VIDEO_SUFFIXES + UNREAD_VIDEO_SUFFIXES
_IMAGE_FOLDER = re.compile(
    r"((jpeg)?images?|imgs?|photos|pictures|train(ing)?|val(id(ation)?)?|test)[\d_-]*", re.IGNORECASE
)
_DESCRIPTION = re.compile(r"imagesets|classes\.txt|.*\.names|data(set)?\.ya?ml", re.IGNORECASE)
_DATASET_FOLDER = re.compile(r"annot|label|(jpeg)?image|img|train|val|test", re.IGNORECASE)
_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "node_modules", "site-packages")

Suffixes = tuple[str, ...]


class File(NamedTuple):
    size: int
    version: str


class Source:
    """`root` is the folder that the user named. If they named a file, that is `chosen`, and `root` holds it.

    `top` is the dataset's folder. It lies above `root` if that holds only labels, as annotations/ does.
    """

    def __init__(self, location: str, ignore: Sequence[str] = (), images: str | None = None) -> None:
        self.location = location
        if not locations.exists(location):
            raise OxherdError(f"{location} does not exist. Give the dataset's folder, or its label or YAML file.")
        self.chosen = location if locations.filesystem(location).isfile(location) else None
        if self.chosen and not location.lower().endswith(LABEL_SUFFIXES):
            raise OxherdError(f"{location} is not a folder or a label file. If it is an archive, unpack it first.")
        self.root = posixpath.dirname(location) if self.chosen else location
        self.top = self.root
        self.image_folder = locations.absolute(images) if images else None
        self.files: dict[str, File] = {}
        self.folders: list[str] = []
        self._ignore = set(ignore)
        self.include(self.root)
        if self.image_folder:
            self._include_images(self.image_folder)
        elif not self.images() and not self.unread_images():
            self._find_images()

    @property
    def is_labels_only(self) -> bool:
        return self.top != self.root

    def include(self, folder: str) -> None:
        """Adds a folder's files, for label files that point outside the root."""
        if any(is_within(folder, listed) for listed in self.folders):
            return
        self.folders.append(folder)
        self._add(list_files(folder, MEDIA_SUFFIXES + LABEL_SUFFIXES, self._ignore))

    def include_enclosing_dataset(self) -> bool:
        """Takes in the dataset around a folder of labels, if one is there, and says whether it did.

        Only folders with the names usual in a dataset are listed, since the one above may be a whole home folder.
        """
        if self.is_labels_only or not self.candidates(*LABEL_SUFFIXES):
            return False
        folder = self.root
        for _ in range(2):
            folder, below = posixpath.split(folder)
            if folder in ("/", "s3:") or not (locations.is_remote(folder) or os.access(folder, os.R_OK)):
                break
            names = locations.contents_of(folder).keys() - {below}
            image_folders = set(filter(_IMAGE_FOLDER.fullmatch, names))
            if self.image_folder:
                is_described = below.lower().startswith(("annot", "label")) and any(map(_DESCRIPTION.fullmatch, names))
                is_dataset = is_described or posixpath.dirname(self.image_folder) == folder
            else:
                is_dataset = bool(image_folders)
            if not is_dataset:
                continue
            others = {f"{folder}/{name}" for name in {below, *names} - image_folders if not _DATASET_FOLDER.match(name)}
            found = list_files(folder, MEDIA_SUFFIXES + LABEL_SUFFIXES, self._ignore | others)
            if self.image_folder or any(path.lower().endswith(MEDIA_SUFFIXES) for path in found.keys() - self.files):
                self.top = folder
                self._add(found)
                return True
        return False

    def _find_images(self) -> None:
        parent = posixpath.dirname(self.root)
        is_annotation_file = self.chosen and self.chosen.lower().endswith(ANNOTATION_SUFFIXES)
        if is_annotation_file and any(_DATASET_FOLDER.match(name) for name in locations.contents_of(parent)):
            self.include(parent)  # as for annotations/train.json
            if self.images():
                self.top = parent
        if not self.candidates(".yaml", ".yml"):  # which say themselves where the images are
            self.include_enclosing_dataset()

    def _include_images(self, folder: str) -> None:
        if not locations.exists(folder) or locations.filesystem(folder).isfile(folder):
            raise OxherdError(f"There is no folder {folder}. Give {IMAGES_FLAG} the folder that holds the images.")
        self._add(list_files(folder, MEDIA_SUFFIXES, self._ignore))
        if not self.images() and not self.unread_images():
            raise OxherdError(f"There are no images in {folder}. Give {IMAGES_FLAG} the folder that holds them.")
        if _DATASET_FOLDER.match(posixpath.basename(self.root)) and not is_within(folder, self.root):
            self.include_enclosing_dataset()  # for the class names and split lists beside labels/

    def _add(self, found: dict[str, File]) -> None:
        found = {path: file for path, file in found.items() if not is_typescript(path)}
        self.files = dict(sorted((self.files | found).items()))

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [path for path in self.files if path.lower().endswith(suffixes)]

    def filled_folders(self) -> set[str]:
        """Those with a file. A table does not count, as most are logs and results that say nothing of the layout."""
        return {path.rpartition("/")[0] for path in self.files if not path.lower().endswith(TABLE_SUFFIXES)}

    def images(self) -> list[str]:
        return self._in_image_folder(self.with_suffix(*IMAGE_SUFFIXES))

    def unread_images(self) -> list[str]:
        return self._in_image_folder(self.with_suffix(*UNREAD_IMAGE_SUFFIXES))

    def videos(self) -> list[str]:
        others = LABEL_SUFFIXES + IMAGE_SUFFIXES + UNREAD_IMAGE_SUFFIXES
        return [path for path in self.files if not path.lower().endswith(others)]

    def _in_image_folder(self, paths: list[str]) -> list[str]:
        return [path for path in paths if is_within(path, self.image_folder)] if self.image_folder else paths

    def candidates(self, *suffixes: str) -> list[str]:
        """Files that may describe the whole dataset: the chosen one, or else those in the folder that was named."""
        if self.chosen:
            return [self.chosen] if self.chosen.lower().endswith(suffixes) else []
        return [path for path in self.with_suffix(*suffixes) if is_within(path, self.root)]

    def name(self, path: str) -> str:
        """A file as reports name it, the same wherever the dataset and its images live."""
        for folder in (self.top, self.image_folder):
            if folder and path.startswith(folder + "/"):
                return valid_utf8(path[len(folder) + 1 :])
        return valid_utf8(posixpath.relpath(path, self.top))

    def are_identical(self, paths: Sequence[str]) -> bool:
        if len({self.files[path].size for path in paths}) > 1:
            return False
        contents = locations.read_each(paths)
        first = next(contents)
        return all(content == first for content in contents)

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
            found = dict(_list_remote(folder, suffixes, ignore))
        else:
            found = dict(_list_local(folder, suffixes, ignore, ()))
    hidden = {path for path in found if posixpath.basename(path).startswith(".")}
    if media := sorted(filter(_may_be_media, hidden)):
        notify(f"Left out {counted(len(media), 'hidden photo or video file')}, such as {media[0]}.")
    return {path: file for path, file in found.items() if path not in hidden}


def _may_be_media(path: str) -> bool:
    """What macOS writes as ._photo.jpg holds only the photo's attributes."""
    name = posixpath.basename(path).lower()
    return name.endswith(MEDIA_SUFFIXES) and not name.startswith("._") and not is_typescript(path)


def _list_local(
    folder: str, suffixes: Suffixes, ignore: Set[str], above: tuple[str, ...]
) -> Iterator[tuple[str, File]]:
    real = os.path.realpath(folder)
    if any(is_within(parent, real) for parent in above):  # a link back up the tree
        return
    if above and folder in ignore:
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not _is_clutter(entry.name) or entry.is_file()]
    except PermissionError:
        if above and posixpath.basename(folder) == "lost+found":
            return
        raise
    if above and any(entry.name in (MANIFEST, UNFINISHED) for entry in entries):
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
        cluttered = any(_is_clutter(part) for part in path[len(folder) :].split("/")[:-1])
        if path.lower().endswith(suffixes) and not cluttered and not path.startswith(skipped):
            yield path, File(info["size"], info.get("ETag", ""))


def is_typescript(file: str) -> bool:
    """Text has no zero byte unless it is UTF-16, and a transport stream has one in its first packets."""
    if not file.lower().endswith(TYPESCRIPT_SUFFIXES):
        return False
    try:
        head = next(locations.read_each([file], head=4096))
    except OxherdError:  # reading it as a video reports that
        return False
    return bool(head) and (b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)))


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

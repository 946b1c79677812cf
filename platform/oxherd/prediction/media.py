"""What INPUT names: images and videos, local or on S3."""

import glob
import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from oxherd.data.images.suffixes import (
    UNREAD_IMAGE_SUFFIXES,
    UNREAD_VIDEO_SUFFIXES,
    VIDEO_SUFFIXES,
)
from oxherd.data.ingest.source import MEDIA_SUFFIXES, is_typescript, list_files
from oxherd.errors import OxherdError
from oxherd.storage import locations

_UNREAD = UNREAD_IMAGE_SUFFIXES + UNREAD_VIDEO_SUFFIXES


class Media(NamedTuple):
    root: str  # the deepest folder that holds the images and videos
    images: list[str]
    videos: list[str]
    unread: dict[str, str]  # the files of kinds that have no reader, and the reason to give for each

    def name(self, location: str) -> str:
        return location.removeprefix(self.root).lstrip("/")


def find_media(inputs: list[str], is_output: Callable[[str], bool]) -> Media:
    found: set[str] = set()
    for given in inputs:
        named = _files(given)
        files = [file for file in named if not is_output(file)]
        if not files:
            where = f"{given}, apart from annotated copies" if named else given
            raise OxherdError(
                f"No images or videos at {where}. Give a file, a folder, a quoted glob or an s3:// prefix."
            )
        found.update(files)
    unread = {file: _why_unread(file) for file in sorted(found) if file.lower().endswith(_UNREAD)}
    ordered = sorted(found.difference(unread))
    root = posixpath.commonprefix(ordered).rpartition("/")[0]
    videos = [file for file in ordered if file.lower().endswith(VIDEO_SUFFIXES)]
    return Media(root, sorted(found.difference(videos, unread)), videos, unread)


def _why_unread(file: str) -> str:
    suffix = "." + file.rpartition(".")[2].lower()
    return f"{suffix} files are not read. Convert it to {'MP4' if suffix in UNREAD_VIDEO_SUFFIXES else 'JPEG or PNG'}"


def _files(given: str) -> list[str]:
    """A file that is named outright is taken whatever it is called."""
    location = locations.absolute(given)
    system = locations.filesystem(location)
    with locations.explained("list", location):
        if system.isfile(location):
            return [location]
        if system.exists(location):
            files = list(list_files(location, MEDIA_SUFFIXES))
        elif locations.is_remote(location):  # a prefix need not end at a slash
            pattern = location if glob.has_magic(location) else f"{location}*"
            files = [locations.S3 + file for file in system.glob(pattern)]
        else:  # relative to the working folder, whose own name is no pattern
            files = list(map(locations.absolute, glob.glob(str(Path(given).expanduser()), recursive=True)))  # noqa: PTH207
    return [file for file in files if file.lower().endswith(MEDIA_SUFFIXES) and not is_typescript(file)]

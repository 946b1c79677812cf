"""What INPUT names: images and videos, local or on S3."""

import glob
import posixpath
from pathlib import Path
from typing import NamedTuple

from oxherd import locations
from oxherd.data.source import is_within, list_files
from oxherd.data.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from oxherd.errors import OxherdError


class Media(NamedTuple):
    root: str  # the deepest folder that holds them all
    images: list[str]
    videos: list[str]

    def name(self, location: str) -> str:
        return location.removeprefix(self.root).lstrip("/")


def find_media(inputs: list[str], leave_out: Path) -> Media:
    """`leave_out` is where annotated copies go."""
    ours, found = str(leave_out.resolve()), set()
    for given in inputs:
        named = _files(given)
        files = [file for file in named if locations.is_remote(file) or not is_within(str(Path(file).resolve()), ours)]
        if not files:
            where = given + f", outside {leave_out}" * bool(named)
            raise OxherdError(
                f"No images or videos at {where}. Give a file, a folder, a quoted glob or an s3:// prefix."
            )
        found.update(files)
    ordered = sorted(found)
    root = posixpath.commonprefix(ordered).rpartition("/")[0]
    videos = [file for file in ordered if file.lower().endswith(VIDEO_SUFFIXES)]
    return Media(root, sorted(found.difference(videos)), videos)


def _files(given: str) -> list[str]:
    """A file that is named outright is taken whatever it is called."""
    location = locations.absolute(given)
    system, scheme = locations.filesystem(location), locations.S3 * locations.is_remote(location)
    with locations.explained("list", location):
        if system.isfile(location):
            return [location]
        if system.exists(location):
            return list(list_files(location, IMAGE_SUFFIXES + VIDEO_SUFFIXES))
        if scheme:  # a prefix need not end at a slash
            files = [scheme + file for file in system.glob(location if glob.has_magic(location) else f"{location}*")]
        else:  # relative to the working folder, whose own name is no pattern
            files = list(map(locations.absolute, glob.glob(str(Path(given).expanduser()), recursive=True)))  # noqa: PTH207
    return [file for file in files if file.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES)]

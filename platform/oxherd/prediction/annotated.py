"""The folder of annotated copies: what each is called, and which of the files there Oxherd wrote.

Only those are ever removed. Each is recorded with its checksum, so one that the user changed is the user's.
"""

import hashlib
import itertools
import json
import os
import posixpath
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oxherd.data.ingest.source import is_within
from oxherd.prediction.media import Media
from oxherd.storage import locations

ANNOTATED, COPIES = "annotated", "annotated.jsonl"
_UNFINISHED = ".video.partial"


class AnnotatedCopies:
    def __init__(self, out: Path) -> None:
        self._folder, self._record = out / ANNOTATED, out / COPIES
        self._real_folder = os.path.realpath(self._folder)
        self._checksums = self._read_record()  # of earlier jobs' copies, by real path
        self._names: dict[str, str] = {}

    def is_copy(self, location: str) -> bool:
        """Whether this is an earlier job's copy, as that job left it."""
        if not self._checksums or locations.is_remote(location):
            return False
        checksum = self._checksums.get(os.path.realpath(location))
        with suppress(OSError):
            return checksum is not None and checksum == _checksum(Path(location))
        return False

    def write_image(self, media: Media, location: str, jpeg: bytes) -> None:
        locations.write(self._record_copy(media, location, hashlib.sha256(jpeg).hexdigest()), jpeg, durable=False)

    @contextmanager
    def writing_video(self, media: Media, location: str) -> Iterator[Path]:
        """Gives a file to fill. If it exists afterwards, it becomes the copy."""
        unfinished = self._folder / _UNFINISHED
        unfinished.unlink(missing_ok=True)
        try:
            yield unfinished
            if unfinished.exists():
                copy = self._record_copy(media, location, _checksum(unfinished))
                copy.parent.mkdir(parents=True, exist_ok=True)
                unfinished.replace(copy)
        finally:
            unfinished.unlink(missing_ok=True)

    def _record_copy(self, media: Media, location: str, checksum: str) -> Path:
        """The earlier copies go only now, so a job that can read nothing loses nothing."""
        if not self._names:
            self._remove_earlier()
            self._folder.mkdir(parents=True, exist_ok=True)
            self._names = _CopyNamer(self._folder).name_all(media)
        with self._record.open("a") as record:
            print(json.dumps({"image": location, "copy": self._names[location], "sha256": checksum}), file=record)
        return self._folder / self._names[location]

    def _remove_earlier(self) -> None:
        for path in map(Path, filter(self.is_copy, self._checksums)):
            path.unlink()
            with suppress(OSError):  # it holds more
                while str(path := path.parent) != self._real_folder:
                    path.rmdir()
        self._record.unlink(missing_ok=True)

    def _read_record(self) -> dict[str, str]:
        checksums = {}
        with suppress(FileNotFoundError, NotADirectoryError), self._record.open("rb") as record:
            for line in record:
                with suppress(ValueError, KeyError, TypeError):  # as when a job was killed in the middle of a line
                    entry = json.loads(line)
                    checksums[posixpath.normpath(posixpath.join(self._real_folder, entry["copy"]))] = entry["sha256"]
        checksums = checksums or {str(path): _checksum(path) for path in _unrecorded_copies(self._folder)}
        return {path: checksum for path, checksum in checksums.items() if is_within(path, self._real_folder)}


def _unrecorded_copies(folder: Path) -> list[Path]:
    """Oxherd 0.1.0 kept no record. Its copies are named after the job's inputs, and were written while it ran."""
    summary_file, copies = folder.with_name("summary.json"), []
    with suppress(OSError, ValueError, KeyError, TypeError):
        summary = json.loads(summary_file.read_bytes())
        if "left_out" in summary or not folder.is_dir():  # every later version writes that key
            return []
        with folder.with_name("detections.jsonl").open("rb") as lines:
            suffixes = {line["image"]: ".mp4" if "frame" in line else ".jpg" for line in map(json.loads, lines)}
        root = posixpath.commonprefix([*suffixes, *summary["failed"]]).rpartition("/")[0]
        for location, suffix in suffixes.items():
            path = (folder / (location.removeprefix(root).lstrip("/").removesuffix(suffix) + suffix)).resolve()
            if path.is_file() and abs(summary_file.stat().st_mtime - path.stat().st_mtime) < summary["seconds"] + 2:
                copies.append(path)
    return copies


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _CopyNamer:
    """A copy has its input's path below the common folder, with `.jpg` or `.mp4` added unless it ends so.

    A name that is too long or taken gets a tag. Names that differ in case or in the coding of an accent count as one,
    as they do on macOS and Windows.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._most_bytes = folder, min(os.pathconf(folder, "PC_NAME_MAX"), 255)
        self._taken: set[str] = set()
        self._subfolders = {"": ""}  # the inputs' -> the copies'

    def name_all(self, media: Media) -> dict[str, str]:
        suffixes = dict.fromkeys(media.images, ".jpg") | dict.fromkeys(media.videos, ".mp4")
        # Folders choose first, then the files whose names need no change.
        subfolders = {location: self._subfolder(posixpath.dirname(media.name(location))) for location in suffixes}
        names = {}
        for location in sorted(suffixes, key=lambda location: not location.endswith(suffixes[location])):
            stem = posixpath.basename(location).removesuffix(suffixes[location])
            names[location] = self._claim(subfolders[location], stem, suffixes[location])
        return names

    def _subfolder(self, path: str) -> str:
        if path not in self._subfolders:
            above, _, name = path.rpartition("/")
            parent = self._subfolder(above)
            is_name = name not in ("", ".", "..")  # an S3 key may hold those
            self._subfolders[path] = self._claim(parent, name, "") if is_name else parent
        return self._subfolders[path]

    def _claim(self, parent: str, stem: str, suffix: str) -> str:
        """Without a suffix it is a folder, which may be one that is there already."""
        for name in self._spellings(stem, suffix):
            path = posixpath.join(parent, name)
            key, place = unicodedata.normalize("NFC", path).casefold(), self._folder / path
            if len(os.fsencode(name)) > self._most_bytes or key in self._taken:
                continue
            if not os.path.lexists(place) or (not suffix and place.is_dir() and not place.is_symlink()):
                break
        self._taken.add(key)
        return path

    def _spellings(self, stem: str, suffix: str) -> Iterator[str]:
        yield stem + suffix
        for attempt in itertools.count():
            ending = f"-{hashlib.sha256(os.fsencode(f'{stem}/{attempt}')).hexdigest()[:8]}{suffix}"
            yield os.fsencode(stem)[: self._most_bytes - len(ending)].decode(errors="ignore") + ending

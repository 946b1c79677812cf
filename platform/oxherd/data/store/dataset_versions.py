"""The versions that a prepared folder has held. A replaced one keeps its files while a run may still read them.

On a disk, a reader holds a shared lock on its version's lock file, which needs no right to write. S3 has no locks, so
there a replaced version stays for a fixed time. The last one stays that long on a disk too, because not every shared
disk shows one machine's locks to another.
"""

import fcntl
import hashlib
import os
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from oxherd.data.store.manifest import SHARD_NAME, SIDE_FILE_NAME, Manifest
from oxherd.storage import locations
from oxherd.storage.file_locks import remove_unless_locked

FOLDER = ".oxherd-versions"
KEPT_SECONDS = 30 * 24 * 3600
FILE_NAME = f"{SHARD_NAME}|{SIDE_FILE_NAME}"
"""Fits every name that `files_of` can give."""


def files_of(manifest: Manifest) -> frozenset[str]:
    """The files that a reader of this manifest opens. Each is named by its content, so versions share them."""
    splits = manifest.splits.values()
    side_files = (name for split in splits for name in split.side_files)
    return frozenset([*(shard.name for split in splits for shard in split.shards), *side_files])


class ReplacedVersion(BaseModel):
    at: float  # seconds since 1970
    files: list[str]


class VersionLock:
    """While this object lives, or a copy of it in any process, preparing again leaves the version's files in place."""

    def __init__(self, folder: str, version: str) -> None:
        self._lock_file = None if locations.is_remote(folder) else f"{folder}/{FOLDER}/{version}.lock"
        self._acquire()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._acquire()

    def _acquire(self) -> None:
        if self._lock_file:
            with suppress(OSError):  # without the file or without locks, the version is kept by time
                descriptor = os.open(self._lock_file, os.O_RDONLY)
                weakref.finalize(self, os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_SH)


def record_replacement(folder: str, earlier: Manifest | None, manifest: Manifest) -> None:
    """To be called just before `manifest` takes the place of `earlier`."""
    if earlier and version_of(earlier) != version_of(manifest):
        record = ReplacedVersion(at=time.time(), files=sorted(files_of(earlier)))
        locations.write(f"{folder}/{FOLDER}/{version_of(earlier)}.json", record.model_dump_json().encode())
    lock_file = f"{folder}/{FOLDER}/{version_of(manifest)}.lock"
    if not locations.is_remote(folder) and not locations.exists(lock_file):  # a new file would have no holders
        locations.write(lock_file, b"")


def files_still_read(folder: str, current: Manifest) -> set[str]:
    """Those of the replaced versions that may have a reader. The other versions are forgotten."""
    records: dict[str, ReplacedVersion] = {}
    for name in locations.contents_of(f"{folder}/{FOLDER}"):
        if name.endswith(".json") and (key := name.removesuffix(".json")) != version_of(current):
            stem = f"{folder}/{FOLDER}/{key}"
            with suppress(ValueError):  # damaged, and so of no use
                records[stem] = ReplacedVersion.model_validate_json(locations.read(f"{stem}.json"))
    last = max(records, key=lambda stem: records[stem].at, default=None)
    files: set[str] = set()
    for stem, record in records.items():
        is_recent = time.time() - record.at < KEPT_SECONDS
        if (is_recent and stem == last) or not _remove_if_unused(f"{stem}.lock", is_recent):
            files.update(record.files)
        else:
            locations.remove(f"{stem}.json")
    return files


def _remove_if_unused(lock_file: str, is_recent: bool) -> bool:
    """False if the version has a reader, or if that cannot be told and it was replaced lately."""
    if not locations.is_remote(lock_file):
        with suppress(OSError):
            return remove_unless_locked(Path(lock_file))
    return not is_recent


def version_of(manifest: Manifest) -> str:
    return hashlib.sha256(" ".join(sorted(files_of(manifest))).encode()).hexdigest()[:16]

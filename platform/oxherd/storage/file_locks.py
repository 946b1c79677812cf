"""Locks on files, which the kernel drops however their holder ends.

NFS locks no folder, and gives an exclusive lock only on a file that is open for writing.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from oxherd.storage import locations


def remove_unless_locked(path: Path) -> bool:
    """Whether it was removed. A reader keeps a file by holding a shared lock on it."""
    with _open_to_lock(path, "r+b") as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink()
        return True
    return False


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Waits for its turn. The file and its folder are made if need be, and the file is gone afterwards."""
    with locations.explained("write to", path.parent):
        while (file := _wait_for(path)) is None:
            pass
    with file:
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def _wait_for(path: Path) -> BinaryIO | None:
    """None if the holder before removed the file meanwhile, so that a lock on it would keep nobody out."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = _open_to_lock(path, "ab")
    with suppress(OSError):  # some file systems have no locks at all
        fcntl.flock(file, fcntl.LOCK_EX)
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file
    file.close()
    return None


def _open_to_lock(path: Path, mode: Literal["r+b", "ab"]) -> BinaryIO:
    try:
        return path.open(mode)
    except PermissionError:
        if not path.exists():
            raise
        return path.open("rb")  # another user's, which a local disk locks all the same

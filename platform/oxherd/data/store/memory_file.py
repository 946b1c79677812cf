"""Files in memory that have no name on any disk. Linux only."""

import ctypes
import fcntl
import os
import re
import tempfile
from contextlib import suppress
from io import FileIO
from pathlib import Path

from oxherd.storage import locations

CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
_HOLDER = re.compile(r"^(/proc/\d+/fd/\d+) (.+)$", re.MULTILINE)  # a descriptor, and the name of its file


def memory_file(name: str) -> FileIO:
    """It takes no space in /dev/shm, and the kernel frees it with the last process that holds it."""
    # Not `os.memfd_create`, which conda's builds of Python lack.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return FileIO(descriptor, "r+")


def shared_memory_file(name: str) -> FileIO:
    """The file of that name that another process of this user's holds, or else a new one.

    Every holder lists its descriptor, so the file is found while any one of them lives. The kernel lets no other user
    open those descriptors.
    """
    path = _holders_path()
    with locations.explained("write to", path):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with os.fdopen(descriptor, "r+", errors="replace") as listing:
        fcntl.flock(listing, fcntl.LOCK_EX)
        holders = {link: held for link, held in _HOLDER.findall(listing.read()) if _leads_to(link, held)}
        reopened = (_reopen(link, name) for link, held in holders.items() if held == name)
        file = next(filter(None, reopened), None) or memory_file(name)
        holders[_link_to(file)] = name
        listing.seek(0)
        listing.writelines(f"{link} {held}\n" for link, held in holders.items())
        listing.truncate()
    return file


def _holders_path() -> Path:
    """Containers may share a temporary folder, but each numbers its own processes."""
    namespace = Path("/proc/self/ns/pid").stat().st_ino
    return Path(tempfile.gettempdir(), f"oxherd-memory-files-{os.getuid()}-{namespace}")


def _reopen(link: str, name: str) -> FileIO | None:
    """None if its holder has closed it meanwhile, and perhaps given its number to another file."""
    with suppress(OSError):
        file = FileIO(link, "r+")
        if _leads_to(_link_to(file), name):
            return file
        file.close()
    return None


def _link_to(file: FileIO) -> str:
    return f"/proc/{Path('/proc/self').readlink()}/fd/{file.fileno()}"


def _leads_to(link: str, name: str) -> bool:
    with suppress(OSError):
        return Path(link).readlink() == Path(f"/memfd:{name} (deleted)") and Path(link).stat().st_uid == os.getuid()
    return False

"""Files in memory that have no name on any disk. Linux only."""

import ctypes
import os
from io import FileIO

CLOSE_ON_EXEC = 1  # MFD_CLOEXEC


def memory_file(name: str) -> FileIO:
    """It takes no room in /dev/shm, and the kernel frees it with the last process that holds it."""
    # Not `os.memfd_create`, which conda's builds of Python lack.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return FileIO(descriptor, "r+")

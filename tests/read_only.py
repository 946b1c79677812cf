import os
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def read_only(folder):
    """Root may write anywhere, except to a file system that is mounted read-only."""
    is_root = os.geteuid() == 0
    lock = ["mount", "--bind", "-o", "ro", folder, folder] if is_root else ["chmod", "-R", "a-w", folder]
    if subprocess.run(lock).returncode:
        pytest.skip("needs the right to mount a folder")
    try:
        yield
    finally:
        subprocess.run(["umount", folder] if is_root else ["chmod", "-R", "u+w", folder], check=True)

"""Which code a run was made with."""

import functools
import hashlib
import shutil
import subprocess

import oxherd
from oxherd.packages import PACKAGES


@functools.cache
def code_version() -> str:
    """The release, and a hash of the source, which also tells uncommitted edits and uploaded copies apart."""
    digest = hashlib.sha256()
    for package in PACKAGES:
        for path in sorted(package.rglob("*.py")):
            digest.update(path.read_bytes())
    return f"{oxherd.__version__}+{digest.hexdigest()[:12]}"


@functools.cache
def git_commit() -> str | None:
    """Only when running from a checkout: an installed copy may lie inside some other project's repository."""

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=PACKAGES[0], capture_output=True, text=True).stdout.strip()

    return git("rev-parse", "HEAD") if shutil.which("git") and git("ls-files", "__init__.py") else None

"""What was found in a dataset, said by the first command that uses it."""

import hashlib
from contextlib import suppress

from oxherd.data.dataset import Dataset
from oxherd.data.ingest.data_report import notices
from oxherd.data.store.manifest import REPORT_TEXT
from oxherd.notices import is_verbose
from oxherd.storage.folders import Storage
from oxherd.terminal.console import say, warn
from oxherd.text import printable

SHOWN = ".notices-shown"  # a folder in the storage, with an empty file for each dataset


def show_notices_once(dataset: Dataset, storage: Storage, name: str = "") -> None:
    """Once for each storage and each version of the data. `name` tells one source from another."""
    lines = notices(dataset)
    mark = storage.local / SHOWN / hashlib.sha256(repr((dataset.fingerprint, lines)).encode()).hexdigest()[:16]
    if not lines or (mark.exists() and not is_verbose()):
        return
    for line in lines:
        warn(f"{printable(name)}: {line}" if name else line)
    with suppress(OSError):  # a storage that is read-only, or not there, remembers nothing
        mark.parent.mkdir(exist_ok=True)
        mark.touch()
        say(f"Later commands will not repeat this. The full list is in {dataset.location}/{REPORT_TEXT}.", "dim")

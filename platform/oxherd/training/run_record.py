"""A run's folder remembers what it was started with, so that its name can continue it and can never overwrite it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from oxherd.config.keys import PLACEMENT_KEYS, Settings
from oxherd.errors import OxherdError
from oxherd.files import write_atomically
from oxherd.training.events import Finished

FORMAT_VERSION = 1
FILE = "run.json"

# A run may continue on other hardware. Its data may move too, and is compared by its fingerprint.
MAY_CHANGE = {*PLACEMENT_KEYS, "precision", "optim.accumulate", "log_every", "data", "dataset.format"}


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    run_id: str  # in MLflow
    settings: Settings
    fingerprint: str
    finished: Finished | None = None

    def save(self, folder: Path) -> None:
        write_atomically(folder / FILE, self.model_dump_json(indent=2).encode())


@contextmanager
def claim_run(folder: Path, settings: Settings, fingerprint: str) -> Iterator[RunRecord | None]:
    """Hold the folder for this process. Gives its record, if the run was started before."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise OxherdError(f"The run {folder.name} is training in another process. Choose another --name.") from None
    with lock:
        yield _read_matching(folder, settings, fingerprint) if (folder / FILE).exists() else None


def _read_matching(folder: Path, settings: Settings, fingerprint: str) -> RunRecord:
    try:
        record = RunRecord.model_validate_json((folder / FILE).read_bytes())
    except ValidationError as error:
        raise OxherdError(f"{folder / FILE} is damaged. Choose another --name.") from error
    if record.format_version > FORMAT_VERSION:
        raise OxherdError(f"The run {folder.name} was started by a newer Oxherd. Upgrade to continue it.")
    differences = ["the dataset's content changed"] * (record.fingerprint != fingerprint) + [
        f"{key} was {record.settings[key]} and is now {value}"
        for key, value in settings.items()
        if key not in MAY_CHANGE and record.settings.get(key, value) != value
    ]
    if differences:
        raise OxherdError(
            f"A run called {folder.name} exists, and differs: {'; '.join(differences)}. "
            "Repeat its settings to continue it, or choose another --name."
        )
    return record

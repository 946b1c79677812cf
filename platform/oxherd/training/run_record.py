"""A run's folder remembers what it was started with, so that its name can continue it and can never overwrite it."""

from pydantic import BaseModel

from oxherd import locations
from oxherd.config.keys import PLACEMENT_KEYS, Settings
from oxherd.data.versioned import parse_versioned
from oxherd.errors import OxherdError
from oxherd.training.events import Finished

FORMAT_VERSION = 2
RECORD_FILE = "run.json"

# A run may continue on other hardware. Its data may move too, and is compared by its fingerprint.
MAY_CHANGE = {
    *PLACEMENT_KEYS,
    "precision",
    "optim.accumulate",
    "dataset.cache_gb",
    "log_every",
    "data",
    "dataset.format",
}


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    settings: Settings
    fingerprint: str
    run_ids: list[str] = []  # in MLflow: one for each store that the run has been tracked in
    finished: Finished | None = None

    def save(self, folder: str) -> None:
        locations.write(f"{folder}/{RECORD_FILE}", self.model_dump_json(indent=2).encode())


def read_record(folder: str) -> RunRecord | None:
    if not locations.exists(file := f"{folder}/{RECORD_FILE}"):
        return None
    record = parse_versioned(RunRecord, locations.read(file), file, "Choose another --name.")
    if record.format_version < FORMAT_VERSION:  # it has no checkpoint that this can read, and would be overwritten
        raise OxherdError(f"{folder} is in an older format. Its models still load. Choose another --name.")
    return record


def open_record(folder: str, settings: Settings, fingerprint: str) -> RunRecord:
    """The folder's own, which must match, or a new one that is not saved yet."""
    record = read_record(folder) or RunRecord(settings=settings, fingerprint=fingerprint)
    differences = ["the dataset's content changed"] * (record.fingerprint != fingerprint) + [
        f"{key} was {record.settings[key]} and is now {value}"
        for key, value in settings.items()
        if key not in MAY_CHANGE and record.settings.get(key, value) != value
    ]
    if differences:
        raise OxherdError(
            f"A run called {locations.name_of(folder)} exists, and differs: {'; '.join(differences)}. "
            "Repeat its settings to continue it, or choose another --name."
        )
    return record

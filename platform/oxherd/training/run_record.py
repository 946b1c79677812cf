"""A run's folder remembers what it was started with, so that its name can continue it and can never overwrite it."""

import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress

from pydantic import BaseModel

from oxherd.config.keys import PLACEMENT_KEYS, Settings, as_settings
from oxherd.config.schema import Config
from oxherd.errors import OxherdError
from oxherd.storage import locations
from oxherd.storage.versioned import parse_versioned
from oxherd.training.events import Finished
from oxherd.training.parent import Parent

FORMAT_VERSION = 3
OLDEST_FORMAT = 2
RECORD_FILE = "run.json"
WEIGHTS_HASH = "the weights' hash"

# A run may continue on other hardware. Its data and its weights may move too, and are compared by their content.
MAY_CHANGE = {
    *PLACEMENT_KEYS,
    "precision",
    "optim.accumulate",
    "dataset.cache_gb",
    "log_every",
    "data",
    "dataset.format",
    "dataset.images",
    "weights",
}
BEFORE_IT_WAS_A_SETTING = {
    "tile": 0,
    "evaluate.average_boxes": False,
    "augment.oversample": 0.0,
    "augment.aim_prob": 0.0,
}
REVISED_DEFAULTS = ("evaluate.average_boxes", "augment.oversample")


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    settings: Settings
    fingerprint: str
    run_ids: list[str] = []  # in MLflow: one for each store that the run has been tracked in
    finished: Finished | None = None  # format 2 only, which has no ending file
    parent: Parent | None = None
    left_out: dict[str, list[int]] | None = None  # by split, the stored rows that its starting weights had seen

    @property
    def is_from_first_release(self) -> bool:
        return self.format_version == OLDEST_FORMAT

    @property
    def predates_revised_defaults(self) -> bool:
        return any(key not in self.settings for key in REVISED_DEFAULTS)

    @property
    def earlier_defaults(self) -> Settings:
        """Its values of the settings whose defaults a later release has changed. A continued run keeps them."""
        keys = (*REVISED_DEFAULTS, "augment.flip_prob") if self.is_from_first_release else REVISED_DEFAULTS
        return {key: (BEFORE_IT_WAS_A_SETTING | self.settings)[key] for key in keys}

    def differences(self, settings: Settings, fingerprint: str) -> list[str]:
        """Those that keep a command from continuing this run."""
        changes = self.changes(settings).items()
        found = [f"{key} was {before} and is now {settings[key]}" for key, before in changes]
        return found if self.fingerprint == fingerprint else ["the dataset's content changed", *found]

    def changes(self, settings: Settings) -> Settings:
        """The earlier value of each setting that differs, and must not."""
        # A run in format 2 has no hash of its weights, so only their spelling can be compared.
        may_change = MAY_CHANGE if WEIGHTS_HASH in self.settings else MAY_CHANGE - {"weights"}
        before = BEFORE_IT_WAS_A_SETTING | self.settings
        return {
            key: before[key]
            for key, value in settings.items()
            if key not in may_change and _as_stored(before.get(key, value)) != _as_stored(value)
        }

    def save(self, folder: str) -> None:
        locations.write(f"{folder}/{RECORD_FILE}", self.model_dump_json(indent=2).encode())


def identity_of(config: Config) -> Settings:
    """What must stay the same for a run or a sweep to continue, apart from its data and its weights."""
    custom = config.augment.custom
    return as_settings(config) | ({"the hash of augment.custom": custom.code_hash()} if custom else {})


def read_record(folder: str) -> RunRecord | None:
    if not locations.exists(file := f"{folder}/{RECORD_FILE}"):
        return None
    record = parse_versioned(RunRecord, locations.read(file), file, "Choose another --name.")
    if record.format_version < OLDEST_FORMAT:  # it has no checkpoint that this can read, and would be overwritten
        raise OxherdError(f"{folder} is in an older format. Its models still load. Choose another --name.")
    return record


def records_in(*parents: str) -> Iterator[tuple[str, RunRecord]]:
    """The name and record of each run in these folders. Those that cannot be read are passed over."""
    for parent in parents:
        for name in locations.contents_of(parent):
            with suppress(OxherdError):
                if record := read_record(f"{parent}/{name}"):
                    yield name, record


def open_record(
    folder: str,
    settings: Settings,
    fingerprint: str,
    parent: Parent | None = None,
    given: Collection[str] = (),
    best: str = "",
    left_out: dict[str, list[int]] | None = None,
) -> RunRecord:
    """The folder's own, which must match, or a new one that is not saved yet.

    A refusal is worded from the keys that the user has `given`, and names the folder of the run's `best` model.
    """
    record = read_record(folder) or RunRecord(
        settings=settings, fingerprint=fingerprint, parent=parent, left_out=left_out
    )
    if not (differences := record.differences(settings, fingerprint)):
        return record
    # The recipe fits the settings in groups, such as optim.lr, to the others and to the data. So they are no cause.
    causes = {key: value for key, value in settings.items() if key in given or "." not in key}
    differences = record.differences(causes, fingerprint) or differences
    advice = "Repeat its settings to continue it, or choose another --name."
    earlier_epochs = record.changes(causes).get("epochs")
    if earlier_epochs and earlier_epochs < settings["epochs"] and best and locations.contents_of(best):
        advice = (
            "A run cannot be made longer, because its learning rate follows a schedule over all its epochs. To go on "
            f"from its best model, pass --weights {shlex.quote(best)} and another --name. "
            "Another --name alone starts again."
        )
    raise OxherdError(
        f"A run called {locations.name_of(folder)} exists, and differs: {'; '.join(differences)}. {advice}"
    )


def _as_stored(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value

"""The record of a run that has ended. From then on it holds the metric history, as the checkpoint did before."""

from typing import Literal

from pydantic import BaseModel

from oxherd.config.keys import Settings
from oxherd.model.folder import read_model_info
from oxherd.storage import locations
from oxherd.storage.versioned import parse_versioned
from oxherd.training.checkpoint import read_history
from oxherd.training.events import Measured
from oxherd.training.job import BEST, ENDING_FILE
from oxherd.training.run_record import FORMAT_VERSION, RunRecord

FinalState = Literal["finished", "pruned", "failed"]


class Ending(BaseModel):
    format_version: int = FORMAT_VERSION  # the run's or the sweep's
    state: FinalState
    error: str | None = None
    steps: int
    train_seconds: float | None
    best: dict[str, float]
    test: dict[str, float] | None = None
    history: list[Measured]
    placement: Settings = {}
    number: int | None = None  # of a trial
    seed: int | None = None  # of a trial's rerun


def read_ending(file: str) -> Ending:
    return parse_versioned(Ending, locations.read(file), file, "Delete it, and repeat the command.")


def ending_of_run(folder: str, record: RunRecord) -> Ending | None:
    """None unless the run has finished. Format 2 says that in the run's record."""
    if locations.exists(file := f"{folder}/{ENDING_FILE}"):
        return read_ending(file)
    if finished := record.finished:
        best, history = read_model_info(f"{folder}/{BEST}").metrics, read_history(folder)
        return Ending(
            state="finished", steps=finished.step, train_seconds=finished.train_seconds, best=best, history=history
        )
    return None

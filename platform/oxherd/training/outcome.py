"""How an attempt at a run ends, whatever executed it."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from enum import Enum, auto

from oxherd.errors import OxherdError, StorageFailure
from oxherd.evaluation.metrics import Scores
from oxherd.training.events import Event, Finished

Attempt = Generator[Event | None, None, None]
"""The loop's events. None is a sign of life, from an executor whose workers may be silent for long."""

WORKER_DIED = "A worker was lost, most often with its node or from a lack of memory."


class Diverged(OxherdError):
    """The loss stopped being finite, and stayed so."""


class WorkerLost(OxherdError):
    """A failure that starting again from the last checkpoint may cure."""


class End(Enum):
    FINISHED = auto()
    STOPPED = auto()  # on request, with a checkpoint
    DRAINED = auto()  # the same, to leave a node that is being taken away
    DIVERGED = auto()  # the one failure that is certainly the config's own
    LOST = auto()  # a process, a device or a node
    STORAGE_FAILED = auto()  # such as a full disk, which every other run would meet too
    FAILED = auto()


@dataclass(frozen=True)
class Outcome:
    end: End
    error: str | None = None
    test_scores: Scores | None = None

    @classmethod
    def of(cls, error: Exception) -> "Outcome":
        if not isinstance(error, OxherdError):
            return cls(End.FAILED, f"{type(error).__name__}: {error}")
        ends = {Diverged: End.DIVERGED, WorkerLost: End.LOST, StorageFailure: End.STORAGE_FAILED}
        return cls(next((end for kind, end in ends.items() if isinstance(error, kind)), End.FAILED), str(error))


def with_outcome(attempt: Attempt) -> Generator[Event | Outcome | None, None, None]:
    """The outcome comes last. A bug is raised as it is, so that a debugger finds its frames."""
    end = End.STOPPED
    try:
        with closing(attempt):
            for event in attempt:
                if isinstance(event, Finished):
                    end = End.FINISHED
                yield event
    except OxherdError as error:
        yield Outcome.of(error)
    else:
        yield Outcome(end)

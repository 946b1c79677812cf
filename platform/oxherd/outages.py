"""Waiting for a service to come back."""

import time
from collections.abc import Callable
from typing import TypeVar

from oxherd.errors import StorageFailure, Unavailable

T = TypeVar("T")

LONGEST_PAUSE_SECONDS = 5.0


def outlast(action: Callable[[], T], minutes: float, notify: Callable[[str], None] = lambda text: None) -> T:
    """Repeat the action for as long as it is `Unavailable`, up to that many minutes."""
    deadline, pause = None, 0.25
    while True:
        try:
            return action()
        except Unavailable as error:
            if deadline is None:
                deadline = time.monotonic() + 60 * minutes
                notify(f"{error} Trying again for up to {minutes:g} minutes.")
            if time.monotonic() >= deadline:
                raise StorageFailure(f"{error} Gave up after {minutes:g} minutes (--outage-minutes).") from error
        time.sleep(pause := min(2 * pause, LONGEST_PAUSE_SECONDS))

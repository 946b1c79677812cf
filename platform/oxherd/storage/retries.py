"""Waiting for a service to come back. How long is set once for the whole process, threads and forks included."""

import functools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from oxherd.errors import StorageFailure, Unavailable
from oxherd.notices import notify

LONGEST_PAUSE_SECONDS = 5.0
SECONDS_BETWEEN_NOTICES = 30  # several threads meet one outage


@dataclass(eq=False)
class _Policy:
    minutes: float
    tell: Callable[[str], None]
    told_at: float = -math.inf


_policies: list[_Policy] = []


@contextmanager
def waiting_out_outages(minutes: float, tell: Callable[[str], None] = notify) -> Iterator[None]:
    """Outside this, an outage raises `Unavailable` at once, which suits a command that has no work to lose."""
    _policies.append(policy := _Policy(minutes, tell))
    try:
        yield
    finally:
        _policies.remove(policy)


def outage_minutes() -> float:
    return _policies[-1].minutes if _policies else 0


def retried[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Repeats the function for as long as it is `Unavailable`. It must be safe to repeat."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        started, pause = time.monotonic(), 0.25
        while True:
            try:
                return function(*arguments, **keywords)
            except Unavailable as error:
                if not _policies:
                    raise
                policy, now = _policies[-1], time.monotonic()
                if now - started >= 60 * policy.minutes:
                    gave_up = f"Gave up after {policy.minutes:g} minutes (--outage-minutes)."
                    raise StorageFailure(f"{error} {gave_up}") from error
                if policy.told_at < started - SECONDS_BETWEEN_NOTICES:
                    policy.told_at = now
                    policy.tell(f"{error} Trying again for up to {policy.minutes:g} minutes.")
            time.sleep(pause := min(2 * pause, LONGEST_PAUSE_SECONDS))

    return call

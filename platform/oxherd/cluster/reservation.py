"""Asking the cluster for room. That makes an autoscaler add nodes, and holds them against other jobs."""

import threading
import time
from collections.abc import Generator
from contextlib import closing

import ray

from oxherd.notices import notify
from oxherd.text import counted
from oxherd.training.events import Notice

POLL_SECONDS = 0.25
SECONDS_TO_SETTLE = 3  # Ray tries a waiting group again every second, so one that fits is placed by then
SECONDS_TO_FIND_ROOM = 5  # which includes Ray taking back the resources of the workers before


class Reservation:
    """Of `together` workers at once, so that two waiting runs never each hold a part, and of `singly` more."""

    def __init__(self, resources: dict[str, float], together: int = 0, singly: int = 0) -> None:
        self._sizes = [size for size in (together, *[1] * singly) if size]
        self._groups = [ray.util.placement_group([resources] * size) for size in self._sizes]
        self._ready = [group.ready() for group in self._groups]

    def granted(self, wait_seconds: float = 0) -> int:
        """For how many workers. It waits that long for all."""
        ready = ray.wait(self._ready, num_returns=len(self._ready), timeout=wait_seconds)[0] if self._ready else []
        return sum(size for size, reference in zip(self._sizes, self._ready, strict=True) if reference in ready)

    def close(self) -> None:
        # Ray loses a group's resources for good if it is removed just while it is being placed.
        self.granted(SECONDS_TO_SETTLE)
        for group in self._groups:
            ray.util.remove_placement_group(group)


def wait_for_room(
    resources: dict[str, float], fewest: int, most: int, stop: threading.Event
) -> Generator[Notice | None, None, int]:
    """Returns how many workers there is room for, or 0 once `stop` is set. Nothing tells whether room will come."""
    if stop.is_set():
        return 0
    deadline, has_said_so = time.monotonic() + SECONDS_TO_FIND_ROOM, False
    with closing(Reservation(resources, fewest, most - fewest)) as reservation:
        while not stop.is_set():
            room, is_late = reservation.granted(POLL_SECONDS), time.monotonic() > deadline
            if room == most or (room >= fewest and is_late):
                return room
            if is_late and not has_said_so:
                needs = " and ".join(f"{amount:g} {name}" for name, amount in resources.items())
                yield Notice(
                    f"Waiting for free resources for {counted(fewest, 'worker')} with {needs} each. An autoscaler may "
                    "take some minutes to add a node. `ray status` shows whether one is starting."
                )
                has_said_so = True
            yield None
    return 0


def wait_for_a_node(resource: str) -> None:
    for notice in filter(None, wait_for_room({resource: 1}, 1, 1, threading.Event())):
        notify(notice.text)

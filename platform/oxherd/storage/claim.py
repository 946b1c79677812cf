"""One live driver for each run or sweep folder."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from oxherd.errors import OxherdError
from oxherd.storage import locations

HEARTBEAT_SECONDS = 2.0
SILENT_BEATS = 8  # after which a lease's holder counts as dead

StillHeld = Callable[[], None]  # raises if another driver has taken the folder over


@contextmanager
def claim(folder: str) -> Iterator[StillHeld]:
    if locations.is_remote(folder):
        with _Lease(folder) as lease:
            yield lease.require_held
        return
    lock = FileLock(f"{folder}/.lock")  # the kernel releases it, however its holder ends
    with locations.explained("lock", folder), suppress(Timeout):
        lock.acquire(timeout=0)
    if not lock.is_locked:
        raise _in_use(folder)
    try:
        yield lambda: None
    finally:
        lock.release()


def _in_use(folder: str) -> OxherdError:
    return OxherdError(f"The run {locations.name_of(folder)} is training in another process. Choose another --name.")


class _Lease:
    """S3 has no locks. The holder keeps changing a file, and a newcomer watches it, so no two clocks are compared.

    Of two that start together, the last to write keeps the folder, and the other sees that at its next beat.
    """

    def __init__(self, folder: str) -> None:
        self._folder, self._file, self._token = folder, f"{folder}/.lease", uuid.uuid4().hex
        self._released, self._lost = threading.Event(), False
        self._heart = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> "_Lease":
        if seen := self._read():
            for _ in range(SILENT_BEATS):
                time.sleep(HEARTBEAT_SECONDS)
                if not (now := self._read()):
                    break
                if now != seen:
                    raise _in_use(self._folder)
        self._beat()
        self._heart.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._released.set()
        self._heart.join(timeout=5 * HEARTBEAT_SECONDS)

    def require_held(self) -> None:
        if self._lost:
            raise _in_use(self._folder)

    def _keep(self) -> None:
        while not self._lost:
            released = self._released.wait(HEARTBEAT_SECONDS)
            with suppress(OxherdError):  # during an outage, nobody else can take the lease either
                self._lost = not (self._read() or self._token).startswith(self._token)
                if released and not self._lost:
                    locations.remove(self._file)
                elif not self._lost:
                    self._beat()
            if released:
                return

    def _beat(self) -> None:
        locations.write(self._file, f"{self._token} {time.time()}".encode())

    def _read(self) -> str:
        return next(locations.read_each([self._file])).decode()

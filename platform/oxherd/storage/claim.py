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
SECONDS_TO_RELEASE = 10.0
SILENT_BEATS = 8  # with no answer to a knock, after which a lease's holder counts as dead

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
    """S3 has no locks. A newcomer writes a knock, and a live holder answers by changing the lease, so no two clocks
    are compared. Otherwise the holder only reads, as a versioned bucket keeps every write.

    Of two that start together, the last to write keeps the folder, and the other sees that at its next beat.
    """

    def __init__(self, folder: str) -> None:
        self._folder, self._token = folder, uuid.uuid4().hex
        self._file, self._knock_file = f"{folder}/.lease", f"{folder}/.knock"
        self._released, self._lost = threading.Event(), False
        self._heart = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> "_Lease":
        if seen := _read(self._file):
            locations.write(self._knock_file, self._token.encode())
            for _ in range(SILENT_BEATS):
                time.sleep(HEARTBEAT_SECONDS)
                if not (now := _read(self._file)):
                    break
                if now != seen:
                    raise _in_use(self._folder)
        self._renew()
        self._heart.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._released.set()
        self._heart.join(timeout=SECONDS_TO_RELEASE)

    def require_held(self) -> None:
        if self._lost:
            raise _in_use(self._folder)

    def _keep(self) -> None:
        answered = self._token  # the last knock; its own needs no answer
        while not self._lost:
            released = self._released.wait(HEARTBEAT_SECONDS)
            with suppress(OxherdError):  # during an outage, nobody else can take the lease either
                lease, knock = _read(self._file), _read(self._knock_file)
                if lease and not lease.startswith(self._token):
                    self._lost = True
                elif released:
                    locations.remove(self._knock_file)
                    locations.remove(self._file)
                elif not lease or knock not in ("", answered):
                    self._renew()
                    answered = knock
            if released:
                return

    def _renew(self) -> None:
        locations.write(self._file, f"{self._token} {time.time()}".encode())


def _read(file: str) -> str:
    return next(locations.read_each([file])).decode()

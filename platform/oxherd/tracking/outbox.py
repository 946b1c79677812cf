"""Calls to MLflow, made in order on a thread and repeated until it answers, so that nothing else waits for it."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from typing import Any

from oxherd.errors import OxherdError, Unavailable
from oxherd.tracking.store import AccessDenied

SECONDS_BETWEEN_TRIES = 2.0


class Outbox:
    def __init__(self, outage_minutes: float, notify: Callable[[str], None]) -> None:
        self._patience, self._notify = 60 * outage_minutes, notify
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._closed = threading.Event()
        self._refusal: Exception | None = None
        self.outage: Unavailable | None = None
        threading.Thread(target=self._send, daemon=True).start()  # an executor's thread would delay the exit

    def put[T](self, call: Callable[..., T], *arguments: Any) -> Future[T]:
        """The call must be safe to repeat. Raises if access was denied, which would lose all the rest."""
        if isinstance(self._refusal, AccessDenied):
            self._raise_refusal()
        result: Future[T] = Future()
        self._calls.put((partial(call, *arguments), result))
        return result

    def ask[T](self, call: Callable[..., T], *arguments: Any) -> T:
        """For when there is nothing left to do but wait."""
        result = self.put(call, *arguments)
        self.drain()
        return result.result()

    def drain(self, seconds: float | None = None) -> None:
        """Waits for that long at most, or else through an outage. Raises the first call that MLflow refused."""
        emptied, start = self.put(lambda: None), time.monotonic()
        while not wait([emptied], timeout=0.5).done:
            waited = time.monotonic() - start
            if (self.outage and waited > self._patience) or (seconds is not None and waited > seconds):
                raise OxherdError(
                    f"{self.outage or 'MLflow is slow to answer.'} The results are safe in the storage: repeat the "
                    "command, with the same --name, to send them."
                )
        self._raise_refusal()

    def close(self) -> None:
        self._closed.set()
        self._calls.put(None)

    def _raise_refusal(self) -> None:
        refusal, self._refusal = self._refusal, None
        if refusal:
            raise refusal

    def _send(self) -> None:
        for call, result in iter(self._calls.get, None):
            while not result.done() and not self._closed.is_set():
                self._try(call, result)

    def _try(self, call: Callable[[], Any], result: Future[Any]) -> None:
        try:
            value = call()
        except Unavailable as error:
            if not self.outage:
                self._notify(f"{error} Nothing is lost: it will be sent when MLflow is back.")
            self.outage = error
            self._closed.wait(SECONDS_BETWEEN_TRIES)
        except Exception as error:
            self._refusal = error if isinstance(error, AccessDenied) else self._refusal or error
            result.set_exception(error)
        else:
            if self.outage:
                self._notify("MLflow is back.")
            self.outage = None
            result.set_result(value)

"""The leader's writes, made in order on a thread while training goes on."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

from oxherd.evaluation.analysis import ANALYSIS_FILE, Analysis
from oxherd.model.folder import save_model
from oxherd.storage import locations
from oxherd.training.checkpoint import Snapshot, write_checkpoint
from oxherd.training.events import Notice, Saved
from oxherd.training.flat import copied_to_host
from oxherd.training.state import State


class Saver:
    """On the other workers it does nothing: their state is the same as the leader's."""

    def __init__(self, state: State, is_leader: bool) -> None:
        self._state, self._job, self._is_leader = state, state.job, is_leader
        self._thread = ThreadPoolExecutor(1, "oxherd-saver")
        self._writes: deque[Future[None]] = deque()
        self._news: deque[Saved | Notice] = deque()
        self._saved_step, self._saved_at = state.progress.steps, time.monotonic()
        self._owed = False

    def offer_checkpoint(self, ends_epoch: bool) -> None:
        """After an epoch or on the timer, and put off rather than waiting for an earlier write."""
        self._owed |= ends_epoch or time.monotonic() - self._saved_at >= 60 * self._job.config.checkpoint_minutes
        if self._owed and not self._writes:
            self.checkpoint()

    def require_checkpoint(self) -> Iterator[Saved | Notice]:
        """Of this very step. It waits for earlier writes, which bounds the copies held in memory."""
        if self._state.progress.steps != self._saved_step:
            yield from self.until_idle()
            self.checkpoint()

    def checkpoint(self) -> None:
        step, previous_step = self._state.progress.steps, self._saved_step
        if not self._is_leader or step == previous_step:
            return
        self._saved_step, self._saved_at, self._owed = step, time.monotonic(), False
        snapshot = Snapshot.of(self._state)

        def write() -> None:
            write_checkpoint(self._job, step, snapshot.encode(self._job.lineage), previous_step)
            self._news.append(Saved(step))

        self._queue(write)

    def model(self, folder: str, analysis: Analysis | None = None) -> None:
        """The run's report is drawn from the analysis, so the driver need not run the model over the split again."""
        if not self._is_leader:
            return
        live = self._state.model(analysis.scores if analysis else None)
        model = replace(live, tensors=copied_to_host(live.tensors))

        def write() -> None:
            if analysis:
                locations.write(f"{folder}/{ANALYSIS_FILE}", analysis.model_dump_json().encode())
            save_model(model, folder)

        self._queue(write)

    def news(self) -> Iterator[Saved | Notice]:
        """What has happened so far. A write that failed for good is raised here."""
        while self._writes and self._writes[0].done():
            self._writes.popleft().result()
        while self._news:
            yield self._news.popleft()

    def until_idle(self) -> Iterator[Saved | Notice]:
        while self._writes:
            wait(self._writes, timeout=1)
            yield from self.news()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def tell(self, text: str) -> None:
        """From any thread. It comes out with the news."""
        self._news.append(Notice(text))

    def _queue(self, write: Callable[[], None]) -> None:
        self._writes.append(self._thread.submit(write))

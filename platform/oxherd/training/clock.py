"""`--minutes`: the length of the run follows from how fast its steps turn out to be."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from oxherd.training.state import State
from oxherd.training.world import World
from oxherd_runtime.timing import ROUNDS

MOST_SPENT_ON_STARTING = 0.5  # of the minutes. Preparing data or waiting for nodes must not leave a run without steps
SECONDS_TO_PUBLISH = 4  # or a tenth of the minutes, if that is less
FIRST_READINGS = (1, 3)  # steps after a start. The first step is slow, so the speed is measured from its end
EVALUATION_OVER_TRAINING = 0.5  # the time for an image, until an evaluation has been timed


class Clock:
    def __init__(self, state: State, world: World) -> None:
        self._state, self._world, self._first_step = state, world, state.progress.steps
        self._seconds = 60 * (state.job.config.minutes or 0)
        if self._seconds and not state.progress.steps:
            spent = time.time() - (state.job.asked_at or time.time())
            state.progress.clock_seconds = min(max(spent, 0), MOST_SPENT_ON_STARTING * self._seconds)
        self._read_at, self._evaluation_seconds = time.monotonic(), 0.0
        self._since: tuple[int, float] | None = None  # a step, and the training time until then

    def needs_a_reading(self) -> bool:
        return bool(self._seconds) and self._state.progress.steps - self._first_step in FIRST_READINGS

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._evaluation_seconds = time.monotonic() - start

    def replan(self) -> bool:
        """All workers call this together, just after the device was waited for. Says whether the length changed."""
        if not self._seconds:
            return False
        progress, before = self._state.progress, self._state.schedule.steps
        now = time.monotonic()
        progress.clock_seconds, self._read_at = progress.clock_seconds + now - self._read_at, now
        if self._since is None:
            self._since = progress.steps, progress.train_seconds
            progress.planned_steps = max(before, progress.steps + FIRST_READINGS[-1])
        else:
            step_seconds = (progress.train_seconds - self._since[1]) / (progress.steps - self._since[0])
            progress.planned_steps = self._world.from_leader(self._steps_that_fit(step_seconds))
        return progress.planned_steps != before

    def _steps_that_fit(self, step_seconds: float) -> int:
        job, schedule, done = self._state.job, self._state.schedule, self._state.progress.steps
        images = len(job.dataset.split("val"))
        evaluation = self._evaluation_seconds or (
            EVALUATION_OVER_TRAINING * step_seconds * images * job.inputs_an_image / job.config.batch_size
        )
        left = self._seconds - min(SECONDS_TO_PUBLISH, self._seconds / 10) - self._state.progress.clock_seconds
        if job.config.tile:  # publishing times a whole image in each round
            left -= ROUNDS * evaluation / images
        between = job.config.evaluate.every * schedule.images / job.config.batch_size  # steps, from one to the next
        since_the_last = (done - 1) % between + 1
        # The last evaluation is extra, and comes on average halfway between two others.
        more = (left - evaluation * (0.5 + since_the_last / between)) / (step_seconds + evaluation / between)
        steps = done + max(math.floor(more), 0)
        return min(steps, schedule.longest_that_is_plain_at(done)) if schedule.is_plain(done) else steps

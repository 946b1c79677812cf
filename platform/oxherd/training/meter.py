"""Losses and timings, gathered over a few steps."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from oxherd.training.outcome import Diverged
from oxherd.training.state import State
from oxherd.training.step import TOTALS

MOST_SKIPPED_IN_A_ROW = 20


class Meter:
    def __init__(self, state: State, total_steps: int) -> None:
        self._state = state
        self._most_skipped = min(MOST_SKIPPED_IN_A_ROW, total_steps)
        self._counted_until = time.perf_counter()
        self._restart()

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        """The host runs ahead of a GPU, and may wait while the GPU is busy. So the GPU's own clock is asked."""
        if self._state.loss_scale.is_cuda:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            yield
            end.record()
            self._gpu_waits.append((start, end))
        else:
            began = time.perf_counter()
            yield
            self._waited += time.perf_counter() - began

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._counted_until += time.perf_counter() - start

    def add(self, totals: Tensor) -> None:
        self._totals.append(totals)
        self._count_time()

    def read(self, lr: float) -> dict[str, float]:
        """Waits for the device, so this is also where a run of non-finite steps is noticed."""
        state, steps = self._state, len(self._totals)
        totals = dict(zip(TOTALS, sum(self._totals[1:], self._totals[0]).tolist(), strict=True))
        if (skipped := int(state.skipped_in_a_row)) >= self._most_skipped:
            raise Diverged(
                f"Training diverged: the last {skipped} steps, up to step {state.progress.steps}, had a loss or "
                "gradient that was not finite. Lower --optim.lr, check the starting weights, or try --precision fp32."
            )
        self._count_time()
        seconds = state.progress.train_seconds - self._seconds_before
        self._waited += sum(start.elapsed_time(end) for start, end in self._gpu_waits) / 1000
        losses = {term: totals[term] / max(totals["positives"], 1) for term in ("box", "objectness", "classes", "l1")}
        metrics = {f"loss/{term}": value for term, value in ({"total": sum(losses.values())} | losses).items()} | {
            "train/positives_per_box": totals["positives"] / max(totals["boxes"], 1),
            "train/lr": lr,
            "train/skipped_steps": float(state.skipped_steps),
            "speed/images_per_second": steps * state.job.config.batch_size / seconds,
            "speed/data_wait": self._waited / seconds,  # a share of the time
        }
        self._restart()
        return metrics

    def _restart(self) -> None:
        self._totals: list[Tensor] = []
        self._waited = 0.0
        self._gpu_waits: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []
        self._seconds_before = self._state.progress.train_seconds

    def _count_time(self) -> None:
        now = time.perf_counter()
        self._state.progress.train_seconds += now - self._counted_until
        self._counted_until = now

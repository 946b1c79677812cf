"""Which rows make up each training sample: a function of the seed, the position and the window's size alone.

Each epoch shuffles the shards, cuts them into windows and shuffles the rows inside each window. Partners for mosaic and
mixup come from the same window. Unless a remote dataset exceeds the cache there is one window, and so a full shuffle.
"""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxherd.data.dataset import Record, Split
from oxherd.data.sampling.oversampling import evenly_picked, row_weights

_SHARDS, _ROWS, _PARTNERS, _TURNS = range(4)


@dataclass(frozen=True)
class _Window:
    first: int  # the position of its first sample
    rows: np.ndarray  # in the order in which they lead
    shards: list[int]
    upcoming: list[int]


class SampleOrder:
    def __init__(self, split: Split, seed: int, oversample: float = 0) -> None:
        self.split = split
        self.seed = seed
        self.oversample = oversample
        self.samples_a_row = 1  # in an epoch
        self._window: _Window | None = None
        self._held: tuple[int, int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_window": None, "_held": None}

    @property
    def frame(self) -> tuple[float, float]:
        """The share of a square's width and height that the samples reach."""
        return self.split.frame

    def rows(self, position: int, count: int) -> list[int]:
        """The row that leads the sample, then `count - 1` partners. Only oversampling reads anything."""
        window = self._window_at(position)
        places = [position - window.first]
        if count > 1:
            places += self._partners(position, count - 1, len(window.rows)).tolist()
        return [int(window.rows[place]) for place in places]

    def records(self, position: int, count: int) -> list[Record]:
        self._held_window_at(position)
        return [self.split[row] for row in self.rows(position, count)]

    def _partners(self, position: int, count: int, among: int) -> np.ndarray:
        return (self._generator(_PARTNERS, position).random(count) * among).astype(int)

    def _held_window_at(self, position: int) -> _Window:
        window = self._window_at(position)
        if self._held != (os.getpid(), window.first):
            self._held = os.getpid(), window.first
            self.split.hold(window.shards, window.upcoming)
        return window

    def _window_at(self, position: int) -> _Window:
        if self._window and 0 <= position - self._window.first < len(self._window.rows):
            return self._window
        epoch, offset = divmod(position, len(self.split) * self.samples_a_row)
        sizes, windows = np.diff(self.split.starts) * self.samples_a_row, self._windows(epoch)
        firsts = np.cumsum([0, *(sizes[shards].sum() for shards in windows)])
        index = int(np.searchsorted(firsts, offset, side="right")) - 1
        following = windows[index + 1] if index + 1 < len(windows) else self._windows(epoch + 1)[0]
        upcoming = [shard for shard in following if shard not in windows[index]]
        rows = self._shuffled(epoch, index, windows[index], upcoming)
        self._window = _Window(position - offset + int(firsts[index]), rows, windows[index], upcoming)
        return self._window

    def _shuffled(self, epoch: int, index: int, shards: list[int], upcoming: list[int]) -> np.ndarray:
        """The rows of an epoch's window of that index, in the order in which they lead."""
        rows = self._rows_in(shards)
        if self.oversample:
            self.split.hold(shards, upcoming)
            weights = row_weights(self.split, shards, self.oversample)
            rows = rows[evenly_picked(weights, len(rows), self._generator(_TURNS, epoch, index))]
        self._generator(_ROWS, epoch, index).shuffle(rows)
        return rows

    def _rows_in(self, shards: list[int]) -> np.ndarray:
        return np.concatenate([np.arange(*self.split.starts[shard : shard + 2]) for shard in shards])

    def _windows(self, epoch: int) -> list[list[int]]:
        shards = self._generator(_SHARDS, epoch).permutation(len(self.split.shards))
        return [window.tolist() for window in np.array_split(shards, -(-len(shards) // self.split.window))]

    def _generator(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

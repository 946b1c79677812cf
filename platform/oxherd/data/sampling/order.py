"""Which rows make up each training sample: a function of the seed, the position and the window's size alone.

Each epoch shuffles the shards, cuts them into windows and shuffles the rows inside each window. Partners for mosaic and
mixup come from the same window. Unless a remote dataset exceeds the cache there is one window, and so a full shuffle.
"""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxherd.data.dataset import Record, Split
from oxherd.data.sampling.oversampling import oversampled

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
        self._window: _Window | None = None
        self._held: tuple[int, int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_window": None, "_held": None}

    def rows(self, position: int, count: int) -> list[int]:
        """The row that leads the sample, then `count - 1` partners. Only oversampling reads anything."""
        window = self._window_at(position)
        places = [position - window.first]
        if count > 1:
            places += (self._generator(_PARTNERS, position).random(count - 1) * len(window.rows)).astype(int).tolist()
        return [int(window.rows[place]) for place in places]

    def records(self, position: int, count: int) -> list[Record]:
        window = self._window_at(position)
        if self._held != (os.getpid(), window.first):
            self._held = os.getpid(), window.first
            self.split.hold(window.shards, window.upcoming)
        return [self.split[row] for row in self.rows(position, count)]

    def _window_at(self, position: int) -> _Window:
        if self._window and 0 <= position - self._window.first < len(self._window.rows):
            return self._window
        epoch, offset = divmod(position, len(self.split))
        starts, windows = np.array(self.split.starts), self._windows(epoch)
        sizes = np.diff(starts)
        firsts = np.cumsum([0, *(sizes[shards].sum() for shards in windows)])
        index = int(np.searchsorted(firsts, offset, side="right")) - 1
        following = windows[index + 1] if index + 1 < len(windows) else self._windows(epoch + 1)[0]
        upcoming = [shard for shard in following if shard not in windows[index]]
        if self.oversample:
            self.split.hold(windows[index], upcoming)
            rows = oversampled(self.split, windows[index], self.oversample, self._generator(_TURNS, epoch, index))
        else:
            rows = np.concatenate([np.arange(starts[shard], starts[shard + 1]) for shard in windows[index]])
        self._generator(_ROWS, epoch, index).shuffle(rows)
        self._window = _Window(position - offset + int(firsts[index]), rows, windows[index], upcoming)
        return self._window

    def _windows(self, epoch: int) -> list[list[int]]:
        shards = self._generator(_SHARDS, epoch).permutation(len(self.split.shards))
        return [window.tolist() for window in np.array_split(shards, -(-len(shards) // self.split.window))]

    def _generator(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

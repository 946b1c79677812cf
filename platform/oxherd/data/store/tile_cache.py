"""A node's decoded large images, from which tiles are read. Like `image_cache.py`, it is one shared file in memory.

Decoding a large image takes as long as training on several tiles. So when the images do not all fit, the cache holds
those that are in use, and the next ones replace them.
"""

import fcntl
import mmap
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from typing import NamedTuple

import numpy as np

from oxherd import machine
from oxherd.data.dataset import Dataset
from oxherd.data.store.image_cache import held_file
from oxherd.data.store.shards import Record
from oxherd_runtime.images.raster import MAX_PIXELS

SLOT_BYTES = 4 * MAX_PIXELS  # more than any image
HEADER = struct.Struct("<QII")  # 1 + the row, or 0 in an empty slot; height; width
SHARE_TO_PLAN_WITH = 0.8  # of the limit, when images replace each other: some are larger than the mean


class Area(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def of(self, image: np.ndarray) -> np.ndarray:
        return np.array(image[self.y : self.y + self.height, self.x : self.x + self.width])


def decode_area(record: Record, side: int, area: Area) -> np.ndarray:
    return area.of(record.decode_shrunk(side))


@dataclass(frozen=True)
class TileCache:
    name: str
    limit: int  # bytes
    slots: int | None  # None if each row has its own

    @classmethod
    def of(cls, dataset: Dataset, side: int, tile: int, needed: int, share_of_memory: float) -> "TileCache | None":
        """The input's `side` and the `tile` decide how images are shrunk, after which they all take `needed` bytes."""
        limit = int(share_of_memory * machine.memory()) if sys.platform == "linux" else 0
        slots = None if needed <= limit else int(SHARE_TO_PLAN_WITH * len(dataset.split("train")) * limit / needed)
        if slots == 0:
            return None
        name = f"oxherd-{dataset.fingerprint}-{side}-{dataset.settings.pixel_range}-{tile}-{slots}"
        held_file(name)  # by this process, so that it outlives the loader's
        return cls(name, limit, slots)

    def read(self, record: Record, side: int, area: Area, turn: int) -> np.ndarray:
        """From the image once it is shrunk to `side`. Images that are used together have consecutive turns."""
        file, slot = held_file(self.name), SLOT_BYTES * (turn % self.slots if self.slots else record.row)
        with suppress(OSError), _locked(file, slot, fcntl.LOCK_SH):
            held, height, width = _header(file, slot)
            if held == record.row + 1:
                return area.of(np.memmap(file, np.uint8, "r", slot + HEADER.size, (height, width, 3)))
        image = np.ascontiguousarray(record.decode_shrunk(side))
        with suppress(OSError), _locked(file, slot, fcntl.LOCK_EX):
            self._store(file, slot, record.row, image)
        return area.of(image)

    def _store(self, file: FileIO, slot: int, row: int, image: np.ndarray) -> None:
        """The header goes last, so a process that is killed leaves an empty slot."""
        held, height, width = _header(file, slot)
        if held == row + 1:
            return
        if held:
            os.pwrite(file.fileno(), bytes(HEADER.size), slot)
            old = mmap.mmap(file.fileno(), HEADER.size + 3 * height * width, offset=slot)
            old.madvise(mmap.MADV_REMOVE)  # frees its memory
        has_space = image.nbytes <= self.limit - 512 * os.fstat(file.fileno()).st_blocks
        if has_space and os.pwrite(file.fileno(), image.data, slot + HEADER.size) == image.nbytes:
            os.pwrite(file.fileno(), HEADER.pack(row + 1, *image.shape[:2]), slot)


def _header(file: FileIO, slot: int) -> tuple[int, int, int]:
    return HEADER.unpack(os.pread(file.fileno(), HEADER.size, slot).ljust(HEADER.size, b"\0"))


@contextmanager
def _locked(file: FileIO, slot: int, kind: int) -> Iterator[None]:
    """Raises an OSError rather than wait, as the holder may be another run that was suspended.

    A process loses its locks when it closes any mapping of the file, so a mapping must last until the work is done.
    """
    fcntl.lockf(file, kind | fcntl.LOCK_NB, 1, slot)
    try:
        yield
    finally:
        fcntl.lockf(file, fcntl.LOCK_UN, 1, slot)

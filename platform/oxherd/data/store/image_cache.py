"""A node's decoded training images, in one file in memory that every process on the node fills and reads.

The file has no name on any disk, so the kernel frees it with the last process that holds it, however that one ends.
It is sparse: each image has a slot of its own, and only the pixels take memory.
"""

import functools
import os
import struct
import sys
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO

import numpy as np

from oxherd import machine
from oxherd.data.dataset import Dataset
from oxherd.data.store.memory_file import shared_memory_file
from oxherd.data.store.shards import Record

SLOT_BYTES = 2**26  # more than an image of the largest image_size
HEADER = struct.Struct("<?3xII4x")  # ready, height, width


@dataclass(frozen=True)
class ImageCache:
    name: str
    image_size: int  # larger images are shrunk to it
    limit: int  # bytes. Once it is reached, further images are decoded each time

    @classmethod
    def if_it_fits(cls, dataset: Dataset, image_size: int, share_of_memory: float) -> "ImageCache | None":
        limit = int(share_of_memory * machine.memory()) if sys.platform == "linux" else 0
        if len(dataset.split("train")) * 3 * image_size**2 > limit:
            return None
        cache = cls(f"oxherd-{dataset.fingerprint}-{image_size}-{dataset.settings.pixel_range}", image_size, limit)
        held_file(cache.name)  # by this process, so that it outlives the loader's
        return cache

    def decode(self, record: Record) -> np.ndarray:
        file = held_file(self.name).fileno()
        slot = SLOT_BYTES * record.row
        if os.pread(file, 1, slot) == b"\1":
            _, height, width = HEADER.unpack(os.pread(file, HEADER.size, slot))
            image = np.empty((height, width, 3), np.uint8)
            os.preadv(file, [image.data], slot + HEADER.size)
            return image
        image = np.ascontiguousarray(record.decode_shrunk(self.image_size))
        if image.nbytes <= self.limit - 512 * os.fstat(file).st_blocks:
            # Two processes may both write an image, but write the same bytes. The first byte, "ready", goes last.
            content = [memoryview(HEADER.pack(True, *image.shape[:2]))[1:], image.data]
            with suppress(OSError):
                if os.pwritev(file, content, slot + 1) == HEADER.size - 1 + image.nbytes:
                    os.pwrite(file, b"\1", slot)
        return image


@functools.lru_cache(maxsize=1)  # a reused trial actor keeps it for the next trial
def held_file(name: str) -> FileIO:
    return shared_memory_file(name)

"""Training on tiles: the views of large images that make up an epoch, as a function of the seed and the position.

An image has a view for each tile that it takes to cover it, without overlap, and one of the whole, for objects that no
tile holds. The grid shifts in each epoch, so that no object is always cut. Images are taken a few at a time, and their
views are shuffled together. So each is decoded once in an epoch, even if the cache holds only those few.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxherd.config.schema import AugmentConfig
from oxherd.data.dataset import Record, Split
from oxherd.data.sampling.order import SampleOrder
from oxherd.data.sampling.oversampling import evenly_picked, row_weights
from oxherd.data.store.manifest import SplitInfo
from oxherd.data.store.tile_cache import Area, TileCache, decode_area
from oxherd_runtime import tiles
from oxherd_runtime.box_overlap import areas
from oxherd_runtime.description import Shape
from oxherd_runtime.images.resizing import fitted_size, shrunk

NARROWEST = 0.5  # a tile's shorter side, as a share of its longer one
SPARE = 0.25  # of a tile. A strip that is narrower gets no tiles of its own, and is seen as the grid shifts
MOST_IMAGES_AT_A_TIME, MOST_VIEWS_AT_A_TIME, FEWEST_IMAGES_AT_A_TIME = 32, 1024, 4  # a view is about 1 MB decoded

_SHIFTS = 0x711E  # keeps these draws apart from the order's own
_ROW, _VIEW, _TURN, _GROUP_START, _GROUP_SIZE = range(5)  # the columns of a window's samples


def frame_of_tiles(frame: tuple[float, float]) -> tuple[float, float]:
    """That of the images, so that their whole views fill it too. But a panorama's tiles are not thin strips."""
    return max(frame[0], NARROWEST), max(frame[1], NARROWEST)


@dataclass(frozen=True)
class Tiling:
    tile: int  # the longer side, in the image's pixels
    shape: Shape  # of the input that a tile fills

    @property
    def size(self) -> tuple[int, int]:
        return tiles.tile_size(self.tile, self.shape)

    def grid(self, sizes: NDArray[np.number]) -> NDArray[np.int64]:
        """From [..., 2] widths and heights to columns and rows."""
        return np.ceil(sizes / self.size - SPARE).clip(1).astype(int)

    def views(self, sizes: NDArray[np.number]) -> NDArray[np.int64]:
        return np.where((sizes <= self.size).all(-1), 1, 1 + self.grid(sizes).prod(-1))

    def views_an_image(self, split: SplitInfo) -> int:
        """On average, as far as the manifest tells. An epoch has this many samples for each image."""
        sizes, counts = _sizes_in(split)
        return round(np.average(self.views(sizes), weights=counts))

    def decoded_side(self, longer_side: int) -> int:
        """An image is shrunk as far as its tiles will be, but not so far that its whole view would be enlarged."""
        side = max(self.shape)
        return min(max(math.ceil(longer_side * side / self.tile), side), longer_side)

    def decoded_bytes(self, split: SplitInfo) -> int:
        sizes, counts = _sizes_in(split)
        scales = [self.decoded_side(round(side)) / side for side in sizes.max(1)]
        return int(3 * (sizes.prod(1) * np.square(scales)) @ counts)


def _sizes_in(split: SplitInfo) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Widths and heights that are no less than the images', and how many images have each."""
    sides, counts = np.array(list(split.images_by_side.items())).T
    return np.outer(sides, split.frame).round(), counts


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class View(Record):
    """A part of an image, or all of it, as an image of its own."""

    read: Callable[[], np.ndarray] = field(repr=False)

    def decode_shrunk(self, side: int) -> np.ndarray:
        return shrunk(self.read(), self.width, self.height, side)


class TileOrder(SampleOrder):
    def __init__(
        self,
        split: Split,
        seed: int,
        settings: AugmentConfig,
        tiling: Tiling,
        views_an_image: int,
        cache: TileCache | None = None,
    ) -> None:
        super().__init__(split, seed, settings.oversample)
        self.tiling, self.samples_a_row, self.cache = tiling, views_an_image, cache
        self.min_visibility = settings.min_visibility

    @property
    def frame(self) -> tuple[float, float]:
        return frame_of_tiles(self.split.frame)

    def records(self, position: int, count: int) -> list[Record]:
        """Partners come from the images that are being taken with the leader's."""
        window, epoch = self._held_window_at(position), position // (len(self.split) * self.samples_a_row)
        leader = window.rows[position - window.first]
        partners = self._partners(position, count - 1, leader[_GROUP_SIZE]) + leader[_GROUP_START]
        return [self._view(epoch, *sample[: _TURN + 1].tolist()) for sample in (leader, *window.rows[partners])]

    def _shuffled(self, epoch: int, index: int, shards: list[int], upcoming: list[int]) -> np.ndarray:
        """[samples, 5]. The images share the samples by their number of views, so most have each view once."""
        self.split.hold(shards, upcoming)
        rng, rows = self._generator(_SHIFTS, epoch, index), self._rows_in(shards)
        views = self.tiling.views(np.concatenate([self.split.sizes_in(shard) for shard in shards]))
        weights = views * row_weights(self.split, shards, self.oversample)
        picks = evenly_picked(weights, len(rows) * self.samples_a_row, rng)  # an image's picks are in a run
        turns = np.cumsum(np.diff(picks, prepend=picks[0]) != 0)
        numbers = (np.arange(len(picks)) + rng.integers(2**31)) % views[picks]

        at_a_time = np.clip(MOST_VIEWS_AT_A_TIME // self.samples_a_row, FEWEST_IMAGES_AT_A_TIME, MOST_IMAGES_AT_A_TIME)
        images = turns[-1] + 1
        groups = turns * math.ceil(images / at_a_time) // images
        starts, sizes = np.searchsorted(groups, groups), np.bincount(groups)[groups]
        samples = np.column_stack([rows[picks], numbers, turns, starts, sizes])
        return samples[np.lexsort((rng.random(len(picks)), groups))]

    def _view(self, epoch: int, row: int, number: int, turn: int) -> View:
        """View 0 is the whole image. Its boxes, like its size, are in the pixels of the shrunk image."""
        record, tiling = self.split[row], self.tiling
        size, side = np.array([record.width, record.height]), tiling.decoded_side(max(record.width, record.height))
        decoded_size = np.array(fitted_size(record.width, record.height, side))
        scale = decoded_size / size
        corner, extent = np.zeros(2, int), decoded_size
        if number:
            grid = tiling.grid(size)
            place = np.array(divmod(number - 1, grid[0])[::-1]) + self._generator(_SHIFTS + 1, epoch, row).random(2)
            extent = np.minimum(np.round(tiling.size * scale), decoded_size).clip(1).astype(int)
            corner = (place * decoded_size / grid - extent / 2).clip(0, decoded_size - extent).astype(int)

        whole = record.boxes * np.tile(scale, 2) - np.tile(corner, 2)
        boxes = whole.clip(0, np.tile(extent, 2))
        # A sliver of an object is neither a box to learn nor background. Nor is what prediction leaves to the tiles.
        is_ignored = areas(boxes) < self.min_visibility * areas(whole)
        if not number and tiling.views(size) > 1:
            is_ignored |= tiles.fit_in_overlap(record.boxes, tiling.size)
        is_seen = areas(boxes) > 0
        by_box = {"boxes": boxes.astype(np.float32), "difficult": record.difficult | is_ignored}
        by_box |= {"labels": record.labels, "crowd": record.crowd, "areas": record.areas}
        area, cache = Area(*corner.tolist(), *extent.tolist()), self.cache
        parts: dict[str, Any] = {part.name: getattr(record, part.name) for part in fields(Record)}
        parts |= {name: values[is_seen] for name, values in by_box.items()}
        parts |= {"width": area.width, "height": area.height}
        return View(
            **parts, read=lambda: cache.read(record, side, area, turn) if cache else decode_area(record, side, area)
        )

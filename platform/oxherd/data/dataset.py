"""A prepared dataset, local or on S3: "give me this row"."""

import bisect
import copy
import itertools
import os
import posixpath
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
import pyarrow as pa

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.images.identity import Identities, as_identities
from oxherd.data.ingest.problems import NEEDED_IN_TRAIN
from oxherd.data.store.dataset_versions import VersionLock, version_of
from oxherd.data.store.manifest import REPORT_FILES, Manifest, ShardInfo, SplitInfo, read_manifest
from oxherd.data.store.shard_cache import ShardCache
from oxherd.data.store.shards import ONLY_SOURCE, Origin, Record, Shard, read_without_images
from oxherd.data.store.side_files import identify, read_side_file
from oxherd.errors import OxherdError
from oxherd.storage import locations
from oxherd_runtime.images.pixel_range import Range

__all__ = ["Dataset", "Record", "Split"]

DEFAULT_SETTINGS = DatasetConfig()
WINDOWS_IN_CACHE = 3
"""The window being read, the one being fetched, and the one that a slower process is finishing."""
MAX_WINDOW_BYTES = 2**31
"""Enough to shuffle well. A larger window would delay the first step, and crowd out other trials on the node."""
FETCH_THREADS = 4


class Place(NamedTuple):
    """Where some of a dataset's shards lie, and how their rows are read."""

    folder: str
    origin: Origin = ONLY_SOURCE


class Split:
    """The rows of one split. Shards are opened when first read, by each process for itself."""

    def __init__(
        self,
        places: Sequence[Place],
        info: SplitInfo,
        cache: ShardCache | None = None,
        pixel_range: Range | None = None,
        kept: np.ndarray | None = None,
    ) -> None:
        """With `kept`, a split that is only scored consists of those of its stored rows."""
        self._kept = kept
        self._places = places
        self.pixel_range = pixel_range
        self.shards = info.shards
        self.boxes, self.boxes_by_class = info.boxes, info.boxes_by_class
        self.frame = info.frame
        self.starts = list(itertools.accumulate((shard.rows for shard in info.shards), initial=0))
        """The first row of each shard, then the number of rows."""
        self.window = len(info.shards)
        """How many shards may be read together: all of them, unless the dataset exceeds the cache."""
        if cache and cache.streaming:
            fitting = min(cache.limit // WINDOWS_IN_CACHE, MAX_WINDOW_BYTES) // max(shard.size for shard in info.shards)
            self.window = min(self.window, max(fitting, 1))
        self._cache = cache
        self._open: dict[int, Shard] = {}
        self._held: frozenset[int] = frozenset()
        self._process = os.getpid()

    def __len__(self) -> int:
        return self.starts[-1] if self._kept is None else len(self._kept)

    def __getitem__(self, row: int) -> Record:
        if not 0 <= row < len(self):
            raise IndexError(f"row {row} of {len(self)}")
        row = row if self._kept is None else self._kept[row]
        index = bisect.bisect_right(self.starts, row) - 1
        return self._shard(index)[int(row) - self.starts[index]]

    def __iter__(self) -> Iterator[Record]:
        return (self[row] for row in range(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": {}, "_held": frozenset()}

    def spread_rows(self, most: int) -> list[int]:
        """A sample at even steps, in order, because neighbours are often frames of one scene."""
        return np.linspace(0, len(self), min(most, len(self)), endpoint=False, dtype=int).tolist()

    def hold(self, shards: Sequence[int], upcoming: Sequence[int]) -> None:
        """Says which shards will be read from now on, and which after them. Both are fetched in the background."""
        self._reset_after_fork()
        self._held = frozenset(shards)
        self._release_others()
        self._prefetch([*shards, *upcoming])

    def labels_in(self, shard: int) -> tuple[np.ndarray, np.ndarray]:
        return self._shard(shard).labels()

    def sizes_in(self, shard: int) -> np.ndarray:
        return self._shard(shard).sizes()

    def _shard(self, index: int) -> Shard:
        self._reset_after_fork()
        if (shard := self._open.get(index)) is None:
            if index not in self._held:  # rows are being read in order, as in evaluation
                self._release_others()
                self._prefetch(range(index + 1, min(index + 1 + min(self.window, FETCH_THREADS), len(self.shards))))
            shard = self._open[index] = self._load(self.shards[index], self.starts[index])
        return shard

    def _reset_after_fork(self) -> None:
        """Mappings inherited through a fork would pin the parent's shards in the cache for the child's whole life."""
        if self._process != os.getpid():
            self._process, self._open = os.getpid(), {}

    def _release_others(self) -> None:
        if self._cache and self._cache.streaming:
            self._open = {index: shard for index, shard in self._open.items() if index in self._held}

    def _load(self, info: ShardInfo, first_row: int) -> Shard:
        folder, origin = self._places[info.source or 0]
        reading, path = (first_row, self.pixel_range, origin, info.left_out), f"{folder}/{info.name}"
        if self._cache and locations.is_remote(folder):
            return Shard(self._cache.open(folder, info), *reading)
        try:
            with pa.memory_map(path) as file:
                return Shard(file.read_buffer(), *reading)
        except (OSError, pa.ArrowException) as error:
            raise _damaged(path) from error

    def _prefetch(self, indices: Sequence[int]) -> None:
        if not (cache := self._cache):
            return
        wanted = [(self._places[self.shards[index].source or 0].folder, self.shards[index]) for index in indices]
        waiting = iter([(folder, info) for folder, info in wanted if locations.is_remote(folder)])

        def fetch() -> None:
            with suppress(Exception):  # the read that needs the shard tries again, and reports the failure
                for folder, info in waiting:
                    cache.prefetch(folder, info)

        for place in self._places:
            locations.filesystem(place.folder)  # made once, before the threads race to it
        for _ in range(min(FETCH_THREADS, len(indices))):
            threading.Thread(target=fetch, name="oxherd-prefetch", daemon=True).start()


class Dataset:
    def __init__(self, location: str, manifest: Manifest, settings: DatasetConfig) -> None:
        self.location = location
        self.manifest = manifest
        self.settings = settings
        self.classes = tuple(manifest.classes)
        self.category_ids = tuple(manifest.category_ids)
        self.fingerprint = manifest.fingerprint
        self.pixel_range = settings.pixel_range or manifest.pixel_range
        self.places = [
            Place(
                source.location if "/" in source.location else f"{posixpath.dirname(location)}/{source.location}",
                Origin(number, source.name, source.labels, manifest.undeclared(source)),
            )
            for number, source in enumerate(manifest.sources)
        ] or [Place(location)]
        versions = [source.version for source in manifest.sources] or [version_of(manifest)]
        self._version_locks = list(map(VersionLock, (place.folder for place in self.places), versions))
        self._kept: dict[str, np.ndarray] = {}

    @classmethod
    def open(cls, location: str, settings: DatasetConfig = DEFAULT_SETTINGS) -> "Dataset":
        """Reads the manifest and nothing else."""
        location = locations.absolute(location)
        return cls(location, read_manifest(location), settings)

    @property
    def size(self) -> int:
        """Bytes in the shards that training reads. A combination may have one shard in two splits."""
        splits = [split for name, split in self.manifest.splits.items() if name != "test"]
        return sum({shard.sha256: shard.size for split in splits for shard in split.shards}.values())

    def split_name(self, name: str) -> str:
        known = {"valid": "val", "validation": "val"}.get(name, name)
        if known not in self.manifest.splits:
            raise OxherdError(f"The dataset has no {name} split. It has: {', '.join(self.manifest.splits)}.")
        return known

    def split(self, name: str) -> Split:
        name = self.split_name(name)
        info = self.manifest.splits[name]
        return Split(self.places, info, self._cache_for(info), self.pixel_range, self._kept.get(name))

    def stored_split(self, name: str) -> Split:
        """With the rows that were left out."""
        info = self.manifest.splits[name]
        return Split(self.places, info, self._cache_for(info), self.pixel_range)

    def records_without_images(self, shard: ShardInfo) -> list[Record]:
        folder, origin = self.places[shard.source or 0]
        try:
            rows = Shard(read_without_images(f"{folder}/{shard.name}"), origin=origin, left_out=shard.left_out)
        except pa.ArrowException as error:
            raise _damaged(f"{folder}/{shard.name}") from error
        return [rows[row] for row in range(shard.rows)]

    def without(self, split: str, is_left_out: np.ndarray) -> "Dataset":
        """The same dataset, but that split lacks those of its stored rows."""
        fewer = copy.copy(self)
        fewer._kept = self._kept | {split: np.flatnonzero(~is_left_out)}
        return fewer

    def kept_rows(self, split: str) -> np.ndarray:
        """Among the split's stored rows."""
        return self._kept.get(split, np.arange(self.manifest.splits[split].images))

    def left_out_rows(self) -> dict[str, list[int]]:
        """By split, among its stored rows."""
        splits = self.manifest.splits
        return {name: np.setdiff1d(np.arange(splits[name].images), kept).tolist() for name, kept in self._kept.items()}

    def left_out(self, split: str) -> int:
        return self.manifest.splits[self.split_name(split)].images - len(self.split(split))

    def identities(self, split: str) -> Identities:
        """One for each of the split's stored rows."""
        file = self.manifest.splits[split].identities
        return as_identities(read_side_file(self.location, file)) if file else self.identities_by_bit_depth(split)

    def identities_by_bit_depth(self, split: str) -> Identities:
        """With each deep image scaled as format 1 stored it."""
        info = self.manifest.splits[split]
        return identify(Split(self.places, info, self._cache_for(info)))

    def _cache_for(self, info: SplitInfo) -> ShardCache | None:
        if not (remote := [place.folder for place in self.places if locations.is_remote(place.folder)]):
            return None
        locations.filesystem(remote[0])  # imports s3fs now, once for all the loader's processes
        folder = self.settings.cache_dir or platformdirs.user_cache_path("oxherd") / "shards"
        limit = int(self.settings.cache_gb * 1e9)
        streaming = max(self.size, sum(shard.size for shard in info.shards)) > limit
        return ShardCache(Path(folder).expanduser().absolute(), limit, streaming)

    def require_trainable(self) -> None:
        splits = self.manifest.splits
        if "train" not in splits:
            raise OxherdError(
                f"The dataset has no train split, only {' and '.join(splits)}. Give the folder that holds every split; "
                "or, to train on these images, take the split's name out of their folder and file names."
            )
        if NEEDED_IN_TRAIN in self.manifest.problems and not ("val" in splits and splits["val"].boxes):
            raise OxherdError(
                "The images are nearly the same frames of one scene, so none is left for a fair score. Add images of "
                "other scenes. To train anyway, pass --dataset.keep-splits; the AP will then be too high."
            )
        if "val" not in splits:
            raise OxherdError("The dataset has too few different images with boxes to hold any out. Label more images.")
        for name in ("train", "val"):
            if splits[name].boxes == splits[name].ignored_boxes:
                raise OxherdError(f"The {name} split has no boxes, apart from any crowd or difficult ones. Label it.")
        if damaged := self.damaged_shards():
            raise OxherdError(f"{damaged[0]} is missing or cut short. Copy or prepare the dataset again.")

    def damaged_shards(self) -> list[str]:
        """Those that are missing or of the wrong size, as after an interrupted copy. Nothing is read."""
        damaged = []
        for folder, files in self.files().items():
            sizes = locations.contents_of(folder)
            damaged += [
                f"{folder}/{name}"
                for name, size in files.items()
                if name not in sizes or size not in (None, sizes[name])
            ]
        return damaged

    def files(self) -> dict[str, dict[str, int | None]]:
        """By folder, those that a reader opens. A shard comes with its size."""
        files: dict[str, dict[str, int | None]] = {self.location: {}} | {place.folder: {} for place in self.places}
        for split in self.manifest.splits.values():
            for shard in split.shards:
                files[self.places[shard.source or 0].folder][shard.name] = shard.size
            files[self.location] |= dict.fromkeys(split.side_files)
        return files

    def summary(self) -> dict[str, Any]:
        return {
            "classes": list(self.classes),
            "splits": {
                name: {"images": info.images, "boxes": info.boxes} for name, info in self.manifest.splits.items()
            },
            "problems": {kind: problem.count for kind, problem in self.manifest.problems.items()},
        }

    def report_files(self) -> dict[str, bytes]:
        """A combination's report says only what combining changed, so the reports of its sources come with it."""
        if len(self.places) > 1:
            folders = {"": self.location} | {f"source{n + 1}/": place.folder for n, place in enumerate(self.places)}
        else:
            folders = {"": self.places[0].folder} | ({"combination/": self.location} if self.manifest.sources else {})
        paths = {prefix + name: f"{folder}/{name}" for prefix, folder in folders.items() for name in REPORT_FILES}
        return {name: content for name, path in paths.items() for content in locations.read_each([path]) if content}


def _damaged(shard: str) -> OxherdError:
    return OxherdError(f"{shard} is missing or damaged. Prepare the dataset again.")

"""A node's copies of remote shards, shared by every process on it and kept within a limit.

Files are named by their SHA-256, so datasets and trials share them. A process holds a shared `flock` on each shard that
it has mapped, and the kernel drops that lock with the mapping, however the process ends. Eviction passes over locked
files, because deleting a mapped file frees no space.
"""

import fcntl
import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from filelock import FileLock

from oxherd.data.store.manifest import ShardInfo
from oxherd.errors import OxherdError
from oxherd.storage import locations
from oxherd.storage.file_locks import remove_unless_locked


@dataclass(frozen=True)
class ShardCache:
    folder: Path
    limit: int
    streaming: bool
    """Whether the dataset exceeds the limit, and so is read a few shards at a time.

    When shards in use leave no space, those few are held in memory. A whole dataset could not be, so it goes to disk.
    """

    def open(self, dataset: str, shard: ShardInfo) -> pa.Buffer:
        with locations.explained("use the shard cache", str(self.folder)):
            if (mapped := self._map(shard)) is not None:
                return mapped
            content = self.prefetch(dataset, shard)
            return self._map(shard) or pa.py_buffer(content or _download(dataset, shard))

    def prefetch(self, dataset: str, shard: ShardInfo) -> bytes | None:
        """Marks the shard as recently used, or else downloads it once for the whole node and returns it."""
        with self._lock(shard.sha256[:2]):
            with suppress(FileNotFoundError):
                os.utime(self._path(shard))
                if self._path(shard).stat().st_size == shard.size:
                    return None
            content = _download(dataset, shard)
            self._store(shard, content)
            return content

    def _path(self, shard: ShardInfo) -> Path:
        return self.folder / f"{shard.sha256}.arrow"

    def _map(self, shard: ShardInfo) -> pa.Buffer | None:
        with suppress(FileNotFoundError), pa.memory_map(str(self._path(shard))) as file:
            fcntl.flock(file.fileno(), fcntl.LOCK_SH)
            os.utime(self._path(shard))  # fails if the file was evicted before the lock was taken
            if file.size() == shard.size:
                return file.read_buffer()
        return None

    def _store(self, shard: ShardInfo, content: bytes) -> None:
        with self._lock("space"):
            if (shard.size <= self.limit and self._evict_for(shard.size)) or not self.streaming:
                partial = self.folder / "partial"
                with partial.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(self._path(shard))

    def _evict_for(self, size: int) -> bool:
        (self.folder / "partial").unlink(missing_ok=True)
        files = {path: path.stat() for path in self.folder.glob("[0-9a-f]" * 64 + ".arrow")}
        excess = sum(status.st_size for status in files.values()) + size - self.limit
        for path in sorted(files, key=lambda path: files[path].st_mtime_ns):
            if excess <= 0:
                break
            if remove_unless_locked(path):
                excess -= files[path].st_size
        return excess <= 0

    def _lock(self, name: str) -> FileLock:
        return FileLock(self.folder / "locks" / name, poll_interval=0.005)


def _download(dataset: str, shard: ShardInfo) -> bytes:
    location = f"{dataset}/{shard.name}"
    for _ in range(2):
        content = locations.read(location)
        if hashlib.sha256(content).hexdigest() == shard.sha256:
            return content
    raise OxherdError(f"{location} does not match its checksum. Prepare or upload the dataset again.")

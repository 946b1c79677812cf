"""Preparing again leaves a live run its shards, and locks work by the rules of NFS."""

import fcntl
import hashlib
import pickle
import shutil
import struct
import threading
from pathlib import Path

import pytest

from oxherd.cluster.visibility import _require_visible, _shared_files
from oxherd.data.ingest import destination
from oxherd.data.ingest.preparation import prepare
from oxherd.data.store import dataset_versions as versions
from oxherd.data.store.dataset_versions import VersionLock, files_of
from oxherd.data.store.manifest import MANIFEST, ShardInfo
from oxherd.data.store.shard_cache import ShardCache
from oxherd.errors import OxherdError
from tests.data.builders import TWO_SPLITS, boxes_of, expected, put, write_yolo


@pytest.fixture
def nfs_locks(monkeypatch):
    """NFS turns `flock` into a lock on all of the file's bytes, which is what this takes."""

    def flock(file, operation):
        kind = {fcntl.LOCK_SH: fcntl.F_RDLCK, fcntl.LOCK_EX: fcntl.F_WRLCK, fcntl.LOCK_UN: fcntl.F_UNLCK}
        command = fcntl.F_OFD_SETLK if operation & fcntl.LOCK_NB else fcntl.F_OFD_SETLKW
        fcntl.fcntl(file, command, struct.pack("hhqqi4x", kind[operation & ~fcntl.LOCK_NB], 0, 0, 0, 0))

    if not hasattr(fcntl, "F_OFD_SETLK"):
        pytest.skip("needs Linux")
    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.fixture
def version(tmp_path):
    """Prepares into one folder, with that many of the training images stripped of their boxes."""

    def make(number):
        source = write_yolo(tmp_path / "source", TWO_SPLITS)
        for stripped in range(number):
            put(source / f"labels/train/img{stripped}.txt", "")
        return prepare(str(source), str(tmp_path / "out"))

    return make


def shards_in(tmp_path):
    return {path.name for path in (tmp_path / "out").glob("*-????????????.*")}


@pytest.mark.parametrize("locks", ["local", "nfs"])
def test_a_version_stays_while_any_copy_of_its_hold_lives(version, tmp_path, locks, request):
    if locks == "nfs":
        request.getfixturevalue("nfs_locks")
    first = version(0)
    hold = pickle.loads(pickle.dumps(VersionLock(first.location, first.manifest)))
    for number in (0, 1, 2, 3):
        version(number)
    assert boxes_of(first) == expected(TWO_SPLITS)
    del first, hold
    before, last = version(3).manifest, version(4).manifest
    assert shards_in(tmp_path) == files_of(before) | files_of(last)


def test_a_hold_outlasts_the_time_for_which_the_last_version_is_kept(version, tmp_path, monkeypatch):
    monkeypatch.setattr(versions, "KEPT_SECONDS", 0)
    first = version(0)
    hold = VersionLock(first.location, first.manifest)
    version(1)
    assert boxes_of(first) == expected(TWO_SPLITS)
    del first, hold
    last = version(1).manifest
    assert shards_in(tmp_path) == files_of(last)


def test_a_version_without_a_lock_file_is_kept_by_time(version, tmp_path):
    first = version(0)
    shutil.rmtree(tmp_path / "out" / versions.FOLDER)
    for number in (1, 2):
        version(number)
    assert boxes_of(first) == expected(TWO_SPLITS)


def test_a_prepare_that_fails_leaves_the_replaced_version_too(version, tmp_path):
    first = version(0)
    version(1)
    with pytest.raises(ZeroDivisionError):
        prepare(str(tmp_path / "source"), first.location, progress=lambda done, total: done / 0)
    assert boxes_of(first) == expected(TWO_SPLITS)


def test_a_worker_that_starts_late_sees_the_replaced_version_unless_it_is_gone(version, monkeypatch):
    monkeypatch.setattr("ray.util.get_node_ip_address", lambda: "127.0.0.1")
    first = version(0)
    files = _shared_files(first, f"{version(1).location}/{MANIFEST}")
    _require_visible(files)
    Path(first.location, first.split("train").shards[0].name).unlink()
    with pytest.raises(OxherdError, match="cannot see the dataset"):
        _require_visible(files)


def test_on_nfs_a_shard_is_evicted_once_it_is_not_in_use(nfs_locks, tmp_path):
    cache, shards = ShardCache(tmp_path / "cache", limit=250, streaming=True), []
    for number in range(3):
        content, name = bytes([number]) * 100, f"train-{number:05}-{'0' * 12}.arrow"
        (tmp_path / name).write_bytes(content)
        shards.append(ShardInfo(name=name, rows=1, size=100, sha256=hashlib.sha256(content).hexdigest()))
    in_use = cache.open(str(tmp_path), shards[0])
    for shard in shards[1:]:
        cache.open(str(tmp_path), shard)
    assert {path.stem for path in cache.folder.glob("*.arrow")} == {shards[0].sha256, shards[2].sha256}
    del in_use


def test_on_nfs_a_folder_has_one_writer_at_a_time(nfs_locks, tmp_path):
    inside, most = [], []

    def write():
        for _ in range(20):
            with destination.locked(str(tmp_path / "out")):
                inside.append(1)
                put(tmp_path / "out/file", "gives the other threads a turn")
                most.append(len(inside))
                inside.pop()

    threads = [threading.Thread(target=write) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert most == [1] * 80 and [path.name for path in (tmp_path / "out").iterdir()] == ["file"]

"""`prepare` is atomic and careful with folders; a prepared dataset is reused, portable and light to read."""

import errno
import io
import json
import multiprocessing
import os
import pickle
import shutil
import signal
import tracemalloc

import pytest

import oxherd
from oxherd.api.prepare import open_data
from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.dataset import Dataset
from oxherd.data.ingest import build, preparation
from oxherd.data.ingest.parallel import thread_map
from oxherd.data.ingest.preparation import ensure_prepared, prepare
from oxherd.data.sampling.order import SampleOrder
from oxherd.data.store.manifest import MANIFEST
from oxherd.errors import OxherdError, StorageFailure
from oxherd.storage import locations
from oxherd.storage.folders import Storage
from tests.data.builders import (
    TWO_SPLITS,
    boxes_of,
    edit_json,
    expected,
    noise,
    photos,
    prepared,
    put,
    write_coco,
    write_voc,
    write_yolo,
)

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def source(tmp_path):
    return write_yolo(tmp_path / "source", TWO_SPLITS)


def killed_while_preparing(source, out, **options):
    def die(done, total):
        if done == total:
            os.kill(os.getpid(), signal.SIGKILL)

    process = FORK.Process(target=prepare, args=(str(source), str(out)), kwargs={"progress": die, **options})
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def test_a_killed_prepare_leaves_nothing_that_looks_complete_and_can_be_run_again(tmp_path, source):
    out = tmp_path / "out"
    killed_while_preparing(source, out)
    assert list(out.glob("*.arrow"))
    with pytest.raises(OxherdError, match="not a prepared dataset"):
        Dataset.open(str(out))
    with pytest.raises(OxherdError, match="was interrupted"):
        ensure_prepared(str(out), str(tmp_path / "cache"))
    assert boxes_of(prepare(str(source), str(out))) == expected(TWO_SPLITS)


def test_preparing_again_keeps_the_old_dataset_until_the_new_is_whole(tmp_path, source):
    out = tmp_path / "out"
    prepare(str(source), str(out))
    notes = put(out / "notes.txt", "mine")
    other = {"train": photos(3, "new"), "val": photos(1, "later")}
    killed_while_preparing(write_voc(tmp_path / "other", other), out, overwrite=True)
    assert boxes_of(Dataset.open(str(out))) == expected(TWO_SPLITS)
    assert boxes_of(prepare(str(tmp_path / "other"), str(out), overwrite=True)) == expected(other)
    assert len(list(out.glob("*.arrow"))) == 4  # with those of the version before
    assert notes.read_text() == "mine"


def test_only_a_dataset_from_another_source_needs_overwrite(tmp_path, source):
    out, other = tmp_path / "out", write_voc(tmp_path / "other", TWO_SPLITS)
    oxherd.prepare(source, out)
    put(source / "labels/train/img0.txt", "")
    assert oxherd.prepare(source / "data.yaml", out).split("train").boxes == 10
    with pytest.raises(OxherdError, match=r"another source.*--overwrite"):
        oxherd.prepare(other, out)
    assert oxherd.prepare(other, out, overwrite=True).manifest.source_format == "voc"


def test_two_label_files_in_one_folder_are_two_sources(tmp_path):
    first, second = sorted(write_coco(tmp_path / "coco", TWO_SPLITS).rglob("*.json"))
    oxherd.prepare(first, tmp_path / "out")
    with pytest.raises(OxherdError, match="another source"):
        oxherd.prepare(second, tmp_path / "out")


def test_reading_settings_are_said_to_have_no_effect_on_a_prepared_dataset(tmp_path, source, capsys):
    storage, settings = Storage.at(tmp_path / "runs"), DatasetConfig(split_seed=1, cache_gb=1)
    prepared = open_data(str(source), storage, settings)
    assert "no effect" not in capsys.readouterr().err
    open_data(prepared.location, storage, settings)
    assert "--dataset.split-seed=1 has no effect" in capsys.readouterr().err


def test_a_datasets_notices_are_shown_once_and_again_when_it_changes(tmp_path, source, capsys):
    def notices_on_opening():
        open_data(str(source), Storage.at(tmp_path / "runs"), DatasetConfig())
        return capsys.readouterr().err

    next(source.rglob("img0.jpg")).unlink()
    assert "1 × labels that belong to no image" in notices_on_opening()
    assert notices_on_opening() == ""
    next(source.rglob("img1.jpg")).unlink()
    assert "2 × labels that belong to no image" in notices_on_opening()


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO])
def test_an_image_that_the_disk_does_not_give_stops_prepare(tmp_path, source, monkeypatch, code):
    def failing_open(path, mode):
        if path.endswith("img0.jpg"):
            raise OSError(code, os.strerror(code))
        return io.FileIO(path)

    monkeypatch.setattr(locations, "open", failing_open, raising=False)
    with pytest.raises(StorageFailure, match=rf"img0\.jpg: {os.strerror(code)}"):
        prepare(str(source), str(tmp_path / "out"))
    assert not (tmp_path / "out" / MANIFEST).exists()


def test_what_an_earlier_reader_prepared_is_not_reused(tmp_path, source, monkeypatch):
    earlier = ensure_prepared(str(source), str(tmp_path / "cache"))
    monkeypatch.setattr(preparation, "READING_REVISION", preparation.READING_REVISION + 1)
    assert ensure_prepared(str(source), str(tmp_path / "cache")).location != earlier.location


def test_a_folder_of_other_files_is_never_written_to(tmp_path, source):
    mine = put(tmp_path / "out/report.txt", "mine")
    for out in (mine.parent, mine, source):
        with pytest.raises(OxherdError, match="not empty and is not a prepared dataset"):
            prepare(str(source), str(out))
    assert [file.read_text() for file in mine.parent.iterdir()] == ["mine"]


def test_a_source_is_prepared_once_until_it_or_a_setting_changes(source):
    def prepares(**settings):
        calls = []
        cache, ignore = str(source / "runs/datasets"), [str(source / "runs")]
        ensure_prepared(
            str(source), cache, DatasetConfig(**settings), progress=lambda *n: calls.append(n), ignore=ignore
        )
        return calls[-1:] == [(9, 9)]

    assert prepares()
    put(source / "runs/first/config.json", "{}")
    assert not prepares()
    assert not prepares(cache_gb=1)
    assert prepares(exif="stored")
    label = source / "labels/train/img0.txt"
    before = label.stat()
    put(label, "1" + label.read_text()[1:])
    os.utime(label, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert prepares()
    put(source / "images/train/img0.jpg", noise("retaken"))
    assert prepares()
    for shard in source.glob("runs/datasets/*/val-*"):
        os.truncate(shard, 0)
    assert prepares()


def test_a_change_outside_the_yaml_files_folder_is_noticed(tmp_path, source):
    file = put(tmp_path / "project/pets.yaml", f"path: {source}\n" + (source / "data.yaml").read_text())
    first = ensure_prepared(str(file), str(tmp_path / "cache"))
    assert ensure_prepared(str(file), str(tmp_path / "cache")).location == first.location
    put(source / "labels/train/img0.txt", "")
    assert ensure_prepared(str(file), str(tmp_path / "cache")).split("train").boxes == first.split("train").boxes - 2


def _prepare_and_tell(source, cache):
    calls = []
    return ensure_prepared(source, cache, progress=lambda *counts: calls.append(counts)).fingerprint, bool(calls)


def test_processes_that_prepare_one_source_at_once_do_the_work_once(tmp_path, source):
    with FORK.Pool(4) as pool:
        results = pool.starmap(_prepare_and_tell, [(str(source), str(tmp_path / "cache"))] * 4, chunksize=1)
    assert len({fingerprint for fingerprint, _ in results}) == 1
    assert sum(worked for _, worked in results) == 1


def test_the_fingerprint_follows_content_and_not_location(tmp_path, source):
    moved = shutil.copytree(source, tmp_path / "a/b")
    assert prepared(moved).fingerprint == prepared(source).fingerprint
    put(moved / "labels/val/held0.txt", "")
    assert prepared(moved).fingerprint != prepared(source).fingerprint
    assert str(tmp_path).encode() not in b"".join(prepared(source).report_files().values())


def test_a_newer_format_and_a_damaged_dataset_are_refused_clearly(tmp_path, source):
    out = tmp_path / "out"
    dataset = prepare(str(source), str(out))
    assert json.loads((out / MANIFEST).read_text())["format_version"] == 2
    shard = next(out.glob("val-*"))
    os.truncate(shard, 100)
    with pytest.raises(OxherdError, match=f"{shard.name} is missing or damaged"):
        dataset.split("val")[0]
    with pytest.raises(OxherdError, match=f"{shard.name} is missing or cut short"):
        dataset.require_trainable()
    with pytest.raises(OxherdError, match=r"no test split\. It has: train, val"):
        dataset.split("test")
    edit_json(out / MANIFEST, lambda fields: fields.update(format_version=4))
    with pytest.raises(OxherdError, match=r"format version 4.*Upgrade"):
        Dataset.open(str(out))


def test_credentials_in_an_address_are_refused_without_being_repeated(source):
    with pytest.raises(OxherdError, match="cannot hold credentials") as refusal:
        prepare(str(source), "s3://key:hunter2@bucket/out")
    assert "hunter2" not in str(refusal.value)


def test_only_a_large_source_is_handed_to_the_cluster(tmp_path, source, monkeypatch):
    calls = []

    def counted(function, jobs, local_paths):
        calls.append(len(jobs))
        return thread_map(function, jobs)

    prepare(str(source), str(tmp_path / "out"), parallel=counted)
    assert calls == []
    monkeypatch.setattr(build, "SMALL_SOURCE_BYTES", 1000)
    prepare(str(source), str(tmp_path / "out"), parallel=counted)
    assert calls == [2, 2]


@pytest.mark.slow
def test_ray_tasks_write_the_same_shards_and_pass_on_a_refusal(tmp_path, monkeypatch):
    from oxherd.cluster.connect import connect
    from oxherd.cluster.ray_tasks import ray_map
    from oxherd.storage.locations import absolute

    source = write_coco(tmp_path / "source", {"train": photos(200)})
    monkeypatch.setattr(build, "SMALL_SOURCE_BYTES", 0)
    with connect():
        assert prepare(str(source), str(tmp_path / "out"), parallel=ray_map).fingerprint == prepared(source).fingerprint
        here = os.path.realpath("/proc/self")
        assert here not in ray_map(os.path.realpath, ["/proc/self"], [str(source)])
        assert here in ray_map(os.path.realpath, ["/proc/self"], [str(tmp_path / "seen by no node")])
        with pytest.raises(OxherdError, match=r"^ftp:// is not supported"):
            list(ray_map(absolute, ["a", "ftp://b", *"cdefgh"]))


def test_memory_stays_flat_over_a_long_run(tmp_path):
    order = SampleOrder(prepared(write_coco(tmp_path / "source", {"train": photos(500)})).split("train"), seed=0)
    size_before_reading = len(pickle.dumps(order))
    tracemalloc.start()
    for position in range(5000):
        order.records(position, 2)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # One Python object a row would pass this bound many times over, and be copied by every forked process.
    assert held < 150 * len(order.split) + 3000 * len(order.split.shards)
    assert len(pickle.dumps(order)) == size_before_reading

"""Sources and prepared datasets on a real S3 server, read through a node's cache."""

import multiprocessing
import os
import threading
from collections import Counter

import pytest
import s3fs

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.combination import ensure_combined
from oxherd.data.dataset import Dataset
from oxherd.data.ingest.preparation import ensure_prepared, prepare
from oxherd.data.sampling.order import SampleOrder
from oxherd.data.store import dataset_versions as versions
from oxherd.errors import OxherdError
from oxherd.storage import locations
from tests.data.builders import TWO_SPLITS, WRITERS, Photo, boxes_of, photos, prepared, put, write_coco, write_yolo
from tests.data.scenes import pan, photo
from tests.s3_server import SECRET, cache_bytes, s3_bucket, s3_server  # noqa: F401

pytestmark = pytest.mark.slow
FORK = multiprocessing.get_context("fork")
ROWS = 1200


def upload(folder, location):
    files = {f"{location}/{f.relative_to(folder)}": f.read_bytes() for f in folder.rglob("*") if f.is_file()}
    for path, content in files.items():
        locations.write(path, content)
    return location


@pytest.fixture(scope="module")
def bucket(request):
    return request.getfixturevalue("s3_bucket")


@pytest.fixture(scope="module")
def twins(bucket, tmp_path_factory):
    """One dataset, on disk and on S3."""
    splits = {"train": photos(ROWS), "val": photos(400, "held")}
    source = write_coco(tmp_path_factory.mktemp("s3") / "source", splits)
    return prepared(source), prepare(str(source), f"{bucket}/twin")


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Counts the shards that this process and its children fetch."""
    log, read = tmp_path / "downloads", locations.read

    def logged(location):
        with log.open("a") as file:
            file.write(location + "\n")
        return read(location)

    monkeypatch.setattr(locations, "read", logged)
    return lambda: Counter(line for line in log.read_text().split() if line.endswith(".arrow"))


def cached(dataset, folder, share):
    return Dataset.open(dataset.location, DatasetConfig(cache_dir=str(folder), cache_gb=dataset.size * share / 1e9))


def finish_prefetching():
    for thread in threading.enumerate():
        if thread.name == "oxherd-prefetch":
            thread.join()


def read_samples(order, positions, folder):
    names, peak = [], 0
    for position in positions:
        names.append([record.file_name for record in order.records(position, 5)])
        peak = max(peak, cache_bytes(folder)) if position % 7 == 0 else peak
    finish_prefetching()
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        assert not [line for line in maps if str(folder) in line and "(deleted)" in line]
    return names, peak


@pytest.mark.parametrize("name", WRITERS)
def test_a_source_on_s3_prepares_as_it_does_on_disk(bucket, tmp_path, name):
    local = WRITERS[name](tmp_path / "source", TWO_SPLITS | {"test": [Photo("no [boxes] é+1.jpg")]})
    dataset = prepare(upload(local, f"{bucket}/{name}"), f"{bucket}/{name}-prepared")
    assert dataset.fingerprint == prepared(local).fingerprint
    assert dataset.report_files() == prepared(local).report_files()
    assert SECRET.encode() not in locations.read(f"{dataset.location}/oxherd-dataset.json")
    dataset.require_trainable()


def test_a_source_on_s3_is_prepared_again_only_after_it_changes(bucket, tmp_path):
    source = upload(WRITERS["yolo"](tmp_path / "source", TWO_SPLITS), f"{bucket}/changing")
    first = ensure_prepared(source, f"{source}/cache")
    assert ensure_prepared(source, f"{source}/cache", progress=pytest.fail).location == first.location
    locations.write(f"{source}/labels/val/held0.txt", b"")
    assert ensure_prepared(f"{source}/data.yaml", str(tmp_path / "cache")).split("val").boxes == 4
    assert ensure_prepared(source, f"{source}/cache").summary()["splits"]["val"]["boxes"] == 4
    with pytest.raises(OxherdError, match="not empty"):
        prepare(source, f"{source}/images")


def test_replaced_versions_stay_readable_for_a_time(bucket, tmp_path, monkeypatch):
    source, settings = write_yolo(tmp_path / "source", TWO_SPLITS), DatasetConfig(cache_dir=str(tmp_path / "cache"))
    wanted, datasets = boxes_of(prepared(source)), []
    for number in range(3):
        datasets.append(prepare(str(source), f"{bucket}/versions", settings))
        put(source / f"labels/train/img{number}.txt", "")
    assert boxes_of(datasets[0]) == wanted
    monkeypatch.setattr(versions, "KEPT_SECONDS", 0)
    last = prepare(str(source), f"{bucket}/versions")
    shards = {name for name in locations.contents_of(last.location) if name.endswith((".arrow", ".bin"))}
    assert shards == versions.files_of(last.manifest)


def test_processes_share_one_download_of_each_shard_and_get_the_local_order(twins, tmp_path, downloads):
    local, remote = twins
    order = SampleOrder(cached(remote, tmp_path / "cache", 1.01).split("train"), 0)
    with FORK.Pool(3) as pool:
        results = pool.starmap(read_samples, [(order, range(300), tmp_path / "cache")] * 3, chunksize=1)
    wanted, _ = read_samples(SampleOrder(local.split("train"), 0), range(300), tmp_path / "cache")
    assert [names for names, _ in results] == [wanted] * 3
    assert list(downloads().values()) == [1] * len(order.split.shards)


def test_a_cache_of_a_quarter_serves_every_row_once_an_epoch_within_its_limit(twins, tmp_path, downloads):
    folder, dataset = tmp_path / "cache", cached(twins[1], tmp_path / "cache", 0.25)
    order = SampleOrder(dataset.split("train"), 0)
    assert 1 < order.split.window < len(order.split.shards) / 4
    alone, peak = read_samples(order, range(2 * ROWS), folder)
    assert max(downloads().values()) <= 3  # each epoch, and the first window of the next
    with FORK.Pool(2) as pool:
        shares = pool.starmap(read_samples, [(order, range(rank, 2 * ROWS, 2), folder) for rank in (0, 1)], chunksize=1)
    assert [names for names, _ in shares] == [alone[0::2], alone[1::2]]
    for epoch in (alone[:ROWS], alone[ROWS:]):
        assert len({names[0] for names in epoch}) == ROWS
    assert boxes_of(dataset) == boxes_of(twins[0])
    finish_prefetching()
    assert dataset.size / 8 < max(peak, cache_bytes(folder), *(peak for _, peak in shares)) <= dataset.size / 4


def test_the_next_window_is_fetched_before_it_is_needed(twins, tmp_path, downloads):
    order = SampleOrder(cached(twins[1], tmp_path / "cache", 0.25).split("train"), 0)
    read_samples(order, [0], tmp_path / "cache")
    assert len(downloads()) == 2 * order.split.window


def test_a_shard_in_use_is_not_evicted(twins, tmp_path):
    dataset = cached(twins[1], tmp_path / "cache", 0.1)
    split = dataset.split("train")
    record = split[0]
    path = tmp_path / "cache" / f"{split.shards[0].sha256}.arrow"
    assert len(list(split)) == ROWS
    assert path.exists()
    del record
    assert sum(1 for _ in dataset.split("val")) == 400
    finish_prefetching()
    assert not path.exists()


def test_a_dataset_that_fits_is_not_held_in_memory_while_another_fills_the_cache(twins, bucket, tmp_path):
    first = cached(twins[1], tmp_path / "cache", 1.01)
    in_use = [*first.split("train"), *first.split("val")]
    source = write_coco(tmp_path / "source", {"val": photos(40, "other")})
    second = prepare(str(source), f"{bucket}/second", first.settings).split("val")
    assert len(list(second)) == 40
    assert cache_bytes(tmp_path / "cache") == first.size + sum(shard.size for shard in second.shards)
    del in_use


def test_a_cache_smaller_than_a_shard_still_works_and_stays_empty(twins, tmp_path):
    assert boxes_of(cached(twins[1], tmp_path / "cache", 1e-4)) == boxes_of(twins[0])
    assert cache_bytes(tmp_path / "cache") == 0


def test_a_shard_that_changed_on_s3_is_refused_and_a_cut_copy_is_fetched_again(bucket, tmp_path):
    dataset = prepare(str(write_coco(tmp_path / "source", TWO_SPLITS)), f"{bucket}/damaged")
    dataset = cached(dataset, tmp_path / "cache", 2)
    name = dataset.split("val")[0].file_name
    os.truncate(next((tmp_path / "cache").glob("*.arrow")), 100)
    assert dataset.split("val")[0].file_name == name
    shard = f"{dataset.location}/{dataset.split('train').shards[0].name}"
    locations.write(shard, locations.read(shard).replace(b"img0", b"img9"))
    with pytest.raises(OxherdError, match="does not match its checksum"):
        dataset.split("train")[0]


def _message_with(variables, location):
    os.environ.update(variables)
    try:
        ensure_prepared(location, "/unused")
    except OxherdError as error:
        return str(error)


def test_a_wrong_address_or_key_gets_a_message(twins):
    with FORK.Pool(1, maxtasksperchild=1) as pool:
        assert "does not exist" in pool.apply(_message_with, ({}, "s3://no-such-bucket/data"))
        message = pool.apply(_message_with, ({"AWS_SECRET_ACCESS_KEY": "wrong"}, twins[1].location))
    assert "credentials" in message


def test_a_source_on_s3_joins_a_local_one_and_is_fetched_only_when_it_is_read(bucket, tmp_path, downloads):
    remote = prepare(str(write_coco(tmp_path / "a", TWO_SPLITS)), f"{bucket}/joined")
    local = prepared(write_yolo(tmp_path / "b", {"train": photos(4, "more"), "val": photos(2, "also")}))
    settings = DatasetConfig(cache_dir=str(tmp_path / "cache"), rename="dog=hound")
    both = ensure_combined({"a": remote, "b": local}, f"{bucket}/combined", settings)
    both.require_trainable()
    assert not downloads()
    assert {split: len(images) for split, images in boxes_of(both).items()} == {"train": 10, "val": 5}
    assert downloads() and all(name.startswith(remote.location) for name in downloads())


def test_leaving_frames_out_of_a_dataset_on_s3_downloads_its_labels_and_not_its_images(bucket, tmp_path, monkeypatch):
    frames, others = pan(40, 4), list(map(photo, range(24)))
    source = write_coco(tmp_path / "source", {"train": [*frames[:3], *others], "val": frames[3:]})
    remote, settings = prepare(str(source), f"{bucket}/clips"), DatasetConfig(cache_dir=str(tmp_path / "cache"))
    fetch, sizes = s3fs.S3File._fetch_range, []
    monkeypatch.setattr(s3fs.S3File, "_fetch_range", lambda *at: (sizes.append(at[2] - at[1]), fetch(*at))[1])

    dataset = ensure_combined({"": remote}, f"{bucket}/combined", settings, to_train_on=True)

    assert 0 < sum(sizes) < remote.size / 10 and not list(tmp_path.glob("cache/*.arrow"))
    assert dataset.summary()["splits"]["train"] == {"images": 24, "boxes": sum(len(item.boxes) for item in others)}
    assert len(boxes_of(dataset)["train"]) == 24 and list(tmp_path.glob("cache/*.arrow"))

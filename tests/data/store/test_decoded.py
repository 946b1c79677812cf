import os
import subprocess
import sys
import uuid

import numpy as np
import pytest
import torch

from oxherd.config.dataset_options import DatasetConfig
from oxherd.config.schema import AugmentConfig
from oxherd.data.dataset import Dataset
from oxherd.data.sampling.augment import Augmenter
from oxherd.data.sampling.loader import BatchRequest, load_batches
from oxherd.data.sampling.order import SampleOrder
from oxherd.data.store import image_cache as decoded
from oxherd.data.store.image_cache import ImageCache
from oxherd.data.store.shards import Record
from tests.data.builders import Photo, encode, prepared, write_coco

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cache is a Linux memfd")


def new_cache(limit=2**30):
    cache = ImageCache(uuid.uuid4().hex, 128, limit)
    decoded.held_file(cache.name)
    return cache


def batches(dataset, cache, processes=0):
    settings = AugmentConfig(scale_min=0.2, mixup_prob=0.5)
    augmenter = Augmenter(SampleOrder(dataset.split("train"), 0), settings, 0, 128, cache)
    requests = [BatchRequest(range(first, first + 8), 128, False) for first in range(0, 96, 8)]
    return list(load_batches(augmenter, requests, processes, requests[0]))


def test_the_cache_changes_no_sample_and_what_loader_processes_decode_serves_everyone(shapes, monkeypatch):
    expected, cache = batches(shapes, None), new_cache()
    torch.testing.assert_close(batches(shapes, cache, processes=2), expected, rtol=0, atol=0)
    monkeypatch.setattr(Record, "decode_shrunk", None)
    torch.testing.assert_close(batches(shapes, cache), expected, rtol=0, atol=0)


def test_it_works_on_a_python_that_was_built_without_memfd_create(shapes, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    record = shapes.split("train")[0]
    assert (new_cache().decode(record) == record.decode_shrunk(128)).all()


def test_an_unrelated_process_finds_the_same_cache(shapes):
    cache, record = new_cache(), shapes.split("train")[5]
    cache.decode(record)
    code = f"""
from types import SimpleNamespace
from oxherd.data.store.image_cache import ImageCache
print({cache}.decode(SimpleNamespace(row=5)).sum())"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) == record.decode_shrunk(128).sum()


def test_a_large_png_is_kept_shrunk_and_apart_for_each_image_size_and_pixel_range(tmp_path):
    def photo(name, seed):
        pixels = np.random.default_rng(seed).integers(0, 256, (400, 800, 3), np.uint8)
        return Photo(name, [("cat", 10, 10, 90, 90)], (800, 400), encode(pixels, "PNG"))

    dataset = prepared(write_coco(tmp_path / "source", {"train": [photo("a.png", 0)], "val": [photo("b.png", 1)]}))
    record = dataset.split("train")[0]
    for image_size in (64, 128):
        cache = ImageCache.if_it_fits(dataset, image_size, 0.25)
        for _ in range(2):
            np.testing.assert_array_equal(cache.decode(record), record.decode_shrunk(image_size))
        assert 0 < 512 * os.fstat(decoded.held_file(cache.name).fileno()).st_blocks <= 3 * image_size**2
    other_range = Dataset.open(dataset.location, DatasetConfig(pixel_range=(0, 4095)))
    assert ImageCache.if_it_fits(other_range, 128, 0.25).name != cache.name


def test_it_is_off_unless_the_dataset_fits_and_never_passes_its_limit(shapes):
    assert ImageCache.if_it_fits(shapes, 64, 0.25) is not None
    assert ImageCache.if_it_fits(shapes, 64, 0) is ImageCache.if_it_fits(shapes, 4096, 0.001) is None
    cache = new_cache(limit=300_000)
    torch.testing.assert_close(batches(shapes, cache), batches(shapes, None), rtol=0, atol=0)
    assert 200_000 < 512 * os.fstat(decoded.held_file(cache.name).fileno()).st_blocks <= 300_000 + 4096

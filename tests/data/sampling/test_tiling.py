import os
import sys
import uuid
from collections import Counter

import cv2
import numpy as np
import pytest
import torch

from oxherd.config.schema import AugmentConfig
from oxherd.data.sampling.augment import Augmenter
from oxherd.data.sampling.loader import BatchRequest, load_batches
from oxherd.data.sampling.tiling import MOST_IMAGES_AT_A_TIME, TileOrder, Tiling
from oxherd.data.store.image_cache import held_file
from oxherd.data.store.shards import Record
from oxherd.data.store.tile_cache import TileCache
from oxherd_runtime.description import Shape
from tests.data.builders import Photo, encode, prepared, write_coco

SMALL = [(x, y, x + 12, y + 12) for x in range(4, 372, 32) for y in range(4, 244, 32) if x > 130 or y > 100]
LARGE = (10, 10, 110, 80)
IMAGES, VIEWS = 40, 7  # 3 x 2 tiles, and the whole
TILING = Tiling(128, Shape(64, 64))  # so each is shrunk to half


def photo(number, size=(384, 256)):
    """White objects on a dark ground."""
    ground = np.random.default_rng(number).integers(0, 90, (8, 8, 3), np.uint8)
    pixels = cv2.resize(ground, size)
    boxes = [box for box in (*SMALL, LARGE) if box[2] <= size[0] and box[3] <= size[1]]
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = 255
    labelled = [("dog" if box == LARGE else "cat", *box) for box in boxes]
    return Photo(f"{number}.png", labelled, size, encode(pixels, "PNG", compress_level=1))


def dataset_of(folder, train):
    return prepared(write_coco(folder / "source", {"train": train, "val": [photo(999, (200, 200))]}))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return dataset_of(tmp_path_factory.mktemp("tiling"), [photo(number) for number in range(IMAGES)])


def order_of(dataset, cache=None):
    views = TILING.views_an_image(dataset.manifest.splits["train"])
    return TileOrder(dataset.split("train"), 0, AugmentConfig(), TILING, views, cache)


def leaders(order, epoch=0):
    samples = len(order.split) * order.samples_a_row
    return [order.records(position, 1)[0] for position in range(epoch * samples, (epoch + 1) * samples)]


def test_an_epoch_shows_each_image_whole_and_most_of_its_objects_once_and_the_cuts_move(dataset):
    order = order_of(dataset)
    first, second = leaders(order), leaders(order, 1)
    assert Counter(view.row for view in first) == dict.fromkeys(range(IMAGES), VIEWS)
    assert Counter((view.width, view.height) for view in first) == {(64, 64): 6 * IMAGES, (192, 128): IMAGES}
    small_targets = sum(((view.labels == 0) & ~view.difficult).sum() for view in first)
    assert small_targets == pytest.approx(IMAGES * len(SMALL), rel=0.15)
    cuts = [{view.boxes.tobytes() for view in epoch if view.row == 0} for epoch in (first, second)]
    assert cuts[0] != cuts[1]


def test_boxes_lie_on_their_objects_and_slivers_and_what_is_left_to_the_tiles_are_ignored(dataset):
    slivers = 0
    for view in leaders(order_of(dataset))[:60]:
        is_white = view.read()[..., 0] > 200
        labelled = np.zeros_like(is_white)
        for x1, y1, x2, y2 in view.boxes.round().astype(int):
            labelled[y1:y2, x1:x2] = True
        assert (labelled == is_white).all()
        if view.width > 64:
            assert (view.difficult == (view.labels == 0)).all()
        else:
            whole_areas = np.where(view.labels == 0, 6 * 6, 50 * 35)
            assert (view.difficult == ((view.boxes[:, 2:] - view.boxes[:, :2]).prod(1) < 0.2 * whole_areas)).all()
            slivers += view.difficult.sum()
    assert slivers


def test_images_share_an_epoch_by_their_size_and_a_small_one_stays_whole(tmp_path):
    views = leaders(order_of(dataset_of(tmp_path, [photo(0), photo(1, (120, 80))])))
    assert Counter(view.file_name.rpartition("/")[2] for view in views) == {"0.png": VIEWS, "1.png": 1}
    (small,) = (view for view in views if view.file_name.endswith("1.png"))
    assert (small.width, small.height, small.difficult.tolist()) == (64, 42, [False])


def batches(dataset, cache, positions, processes=0):
    augmenter = Augmenter(order_of(dataset, cache), AugmentConfig(mixup_prob=0.3), 0, 64)
    requests = [BatchRequest(range(first, first + 8), 64, False) for first in positions[::8]]
    return list(load_batches(augmenter, requests, processes, requests[0]))


def new_cache(slots):
    cache = TileCache(uuid.uuid4().hex, (slots or IMAGES) * (3 * 192 * 128 + 8192), slots)
    held_file(cache.name)
    return cache


@pytest.mark.skipif(sys.platform != "linux", reason="the cache is a Linux memfd")
@pytest.mark.parametrize("slots", [None, 2])
def test_a_sample_follows_from_its_position_whatever_the_cache_holds_and_whoever_fills_it(dataset, slots):
    expected, cache = batches(dataset, None, range(280, 296)), new_cache(slots)
    torch.testing.assert_close(batches(dataset, cache, range(264, 296), 2)[2:], expected, rtol=0, atol=0)
    assert 0 < 512 * os.fstat(held_file(cache.name).fileno()).st_blocks <= cache.limit


@pytest.mark.skipif(sys.platform != "linux", reason="the cache is a Linux memfd")
def test_an_image_is_decoded_once_in_an_epoch_though_the_cache_cannot_hold_them_all(dataset, monkeypatch):
    decoded, decode = [], Record.decode_shrunk
    monkeypatch.setattr(
        Record, "decode_shrunk", lambda record, side: decoded.append(record.row) or decode(record, side)
    )
    batches(dataset, new_cache(MOST_IMAGES_AT_A_TIME), range(IMAGES * VIEWS))
    assert sorted(decoded) == list(range(IMAGES))

import pickle
from itertools import pairwise

import numpy as np
import pytest

from oxherd.data.sampling.order import SampleOrder
from tests.data.builders import photos, prepared, write_coco

ROWS = 400


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    splits = {"train": photos(ROWS), "val": photos(1, "held")}
    return prepared(write_coco(tmp_path_factory.mktemp("order") / "source", splits))


@pytest.fixture(params=[None, 1, 3], ids=["whole", "window-of-1", "window-of-3"])
def split(request, dataset):
    split = dataset.split("train")
    assert len(split.shards) > 6
    split.window = request.param or split.window
    return split


def test_each_row_leads_one_sample_an_epoch_in_a_new_order_each_time(split):
    epochs = [
        tuple(order.rows(epoch * ROWS + place, 1)[0] for place in range(ROWS))
        for order in (SampleOrder(split, 0), SampleOrder(split, 1))
        for epoch in range(3)
    ]
    assert all(sorted(epoch) == list(range(ROWS)) for epoch in epochs)
    assert len(set(epochs)) == 6


def test_a_sample_depends_on_its_position_and_not_on_what_was_read_before(split):
    order = SampleOrder(split, 7)
    forwards = [order.rows(position, 5) for position in range(2 * ROWS)]
    other = pickle.loads(pickle.dumps(order))
    for position in range(2 * ROWS - 1, 0, -13):
        assert other.rows(position, 2) == forwards[position][:2]
        assert [r.file_name for r in other.records(position, 5)] == [split[row].file_name for row in forwards[position]]


def test_partners_come_from_the_leaders_window_and_cover_it(split):
    order = SampleOrder(split, 0)
    samples = [order.rows(position, 13) for position in range(ROWS)]
    shards = [{sum(row >= start for start in split.starts) for row in rows} for rows in samples]
    assert max(map(len, shards)) == split.window
    assert len({row for rows in samples for row in rows[1:]}) > 0.99 * ROWS


def test_oversampling_gives_each_image_the_turns_of_its_rarest_class_in_an_epoch_of_the_same_length(split):
    split.boxes_by_class = [1600, 100, 1]  # weights of 1, 4, and 40 before the limit
    rarest = np.arange(ROWS) % 10 // 4  # a row of class 2 also has a box of class 0
    places = [np.arange(start, end) for start, end in pairwise(split.starts)]
    split.labels_in = lambda shard: (
        np.tile(places[shard] - places[shard][0], 2),
        np.r_[rarest[places[shard]], 0 * places[shard]],
    )
    order = SampleOrder(split, 0, oversample=0.5)
    leaders = [order.rows(position, 1)[0] for position in range(10 * ROWS)]
    turns = np.bincount(rarest[leaders]) / np.bincount(rarest)
    assert turns / turns[0] == pytest.approx([1, 4, 10], rel=0.15)
    assert SampleOrder(split, 0, oversample=0.5).rows(7 * ROWS + 3, 1) == [leaders[7 * ROWS + 3]]


def test_a_shard_lists_the_labels_of_its_rows(shapes):
    split = shapes.split("train")
    listed = [
        (split.starts[shard] + row, label)
        for shard in range(len(split.shards))
        for row, label in zip(*split.labels_in(shard), strict=True)
    ]
    assert listed == [(record.row, label) for record in split for label in record.labels] != []

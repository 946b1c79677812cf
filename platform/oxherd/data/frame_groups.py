"""Which images of a prepared split are copies or near-identical frames of each other."""

import numpy as np
from numpy.typing import NDArray

from oxherd.data.dataset import Dataset, Record, Split
from oxherd.data.images.identity import Identities, thumbnail_in_own_range
from oxherd.data.ingest.frames import SCENE, Groups, group_images, scene_of
from oxherd.data.ingest.parallel import thread_map

MOST_DECODED = 1500  # images, at a few milliseconds each
STRETCHES = 50


def independent_groups(dataset: Dataset, name: str) -> Groups:
    """For each image that is scored. A large split is cut into stretches, as a clip's frames have similar names."""
    name = dataset.split_name(name)
    names, stored_rows = zip(*((record.file_name, record.row) for record in dataset.split(name)), strict=True)
    if len(stored := dataset.stored_split(name)) > MOST_DECODED:
        places = np.argsort(sorted(range(len(names)), key=names.__getitem__))
        return places * STRETCHES // len(names)
    return group_frames(stored, dataset.identities(name), may_cut=True)[list(stored_rows)]


def group_frames(split: Split, identities: Identities, may_cut: bool) -> Groups:
    """As the held-out split groups them. Every image is decoded."""
    names, boxes, classes = [], [], []
    for record in split:
        names.append(record.file_name)
        boxes.append(record.box_shares)
        classes.append(frozenset(record.labels[~(record.crowd | record.difficult)].tolist()))
    return group_images(names, identities, scenes_in(split, np.arange(len(split))), boxes, classes, may_cut).groups


def scenes_in(split: Split, rows: NDArray[np.int64]) -> np.ndarray:
    """`rows` is sorted. They are read a shard at a time, because a large split on S3 is streamed."""
    by_shard = np.split(rows, np.searchsorted(rows, split.starts[1:-1]))
    return np.array([scene for some in by_shard for scene in thread_map(_scene, [split[row] for row in some])], SCENE)


def _scene(record: Record) -> np.ndarray:
    with record.opened() as image:
        return scene_of(thumbnail_in_own_range(image)[0], record.box_shares, record.labels)

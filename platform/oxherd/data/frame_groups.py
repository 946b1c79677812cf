"""Which images of a prepared split are copies or near-identical frames of each other."""

import numpy as np
from numpy.typing import NDArray

from oxherd.data.dataset import Dataset, Record, Split
from oxherd.data.images.identity import thumbnail_in_own_range
from oxherd.data.images.turned_copies import GreysOf
from oxherd.data.ingest.frames import Groups, group_images
from oxherd.data.ingest.parallel import thread_map
from oxherd.data.ingest.scenes import SCENE, Frames, scene_of
from oxherd.data.store.side_files import read_side_file, write_side_file

STORED_GROUP = np.dtype("<u4")


def write_frames(folder: str, split: str, frames: Frames) -> dict[str, str]:
    """Returns the names of the side files, by kind. Only the splits that are usually scored get their groups."""
    contents = {"identities": frames.identities.tobytes(), "frames": frames.to_bytes()}
    if split != "train":
        contents["groups"] = group_images(frames).groups.astype(STORED_GROUP).tobytes()
    return {kind: write_side_file(folder, kind, split, content) for kind, content in contents.items()}


def independent_groups(dataset: Dataset, name: str) -> Groups:
    """For each image that is scored."""
    name = dataset.split_name(name)
    if file := dataset.manifest.splits[name].groups:
        groups = np.frombuffer(read_side_file(dataset.location, file), STORED_GROUP).astype(np.int64)
    else:
        groups = group_images(frames_in(dataset, name)).groups
    return groups[dataset.kept_rows(name)]


def frames_in(dataset: Dataset, name: str) -> Frames:
    """Of the split's stored rows. If the dataset has no file of them, every image is decoded."""
    identities = dataset.identities(name)
    if file := dataset.manifest.splits[name].frames:
        return Frames.from_bytes(read_side_file(dataset.location, file), identities)
    split, names, boxes, classes = dataset.stored_split(name), [], [], []
    for record in split:
        names.append(record.file_name)
        boxes.append(record.box_shares)
        classes.append(frozenset(record.labels[~(record.crowd | record.difficult)].tolist()))
    return Frames.named(names, identities, _scenes_in(split, np.arange(len(split))), boxes, classes)


def greys_in(dataset: Dataset, name: str) -> GreysOf:
    """If the dataset has no file of them, only the rows that are asked for are decoded."""
    if dataset.manifest.splits[name].frames:
        return frames_in(dataset, name).scenes["grey"].__getitem__
    return lambda rows: _scenes_in(dataset.stored_split(name), rows)["grey"]


def _scenes_in(split: Split, rows: NDArray[np.int64]) -> np.ndarray:
    """`rows` is sorted. They are read a shard at a time, because a large split on S3 is streamed."""
    by_shard = np.split(rows, np.searchsorted(rows, split.starts[1:-1]))
    return np.array([scene for some in by_shard for scene in thread_map(_scene, [split[row] for row in some])], SCENE)


def _scene(record: Record) -> np.ndarray:
    with record.opened() as image:
        return scene_of(thumbnail_in_own_range(image)[0], record.box_shares, record.labels)

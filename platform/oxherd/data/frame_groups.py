"""Which images of a prepared split show nearly the same, and so are one piece of evidence about a model."""

import numpy as np

from oxherd.data.dataset import Record, Split
from oxherd.data.images.identity import identity_of, thumbnail_of
from oxherd.data.ingest.frames import Groups, group_images, scene_of
from oxherd.data.ingest.parallel import thread_map

MOST_DECODED = 1500  # images, at about 2 ms each
STRETCHES = 50
BATCH = 64  # records held at once. Each keeps its shard mapped, and a large split on S3 is streamed


def group_frames(split: Split) -> Groups:
    """As the held-out split groups them. A large split is cut into stretches, as a clip's frames have similar names."""
    names = [record.file_name for record in split]
    if len(split) > MOST_DECODED:
        places = np.argsort(sorted(range(len(names)), key=names.__getitem__))
        return places * STRETCHES // len(names)
    batches = (
        [split[row] for row in range(len(split))[first : first + BATCH]] for first in range(0, len(split), BATCH)
    )
    described = [description for batch in batches for description in thread_map(_describe, batch)]
    identities, scenes, boxes, classes = zip(*described, strict=True)
    return group_images(names, np.array(identities), np.array(scenes), boxes, classes).groups


def _describe(record: Record) -> tuple[np.ndarray, np.ndarray, np.ndarray, frozenset[int]]:
    with record.opened() as image:
        thumbnail = thumbnail_of(image, record.pixel_range)
    boxes = record.boxes / ((record.width, record.height) * 2)
    classes = frozenset(record.labels[~(record.crowd | record.difficult)].tolist())
    identity = identity_of(thumbnail, boxes, record.content.tobytes())
    return identity, scene_of(thumbnail, boxes, record.labels), boxes, classes

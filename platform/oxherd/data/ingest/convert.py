"""The second pass over the images, which runs in threads or as Ray tasks: write one shard, and count what is in it."""

import hashlib
from dataclasses import dataclass

import numpy as np

from oxherd.data.images.identity import HASH, file_hash
from oxherd.data.ingest.annotations import AREA, CROWD, DIFFICULT, LABEL
from oxherd.data.ingest.image_files import read_images
from oxherd.data.ingest.preview import draw_sample
from oxherd.data.ingest.survey import UsableImage
from oxherd.data.store.counts import count_records
from oxherd.data.store.manifest import ShardInfo, SplitInfo
from oxherd.data.store.shards import Record, encode_shard
from oxherd.errors import OxherdError
from oxherd.storage import locations
from oxherd_runtime.images.decoding import open_image
from oxherd_runtime.images.pixel_range import Range


@dataclass(frozen=True)
class ShardJob:
    out: str
    split: str
    index: int
    images: list[UsableImage]
    class_names: list[str]
    pixel_range: Range | None
    samples: int  # how many of its images to draw for the report


@dataclass(frozen=True)
class ShardResult:
    counts: SplitInfo
    samples: list[np.ndarray]


def convert(job: ShardJob) -> ShardResult:
    contents = read_images([image.labels for image in job.images])
    records = [_record(image, content, job.pixel_range) for image, content in zip(job.images, contents, strict=True)]
    buffer = encode_shard(records)
    sha256 = hashlib.sha256(buffer).hexdigest()
    # Named by content, so that writing a new version never disturbs the one that the manifest still describes.
    shard = ShardInfo(
        name=f"{job.split}-{job.index:05}-{sha256[:12]}.arrow", rows=len(records), size=buffer.size, sha256=sha256
    )
    locations.write(f"{job.out}/{shard.name}", memoryview(buffer), durable=False)
    with_boxes_first = sorted(records, key=lambda record: not len(record.labels))
    samples = [draw_sample(record, job.class_names) for record in with_boxes_first[: job.samples]]
    return ShardResult(count_records(records, len(job.class_names), [shard]), samples)


def _record(image: UsableImage, content: bytes, pixel_range: Range | None) -> Record:
    if file_hash(content) != image.identity[HASH].tobytes():
        raise OxherdError(f"{image.labels.path} changed while it was being read. Repeat the command.")
    rows = image.labels.rows
    stored = content if image.is_stored_untouched else open_image(content).as_png()
    return Record(
        image.labels.name,
        image.labels.image_id or 0,
        *image.size,
        image.orientation,
        boxes=rows[:, :4].astype(np.float32),
        labels=rows[:, LABEL].astype(np.int64),
        crowd=rows[:, CROWD] > 0,
        difficult=rows[:, DIFFICULT] > 0,
        areas=rows[:, AREA],
        content=np.frombuffer(stored, np.uint8),
        pixel_range=pixel_range,
    )

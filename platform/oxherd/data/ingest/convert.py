"""The second pass over the images, which runs in threads or as Ray tasks: write one shard, and count what is in it."""

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from oxherd.data.images.identity import HASH, file_hash
from oxherd.data.ingest.annotations import AREA, CROWD, DIFFICULT, LABEL
from oxherd.data.ingest.preview import draw_sample
from oxherd.data.ingest.survey import UsableImage, box_areas
from oxherd.data.store.manifest import SIDE_STEP, SIZE_EDGES, ShardInfo, SplitInfo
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
    contents = locations.read_each([image.labels.path for image in job.images])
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
    return ShardResult(_count(job, shard), samples)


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


def _count(job: ShardJob, shard: ShardInfo) -> SplitInfo:
    rows = np.concatenate([image.labels.rows for image in job.images])
    per_image = [len(image.labels.rows) for image in job.images]
    sizes = np.array([image.size for image in job.images])
    box_sides, labels = np.sqrt(box_areas(rows)), rows[:, LABEL].astype(int)
    size_bins = np.digitize(box_sides, SIZE_EDGES)
    log_shares = np.log(box_sides.clip(1) / sizes.max(1).repeat(per_image))
    return SplitInfo(
        images=len(per_image),
        background_images=per_image.count(0),
        boxes=len(rows),
        ignored_boxes=int(((rows[:, CROWD] > 0) | (rows[:, DIFFICULT] > 0)).sum()),
        max_boxes=max(per_image),
        boxes_by_class=np.bincount(labels, minlength=len(job.class_names)).tolist(),
        boxes_by_size=np.bincount(size_bins, minlength=len(SIZE_EDGES) + 1).tolist(),
        frame=(sizes / sizes.max(1, keepdims=True)).max(0).tolist(),
        images_by_side=Counter((SIDE_STEP * -(-sizes.max(1) // SIDE_STEP)).tolist()),
        log_shares_by_class=np.bincount(labels, log_shares, len(job.class_names)).tolist(),
        shards=[shard],
    )

"""The work for one shard, which runs in a thread or as a Ray task: read, check, repair, write, count."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from oxherd import locations
from oxherd.config.dataset import DatasetConfig
from oxherd.data.annotations import AREA, CROWD, DIFFICULT, LABEL, LabelledImage
from oxherd.data.images import TooManyPixelsError, to_plain
from oxherd.data.manifest import SIZE_EDGES, ShardInfo, SplitInfo
from oxherd.data.preview import draw_sample
from oxherd.data.problems import Problems
from oxherd.data.repair import labels_orientation, pixel_scale, repair_boxes
from oxherd.data.shards import Record, encode_shard
from oxherd.errors import OxherdError


@dataclass(frozen=True)
class ShardJob:
    out: str
    split: str
    index: int
    images: list[LabelledImage]
    class_names: list[str]
    settings: DatasetConfig
    samples: int  # how many of its images to draw for the report


@dataclass
class ShardResult:
    counts: SplitInfo | None = None  # None if no image was usable
    problems: Problems = field(default_factory=Problems)
    lost: Problems = field(default_factory=Problems)
    digests: dict[str, bytes] = field(default_factory=dict)  # by image name
    samples: list[np.ndarray] = field(default_factory=list)
    cut_boxes: int = 0  # boxes with over a quarter of their area outside the image


class _Usable(NamedTuple):
    labels: LabelledImage
    size: tuple[int, int]  # width and height, in the labels' frame
    orientation: int
    content: bytes
    rows: np.ndarray  # the labels' rows, in pixels


def digest_files(paths: list[str]) -> list[bytes]:
    return [_digest(content) for content in locations.read_each(paths)]


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def convert(job: ShardJob) -> ShardResult:
    result = ShardResult()
    usable = []
    for labels, content in zip(job.images, locations.read_each([image.path for image in job.images]), strict=True):
        try:
            image = to_plain(content)
        except TooManyPixelsError as error:
            raise OxherdError(f"{labels.path}: {error}.") from error
        except OxherdError as error:
            result.lost.add("unreadable_image", f"{labels.name}: {error}")
            continue
        orientation = labels_orientation(labels, image, job.settings, result.problems)
        size = image.stored_size if orientation == 1 else image.displayed_size
        noted = Problems()
        scale = pixel_scale(labels, image, size, job.settings, noted)
        (result.problems if scale else result.lost).extend(noted)
        if scale:
            x, y = scale
            rows = labels.rows * (x, y, x, y, 1, 1, 1, x * y)
            usable.append(_Usable(labels, size, orientation, image.content, rows))
            result.digests[labels.name] = _digest(content)
    if usable:
        _write(job, usable, result)
    return result


def _write(job: ShardJob, images: list[_Usable], result: ShardResult) -> None:
    rows = np.concatenate([image.rows for image in images])
    image_of_row = np.repeat(np.arange(len(images)), [len(image.rows) for image in images])
    sizes, written_areas = np.array([image.size for image in images]), _box_areas(rows)
    keep = repair_boxes(rows, image_of_row, sizes, [image.labels.name for image in images], result.problems)
    rows, per_image = rows[keep], np.bincount(image_of_row[keep], minlength=len(images))
    result.cut_boxes = int((_box_areas(rows) < 0.75 * written_areas[keep]).sum())

    boxes, labels = rows[:, :4].astype(np.float32), rows[:, LABEL].astype(np.int64)
    crowd, difficult, areas = rows[:, CROWD] > 0, rows[:, DIFFICULT] > 0, rows[:, AREA]
    parts = [
        slice(end - count, end) for end, count in zip(per_image.cumsum().tolist(), per_image.tolist(), strict=True)
    ]
    records = [
        Record(
            image.labels.name,
            image.labels.image_id or 0,
            *image.size,
            image.orientation,
            boxes[part],
            labels[part],
            crowd[part],
            difficult[part],
            areas[part],
            np.frombuffer(image.content, np.uint8),
        )
        for image, part in zip(images, parts, strict=True)
    ]
    buffer = encode_shard(records)
    sha256 = hashlib.sha256(buffer).hexdigest()
    # Named by content, so that writing a new version never disturbs the one that the manifest still describes.
    shard = ShardInfo(
        name=f"{job.split}-{job.index:05}-{sha256[:12]}.arrow", rows=len(records), size=buffer.size, sha256=sha256
    )
    locations.write(f"{job.out}/{shard.name}", memoryview(buffer), durable=False)

    with_boxes_first = sorted(records, key=lambda record: not len(record.labels))
    result.samples = [draw_sample(record, job.class_names) for record in with_boxes_first[: job.samples]]
    size_bins = np.digitize(np.sqrt(_box_areas(rows)), SIZE_EDGES)
    result.counts = SplitInfo(
        images=len(records),
        background_images=int((per_image == 0).sum()),
        boxes=len(rows),
        ignored_boxes=int((crowd | difficult).sum()),
        max_boxes=int(per_image.max()),
        boxes_by_class=np.bincount(labels, minlength=len(job.class_names)).tolist(),
        boxes_by_size=np.bincount(size_bins, minlength=len(SIZE_EDGES) + 1).tolist(),
        frame=(sizes / sizes.max(1, keepdims=True)).max(0).tolist(),
        shards=[shard],
    )


def _box_areas(rows: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):  # boxes that are not finite are dropped
        return np.abs((rows[:, 2] - rows[:, 0]) * (rows[:, 3] - rows[:, 1]))

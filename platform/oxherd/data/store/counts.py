"""What a manifest says about a split's images and boxes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from oxherd.data.store.manifest import SIDE_STEP, SIZE_EDGES, ShardInfo, SplitInfo
from oxherd.data.store.shards import Record
from oxherd_runtime.box_overlap import areas


def count_records(records: Sequence[Record], class_count: int, shards: list[ShardInfo]) -> SplitInfo:
    per_image = [len(record.labels) for record in records]
    sizes = np.array([(record.width, record.height) for record in records])
    labels = np.concatenate([record.labels for record in records])
    box_sides = np.sqrt(areas(np.concatenate([record.boxes for record in records], dtype=float)))
    log_shares = np.log(box_sides.clip(1) / sizes.max(1).repeat(per_image))
    return SplitInfo(
        images=len(records),
        background_images=per_image.count(0),
        boxes=len(labels),
        ignored_boxes=int(sum((record.crowd | record.difficult).sum() for record in records)),
        max_boxes=max(per_image),
        boxes_by_class=np.bincount(labels, minlength=class_count).tolist(),
        boxes_by_size=np.bincount(np.digitize(box_sides, SIZE_EDGES), minlength=len(SIZE_EDGES) + 1).tolist(),
        frame=(sizes / sizes.max(1, keepdims=True)).max(0).tolist(),
        images_by_side=Counter((SIDE_STEP * -(-sizes.max(1) // SIDE_STEP)).tolist()),
        log_shares_by_class=np.bincount(labels, log_shares, class_count).tolist(),
        shards=shards,
    )


def summed(parts: list[SplitInfo], **side_files: str) -> SplitInfo:
    return SplitInfo(
        images=sum(part.images for part in parts),
        background_images=sum(part.background_images for part in parts),
        boxes=sum(part.boxes for part in parts),
        ignored_boxes=sum(part.ignored_boxes for part in parts),
        max_boxes=max(part.max_boxes for part in parts),
        boxes_by_class=np.sum([part.boxes_by_class for part in parts], axis=0).tolist(),
        boxes_by_size=np.sum([part.boxes_by_size for part in parts], axis=0).tolist(),
        frame=np.max([part.frame for part in parts], axis=0).tolist(),
        images_by_side=sum((Counter(part.images_by_side) for part in parts), Counter[int]()),
        log_shares_by_class=np.sum([part.log_shares_by_class for part in parts], axis=0).round(3).tolist(),
        shards=[shard for part in parts for shard in part.shards],
    ).model_copy(update=side_files)

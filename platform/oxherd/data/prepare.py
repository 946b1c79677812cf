"""From a user's dataset to Arrow shards, a manifest and a report."""

import hashlib
import json
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import numpy as np

from oxherd import __version__, locations
from oxherd.config.dataset import DatasetConfig
from oxherd.data import checks, destination
from oxherd.data.annotations import Annotations, LabelledImage
from oxherd.data.convert import ShardJob, ShardResult, convert, digest_files
from oxherd.data.dataset import DEFAULT_SETTINGS, Dataset
from oxherd.data.formats import read_source
from oxherd.data.manifest import MANIFEST, REPORT_PICTURE, UNFINISHED, Manifest, ProblemInfo, SplitInfo, is_prepared
from oxherd.data.parallel import ParallelMap, thread_map
from oxherd.data.preview import SAMPLES, sample_grid
from oxherd.data.problems import MEANINGS
from oxherd.data.repeats import by_split
from oxherd.data.report import stored_report
from oxherd.data.source import Source
from oxherd.data.splits import hold_out, shuffle_key
from oxherd.errors import OxherdError

Progress = Callable[[int, int], None]
Splits = dict[str, list[LabelledImage]]

READING_REVISION = 1
"""Raise it when the same source would be read differently, so that what was prepared before is not reused."""
TARGET_SHARDS = 64
"""Enough that a cache of a fraction of the dataset still holds several windows of several shards."""
MIN_SHARD_BYTES, MAX_SHARD_BYTES = 2**17, 2**26
SMALL_SOURCE_BYTES = 2**30
"""Below this, threads finish before a cluster would have started its workers."""
EXAMPLES = 3


def prepare(
    source: str,
    out: str,
    settings: DatasetConfig = DEFAULT_SETTINGS,
    *,
    progress: Progress | None = None,
    parallel: ParallelMap | None = None,
    overwrite: bool = False,
) -> Dataset:
    """Either location may be on S3. `parallel` is called only for a source large enough to gain from it."""
    source, out = locations.absolute(source), locations.absolute(out)
    if is_prepared(source):
        raise OxherdError(f"{source} is already a prepared dataset. Give it to --data as it is.")
    destination.require_free(out)
    files = _open_source(source, [out], settings)
    if not overwrite:
        destination.require_same_source(out, _source_key(files))
    source_format, annotations = read_source(files, settings)
    with destination.locked(out):
        _build(source_format, annotations, out, progress, parallel)
    return Dataset.open(out, settings)


def ensure_prepared(
    data: str,
    cache_root: str,
    settings: DatasetConfig = DEFAULT_SETTINGS,
    *,
    progress: Progress | None = None,
    parallel: ParallelMap | None = None,
    ignore: Sequence[str] = (),
) -> Dataset:
    """Opens a prepared dataset, or prepares a source under `cache_root` unless that was done since it last changed.

    `ignore` names folders inside the source that are not part of it, such as the storage folder.
    """
    data, cache_root = locations.absolute(data).removesuffix(f"/{MANIFEST}"), locations.absolute(cache_root)
    if is_prepared(data):
        return Dataset.open(data, settings)
    source = _open_source(data, [cache_root, *map(locations.absolute, ignore)], settings)
    name = re.sub(r"[^\w-]+", "-", posixpath.basename(source.root), flags=re.ASCII)[:40].strip("-") or "dataset"

    def versioned() -> str:
        """Each version has a folder of its own, so a run on an earlier one is not disturbed."""
        key = _hash(data, settings.reading_key(), __version__, READING_REVISION, source.signature())
        return f"{cache_root}/{name}-{key[:16]}"

    def is_whole(out: str) -> bool:
        return is_prepared(out) and not Dataset.open(out).damaged_shards()

    out = versioned()
    if is_whole(out):
        return Dataset.open(out, settings)
    source_format, annotations = read_source(source, settings)
    out = versioned()  # the labels may have led to folders outside the source, which count as well
    with destination.locked(out):
        if not is_whole(out):
            _build(source_format, annotations, out, progress, parallel)
    return Dataset.open(out, settings)


def _open_source(location: str, ignore: Sequence[str], settings: DatasetConfig) -> Source:
    if locations.exists(f"{location}/{UNFINISHED}"):
        raise OxherdError(f"{location} is an unfinished dataset: `oxherd prepare` was interrupted. Run it again.")
    return Source(location, ignore, settings.images)


def _source_key(source: Source) -> str:
    """The same for a dataset's folder, its YAML file and a link to either. A COCO or CVAT file is its own dataset."""
    place = source.chosen if source.chosen and source.chosen.lower().endswith((".json", ".xml")) else source.root
    return _hash(place if locations.is_remote(place) else os.path.realpath(place))[:16]


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _build(
    source_format: str, annotations: Annotations, out: str, progress: Progress | None, parallel: ParallelMap | None
) -> None:
    source, splits = annotations.source, by_split(annotations)
    if source_format in ("coco", "cvat") and not source.chosen:
        checks.note_unlisted_images(annotations)
    checks.refuse_lost_images(annotations, {split: len(images) for split, images in splits.items()})
    checks.refuse_lost_boxes(annotations, {split: sum(len(i.rows) for i in images) for split, images in splits.items()})
    checks.refuse_relative_corners(annotations)

    sizes = {image.path: source.files[image.path].size for images in splits.values() for image in images}
    spread = parallel if parallel and sum(sizes.values()) >= SMALL_SOURCE_BYTES else thread_map
    local_paths = [path for path in (next(iter(sizes)), f"{out}/{UNFINISHED}") if not locations.is_remote(path)]
    with destination.filling(out):
        needs_val = "train" in splits and "val" not in splits
        if needs_val:
            digests = _digests_of_possible_twins(splits["train"], sizes, spread, local_paths)
            train, val = hold_out(splits.pop("train"), digests, annotations.settings)
            splits = {split: images for split, images in ({"train": train, "val": val} | splits).items() if images}
        jobs = list(_jobs(splits, sizes, annotations, out))
        results: defaultdict[str, list[ShardResult]] = defaultdict(list)
        done, total = 0, sum(len(job.images) for job in jobs)
        with closing(spread(convert, jobs, local_paths)) as converted:
            for job, result in zip(jobs, converted, strict=True):
                results[job.split].append(result)
                done += len(job.images)
                if progress:
                    progress(done, total)
        manifest = _conclude(source_format, annotations, results, needs_val)
        samples = [tile for split in results.values() for result in split for tile in result.samples]
        report = stored_report(manifest, annotations.problems)
        destination.commit(out, manifest, report | ({REPORT_PICTURE: sample_grid(samples)} if samples else {}))


def _digests_of_possible_twins(
    images: list[LabelledImage], sizes: dict[str, int], spread: ParallelMap, local_paths: list[str]
) -> dict[str, bytes]:
    """Only files of equal size can be identical, which spares reading most of them twice."""
    files_of_size = Counter(sizes[image.path] for image in images)
    paths = [image.path for image in images if files_of_size[sizes[image.path]] > 1]
    batches = [paths[start : start + 256] for start in range(0, len(paths), 256)]
    digests = [digest for batch in spread(digest_files, batches, local_paths) for digest in batch]
    return dict(zip(paths, digests, strict=True))


def _jobs(splits: Splits, sizes: dict[str, int], annotations: Annotations, out: str) -> Iterator[ShardJob]:
    shard_bytes = min(max(sum(sizes.values()) // TARGET_SHARDS, MIN_SHARD_BYTES), MAX_SHARD_BYTES)
    class_names, samples_left = list(annotations.category_ids), SAMPLES
    for split, images in splits.items():
        ids = {image.image_id for image in images if image.image_id is not None and abs(image.image_id) < 2**63}
        if len(ids) < len(images):
            for number, image in enumerate(images):
                image.image_id = number
        if split == "train":  # so that any window of shards is a fair sample, however the source is sorted
            images = sorted(images, key=lambda image: shuffle_key(image.name, seed=-1))
        offsets = np.cumsum([0, *(sizes[image.path] for image in images[:-1])])
        starts = np.unique(offsets // shard_bytes, return_index=True)[1].tolist()
        for index, (start, end) in enumerate(zip(starts, [*starts[1:], len(images)], strict=True)):
            samples = min(samples_left, end - start, -(-SAMPLES // len(starts)))
            samples_left -= samples
            yield ShardJob(out, split, index, images[start:end], class_names, annotations.settings, samples)


def _conclude(
    source_format: str, annotations: Annotations, results: dict[str, list[ShardResult]], held_out: bool
) -> Manifest:
    problems, classes = annotations.problems, list(annotations.category_ids)
    splits, kept = {}, Counter[str]()
    for split, parts in results.items():
        source_split = "train" if held_out and split == "val" else split
        for part in parts:
            problems.extend(part.problems)
            annotations.lost[source_split].extend(part.lost)
        if counts := [part.counts for part in parts if part.counts]:
            splits[split] = _total(counts)
            kept[source_split] += splits[split].images
    checks.refuse_lost_images(annotations, kept)
    checks.refuse_lost_boxes(annotations, {split: info.boxes for split, info in splits.items()})
    cut_boxes = sum(part.cut_boxes for parts in results.values() for part in parts)
    checks.refuse_misplaced_boxes(annotations, cut_boxes, sum(info.boxes for info in splits.values()))

    for lost in annotations.lost.values():
        problems.extend(lost)
    checks.note_classes(classes, splits, problems)
    if held_out and "val" in splits:
        annotations.notes.append(
            f"The source has no validation split: held out {splits['val'].images:,} of {kept['train']:,} training "
            f"images with seed {annotations.settings.split_seed}, keeping copies of one photo together."
        )
    elif held_out:
        annotations.notes.append("The source has no validation split, and too few different images to hold any out.")
    category_ids = list(annotations.category_ids.values())
    contents = {split: [shard.sha256 for shard in info.shards] for split, info in splits.items()}
    return Manifest(
        fingerprint=_hash(classes, category_ids, contents)[:32],
        source_key=_source_key(annotations.source),
        source_format=source_format,
        classes=classes,
        has_class_names=annotations.has_class_names,
        category_ids=category_ids,
        splits=splits,
        problems={
            kind: ProblemInfo(count=problems.counts[kind], meaning=meaning, examples=problems.places[kind][:EXAMPLES])
            for kind, meaning in MEANINGS.items()
            if problems.counts[kind]
        },
        notes=annotations.notes,
    )


def _total(parts: list[SplitInfo]) -> SplitInfo:
    return SplitInfo(
        images=sum(part.images for part in parts),
        background_images=sum(part.background_images for part in parts),
        boxes=sum(part.boxes for part in parts),
        ignored_boxes=sum(part.ignored_boxes for part in parts),
        max_boxes=max(part.max_boxes for part in parts),
        boxes_by_class=np.sum([part.boxes_by_class for part in parts], axis=0).tolist(),
        boxes_by_size=np.sum([part.boxes_by_size for part in parts], axis=0).tolist(),
        frame=np.max([part.frame for part in parts], axis=0).tolist(),
        shards=[shard for part in parts for shard in part.shards],
    )

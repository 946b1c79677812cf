"""From what a reader found to shards, a manifest and a report: survey the images, assign the splits, write."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxherd.data.frame_groups import write_frames
from oxherd.data.ingest import checks, destination
from oxherd.data.ingest.annotations import Annotations, LabelledImage
from oxherd.data.ingest.convert import ShardJob, ShardResult, convert
from oxherd.data.ingest.data_report import stored_report
from oxherd.data.ingest.parallel import ParallelMap, thread_map
from oxherd.data.ingest.preview import SAMPLES, sample_grid
from oxherd.data.ingest.repeats import by_split
from oxherd.data.ingest.splits import EarlierSplit, Splits, assign_splits, frames_of
from oxherd.data.ingest.survey import SurveyJob, survey
from oxherd.data.store.counts import summed
from oxherd.data.store.manifest import (
    FORMAT_VERSION,
    REPORT_PICTURE,
    UNFINISHED,
    HoldOut,
    Manifest,
    SplitInfo,
)
from oxherd.storage import locations
from oxherd_runtime.images.pixel_range import Range, common_range

Progress = Callable[[int, int], None]

TARGET_SHARDS = 64
"""Enough that a cache of a fraction of the dataset still holds several windows of several shards."""
MIN_SHARD_BYTES, MAX_SHARD_BYTES = 2**17, 2**26
SMALL_SOURCE_BYTES = 2**30
"""Below this, threads finish before a cluster would have started its workers."""
SURVEY_SHARE = 0.8  # of the time, for the progress bar
FLAT_LEVELS = 8  # of 256


@dataclass(frozen=True)
class Build:
    source_format: str
    source_key: str
    annotations: Annotations
    out: str
    earlier: EarlierSplit
    progress: Progress | None = None
    parallel: ParallelMap | None = None

    def run(self) -> None:
        annotations, listed = self.annotations, by_split(self.annotations)
        _refuse_losses(annotations, listed)
        checks.refuse_relative_corners(annotations)
        with destination.marked_unfinished(self.out):
            splits, is_held_out = assign_splits(self._survey(listed), annotations, self.earlier)
            for images in splits.values():
                _assign_image_ids([image.labels for image in images])
            # Shuffled, so that any window of shards is a fair sample, however the source is sorted.
            splits.get("train", []).sort(key=lambda image: hashlib.sha256(f"-1 {image.labels.name}".encode()).digest())
            pixel_range = _pixel_range(splits, annotations)
            results = self._write_shards(splits, pixel_range)
            infos = {}
            for split, parts in results.items():
                side_files = write_frames(self.out, split, frames_of(splits[split]))
                infos[split] = summed([part.counts for part in parts], **side_files)
            checks.refuse_lost_boxes(annotations, {split: info.boxes for split, info in infos.items()})
            manifest = self._manifest(infos, pixel_range, is_held_out)
            samples = [tile for parts in results.values() for part in parts for tile in part.samples]
            report = stored_report(manifest, annotations.problems)
            destination.commit(self.out, manifest, report | {REPORT_PICTURE: sample_grid(samples)})

    def _survey(self, listed: dict[str, list[LabelledImage]]) -> Splits:
        annotations, shard_bytes = self.annotations, self._shard_bytes()
        jobs = [
            SurveyJob(split, images[part], annotations.settings)
            for split, images in listed.items()
            for part in self._shard_slices(images, shard_bytes)
        ]
        usable: Splits = defaultdict(list)
        cut_boxes = 0
        for job, result in self._run_jobs(survey, jobs, 0, SURVEY_SHARE):
            usable[job.split] += result.images
            annotations.problems.extend(result.problems)
            annotations.lost[job.split].extend(result.lost)
            cut_boxes += result.cut_boxes
        splits = {split: images for split, images in usable.items() if images}
        _refuse_losses(annotations, {split: [image.labels for image in images] for split, images in splits.items()})
        boxes = sum(len(image.labels.rows) for images in splits.values() for image in images)
        checks.refuse_misplaced_boxes(annotations, cut_boxes, boxes)
        return splits

    def _write_shards(self, splits: Splits, pixel_range: Range | None) -> dict[str, list[ShardResult]]:
        jobs, samples_left = [], SAMPLES
        class_names, shard_bytes = list(self.annotations.category_ids), self._shard_bytes()
        for split, images in splits.items():
            parts = self._shard_slices([image.labels for image in images], shard_bytes)
            for index, part in enumerate(parts):
                samples = min(samples_left, len(images[part]), -(-SAMPLES // len(parts)))
                samples_left -= samples
                jobs.append(ShardJob(self.out, split, index, images[part], class_names, pixel_range, samples))
        results = defaultdict(list)
        for job, result in self._run_jobs(convert, jobs, SURVEY_SHARE, 1):
            results[job.split].append(result)
        return results

    def _manifest(self, splits: dict[str, SplitInfo], pixel_range: Range | None, is_held_out: bool) -> Manifest:
        annotations, settings = self.annotations, self.annotations.settings
        problems, classes, ids = annotations.problems, list(annotations.category_ids), annotations.category_ids.values()
        for lost in annotations.lost.values():
            problems.extend(lost)
        checks.note_classes(classes, splits, problems)
        contents = {split: [shard.sha256 for shard in info.shards] for split, info in splits.items()}
        return Manifest(
            format_version=FORMAT_VERSION,
            fingerprint=hash_of(classes, list(ids), contents, *pixel_range or ())[:32],
            source_key=self.source_key,
            source_format=self.source_format,
            classes=classes,
            has_class_names=annotations.has_class_names,
            is_model_labelled=annotations.is_model_labelled,
            category_ids=list(ids),
            pixel_range=pixel_range,
            hold_out=HoldOut(fraction=settings.val_fraction, seed=settings.split_seed) if is_held_out else None,
            splits=splits,
            problems=problems.summary(),
            notes=annotations.notes,
        )

    def _run_jobs[T](
        self, function: Callable[[Any], T], jobs: Sequence[Any], start: float, end: float
    ) -> Iterator[tuple[Any, T]]:
        """Each job with its result. The progress goes from the share `start` to the share `end`."""
        parallel_map = self.parallel if self.parallel and self._source_bytes() >= SMALL_SOURCE_BYTES else thread_map
        paths = (self.annotations.images[0].path, f"{self.out}/{UNFINISHED}")
        done, total = 0, sum(len(job.images) for job in jobs)
        with closing(
            parallel_map(function, jobs, [path for path in paths if not locations.is_remote(path)])
        ) as results:
            for job, result in zip(jobs, results, strict=True):
                yield job, result
                done += len(job.images)
                if self.progress:
                    self.progress(round(start * total + (end - start) * done), total)

    def _source_bytes(self) -> int:
        return sum(self.annotations.source.files[path].size for path in {i.path for i in self.annotations.images})

    def _shard_bytes(self) -> int:
        return min(max(self._source_bytes() // TARGET_SHARDS, MIN_SHARD_BYTES), MAX_SHARD_BYTES)

    def _shard_slices(self, images: list[LabelledImage], size: int) -> list[slice]:
        """Runs of images whose files add up to about that many bytes."""
        offsets = np.cumsum([0, *(self.annotations.source.files[image.path].size for image in images[:-1])])
        starts = np.unique(offsets // size, return_index=True)[1].tolist()
        return list(map(slice, starts, [*starts[1:], len(images)]))


def hash_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _refuse_losses(annotations: Annotations, splits: dict[str, list[LabelledImage]]) -> None:
    checks.refuse_lost_images(annotations, {split: len(images) for split, images in splits.items()})
    checks.refuse_lost_boxes(annotations, {split: sum(len(i.rows) for i in images) for split, images in splits.items()})


def _pixel_range(splits: Splits, annotations: Annotations) -> Range | None:
    """Images with boxes decide, as empty frames may show nothing but noise."""
    deep = [(image.labels, image.span) for images in splits.values() for image in images if image.span]
    if not deep:
        return annotations.settings.pixel_range
    labelled = [(labels, span) for labels, span in deep if len(labels.rows)]
    low, high = annotations.settings.pixel_range or common_range([span for _, span in labelled or deep])
    annotations.notes.append(
        f"In 16-bit and float images, {low:g} is black and {high:g} is white. --dataset.pixel-range changes that."
    )
    for labels, (lowest, highest) in labelled:
        if min(highest, high) - max(lowest, low) < FLAT_LEVELS / 256 * (high - low):
            annotations.problems.add("flat_image", f"{labels.name}: from {lowest:g} to {highest:g}")
    return low, high


def _assign_image_ids(images: list[LabelledImage]) -> None:
    """The source's own, if each image has a different one."""
    ids = {image.image_id for image in images if image.image_id is not None and abs(image.image_id) < 2**63}
    if len(ids) < len(images):
        for number, image in enumerate(images):
            image.image_id = number

"""Several prepared datasets as one, or one with other classes. It gets a manifest, and no shard is copied."""

import itertools
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oxherd.config.dataset_options import DatasetConfig
from oxherd.config.keys import without_secrets
from oxherd.data.class_choice import CommonClasses, common_classes, renamed
from oxherd.data.combined_splits import CombinedSplits
from oxherd.data.dataset import Dataset
from oxherd.data.frame_groups import write_frames
from oxherd.data.ingest import checks, destination
from oxherd.data.ingest.build import hash_of
from oxherd.data.ingest.data_report import stored_report
from oxherd.data.ingest.image_index import SPLITS
from oxherd.data.ingest.parallel import thread_map
from oxherd.data.ingest.preparation import open_prepared
from oxherd.data.shared_clips import has_shared_clips
from oxherd.data.store.counts import count_records, summed
from oxherd.data.store.dataset_versions import version_of
from oxherd.data.store.manifest import DROPPED, Manifest, ShardInfo, SourceInfo, SplitInfo
from oxherd.errors import OxherdError
from oxherd.storage import locations

REVISION = 9
"""Raise it when the same sources would be combined differently."""


def source_names(sources: Sequence[str]) -> dict[str, str]:
    """For each source, as little of the end of its path as tells it from the others. A lone source needs no name."""
    paths = {source: without_secrets(locations.absolute(source)).rstrip("/").split("/") for source in sources}
    if len(set(map(tuple, paths.values()))) < len(sources):
        raise OxherdError("--data names one dataset twice. Give each once.")
    if len(sources) == 1:
        return {sources[0]: ""}
    depth = next(n for n in itertools.count(1) if len({tuple(path[-n:]) for path in paths.values()}) == len(paths))
    return {source: "/".join(path[-depth:]) for source, path in paths.items()}


def ensure_combined(
    sources: dict[str, Dataset], cache_root: str, settings: DatasetConfig, to_train_on: bool = False
) -> Dataset:
    """`sources` are by name. One that needs no change is returned as it is.

    The clips that a source's own splits share are parted only for training. Scoring goes by what a model has seen.
    """
    datasets, cache_root = list(sources.values()), locations.absolute(cache_root)
    parts_own_clips = to_train_on and not settings.keep_splits and any(has_shared_clips(d, REVISION) for d in datasets)
    may_stay = len(datasets) == 1 and not parts_own_clips
    if may_stay and not settings.is_made:
        return datasets[0]
    classes = common_classes([dataset.classes for dataset in datasets], settings)
    if may_stay and classes == (list(datasets[0].classes), [list(range(len(classes.names)))]):
        return datasets[0]
    _require_combinable(sources, classes, settings)
    infos = [
        SourceInfo(
            name=name,
            location=locations.name_of(dataset.location)
            if posixpath.dirname(dataset.location) == cache_root
            else dataset.location,
            version=version_of(dataset.manifest),
            labels=labels,
            is_held_out=bool(dataset.manifest.hold_out),
        )
        for (name, dataset), labels in zip(sources.items(), classes.labels, strict=True)
    ]
    contents = [dataset.fingerprint for dataset in datasets], classes, [info.model_dump() for info in infos]
    key = hash_of(REVISION, contents, parts_own_clips, settings.keep_splits, settings.val_fraction, settings.split_seed)
    out = f"{cache_root}/combination-{key[:16]}"
    if not any(open_prepared([out])):
        with destination.locked(out):
            _Combining(datasets, infos, classes.names, out, settings).run(parts_own_clips)
    return Dataset.open(out, settings)


def _require_combinable(sources: dict[str, Dataset], classes: CommonClasses, settings: DatasetConfig) -> None:
    any_has_names = any(dataset.manifest.has_class_names for dataset in sources.values())
    for (name, dataset), labels in zip(sources.items(), classes.labels, strict=True):
        if dataset.manifest.sources:
            raise OxherdError(f"{dataset.location} is a combination of datasets. Give those to --data instead.")
        if damaged := dataset.damaged_shards():
            raise OxherdError(f"{damaged[0]} is missing or cut short. Copy or prepare the dataset again.")
        if set(labels) <= {DROPPED}:
            raise OxherdError(f"{name} has none of the classes that are kept. Leave it out of --data.")
        if any_has_names and (numbers := _left_as_numbers(dataset, labels, settings)):
            raise OxherdError(
                f"{name} only numbers its classes, so they cannot be matched with the names of the other sources. "
                f"Add its list of names, or name each number, as in --rename {numbers[0]}=NAME."
            )


def _left_as_numbers(dataset: Dataset, labels: list[int], settings: DatasetConfig) -> list[str]:
    names = [] if dataset.manifest.has_class_names else zip(renamed(dataset.classes, settings), labels, strict=True)
    return [name for name, label in names if label != DROPPED and name.isdecimal()]


def _unlabelled_splits(dataset: Dataset) -> list[str]:
    """A test split is often published without its labels. Beside labelled ones, it would pass for background."""
    return [name for name, split in dataset.manifest.splits.items() if name != "train" and not split.boxes]


@dataclass
class _Combining:
    datasets: list[Dataset]
    sources: list[SourceInfo]
    classes: list[str]
    out: str
    settings: DatasetConfig

    def run(self, parts_own_clips: bool) -> None:
        parts = [
            (source, split)
            for split in SPLITS
            for source, dataset in enumerate(self.datasets)
            if split in dataset.manifest.splits and split not in _unlabelled_splits(dataset)
        ]
        images = CombinedSplits(self.datasets, self.sources, parts)
        images.keep_clips_together(parts_own_clips, self.settings)
        manifest = self._manifest(images)
        for side, split in enumerate(SPLITS):
            counts = []
            for source, stored_in in parts:
                is_kept = images.side[(images.source == source) & (images.stored_in == SPLITS.index(stored_in))] == side
                counts += self._counts(manifest, source, stored_in, ~is_kept) if is_kept.any() else []
            if counts:
                frames = images.frames.take(np.flatnonzero(images.side == side))
                manifest.splits[split] = summed(counts, **write_frames(self.out, split, frames))
        checks.note_classes(self.classes, manifest.splits, images.problems)
        manifest.problems = images.problems.summary()
        destination.commit(self.out, manifest, stored_report(manifest, images.problems))

    def _counts(self, manifest: Manifest, source: int, split: str, is_left_out: NDArray[np.bool_]) -> list[SplitInfo]:
        """From the source's manifest if that tells, and else from the labels in its shards."""
        info, labels = self.datasets[source].manifest.splits[split], self.sources[source].labels
        by_shard = np.split(is_left_out, np.cumsum([shard.rows for shard in info.shards[:-1]], dtype=int))
        shards = [
            _without(shard, source, rows) for shard, rows in zip(info.shards, by_shard, strict=True) if not rows.all()
        ]
        counts = info.model_copy(update={"shards": shards})
        if info.images_by_side and DROPPED not in labels and not is_left_out.any():
            counts.boxes_by_class = np.bincount(labels, info.boxes_by_class, len(self.classes)).astype(int).tolist()
            counts.log_shares_by_class = np.bincount(labels, info.log_shares_by_class, len(self.classes)).tolist()
            return [counts]
        read = Dataset(self.out, manifest, self.settings).records_without_images
        return list(thread_map(lambda shard: count_records(read(shard), len(self.classes), [shard]), shards))

    def _manifest(self, images: CombinedSplits) -> Manifest:
        """Still without its splits and problems."""
        manifests = [dataset.manifest for dataset in self.datasets]
        ranges = [manifest.pixel_range for manifest in manifests if manifest.pixel_range]
        contents = [
            (manifest.fingerprint, source.labels) for manifest, source in zip(manifests, self.sources, strict=True)
        ]
        combined = Manifest(
            fingerprint=hash_of(self.classes, contents, images.side.tolist())[:32],
            source_format="+".join(dict.fromkeys(manifest.source_format for manifest in manifests)),
            classes=self.classes,
            has_class_names=any(manifest.has_class_names for manifest in manifests) or bool(self.settings.rename),
            category_ids=self._category_ids(),
            pixel_range=(min(low for low, _ in ranges), max(high for _, high in ranges)) if ranges else None,
            splits={},
            problems={},
            notes=images.notes,
            sources=self.sources,
        )
        for dataset, source in zip(self.datasets, self.sources, strict=True):
            for split in _unlabelled_splits(dataset):
                combined.notes.append(
                    f"The {split} split of {source.name or 'the data'} has no labels, and is left out."
                )
            if names := [repr(self.classes[label]) for label in combined.undeclared(source)]:
                combined.notes.append(
                    f"{source.name} does not label {', '.join(names)}. In its images, such objects count neither in "
                    "training nor in scoring. If it only has another name for a class, pass --rename OLD=NEW."
                )
        return combined

    def _category_ids(self) -> list[int]:
        """A class keeps the id that its first source gave it, unless another class has taken that."""
        ids: dict[int, int] = {}
        for dataset, source in zip(self.datasets, self.sources, strict=True):
            for label, own in zip(source.labels, dataset.category_ids, strict=True):
                if label != DROPPED and label not in ids:
                    ids[label] = max(ids.values()) + 1 if own in ids.values() else own
        return [ids[label] for label in range(len(self.classes))]


def _without(shard: ShardInfo, source: int, is_left_out: NDArray[np.bool_]) -> ShardInfo:
    rows = np.flatnonzero(is_left_out).tolist()
    return shard.model_copy(update={"source": source, "left_out": rows, "rows": shard.rows - len(rows)})

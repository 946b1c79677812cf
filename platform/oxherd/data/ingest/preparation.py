"""Preparing a user's dataset: into a folder of their choice, or once for each version under the storage."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from oxherd import __version__
from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.dataset import DEFAULT_SETTINGS, Dataset
from oxherd.data.images.identity import Identities
from oxherd.data.ingest import destination
from oxherd.data.ingest.build import Build, Progress, hash_of
from oxherd.data.ingest.formats import read_source
from oxherd.data.ingest.parallel import ParallelMap
from oxherd.data.ingest.source import ANNOTATION_SUFFIXES, Source
from oxherd.data.store.manifest import MANIFEST, UNFINISHED, HoldOut, is_prepared
from oxherd.errors import OxherdError, Unavailable
from oxherd.storage import locations

READING_REVISION = 3
"""Raise it when the same source would be read differently, so that what was prepared before is not reused."""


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
    destination.require_empty_or_prepared(out)
    files = _open_source(source, [out], settings)
    if not overwrite:
        destination.require_same_source(out, _source_key(files))
    source_format, annotations = read_source(files, settings)
    with destination.locked(out):
        earlier = partial(_earlier_splits, open_prepared([out]), settings)
        Build(source_format, _source_key(files), annotations, out, earlier, progress, parallel).run()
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
    name = re.sub(r"[^\w-]+", "-", posixpath.basename(source.top), flags=re.ASCII)[:40].strip("-") or "dataset"

    def versioned() -> str:
        """Each version has a folder of its own, so a run on an earlier one is not disturbed."""
        key = hash_of(data, settings.reading_key(), __version__, READING_REVISION, source.signature())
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
            earlier = partial(_earlier_splits, prepared_under(cache_root), settings)
            Build(source_format, _source_key(source), annotations, out, earlier, progress, parallel).run()
    return Dataset.open(out, settings)


def prepared_under(cache_root: str) -> Iterator[Dataset]:
    yield from open_prepared(f"{cache_root}/{name}" for name in locations.contents_of(cache_root))


def open_prepared(folders: Iterable[str]) -> Iterator[Dataset]:
    """Those that are whole prepared datasets."""
    for folder in folders:
        try:
            if not (dataset := Dataset.open(folder)).damaged_shards():
                yield dataset
        except Unavailable:
            raise
        except OxherdError:
            continue


def _earlier_splits(datasets: Iterable[Dataset], settings: DatasetConfig) -> dict[str, Identities]:
    """A photo whose phase lies at the very edge of the window could change sides when it is saved again."""
    wanted = HoldOut(fraction=settings.val_fraction, seed=settings.split_seed)
    alike = [
        dataset for dataset in datasets if dataset.manifest.hold_out == wanted and "val" in dataset.manifest.splits
    ]
    if not alike:
        return {}
    return {
        split: np.unique(np.concatenate([dataset.identities(split) for dataset in alike]), axis=0)
        for split in ("train", "val")
    }


def _open_source(location: str, ignore: Sequence[str], settings: DatasetConfig) -> Source:
    if locations.exists(f"{location}/{UNFINISHED}"):
        raise OxherdError(f"{location} is an unfinished dataset: `oxherd prepare` was interrupted. Run it again.")
    return Source(location, ignore, settings.images)


def _source_key(source: Source) -> str:
    """The same for a dataset's folder, its YAML file and a link to either. An annotation file is its own dataset."""
    place = source.chosen if source.chosen and source.chosen.lower().endswith(ANNOTATION_SUFFIXES) else source.root
    return hash_of(place if locations.is_remote(place) else os.path.realpath(place))[:16]

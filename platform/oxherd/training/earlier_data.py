"""Finding the prepared dataset that a run was trained on."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from oxherd.config.dataset_options import DatasetConfig
from oxherd.config.group import Sources
from oxherd.config.keys import without_secrets
from oxherd.data.dataset import Dataset
from oxherd.data.ingest.preparation import open_prepared, prepared_under
from oxherd.data.ingest.problems import SPLIT_AGAIN
from oxherd.data.store.dataset_versions import version_of
from oxherd.data.store.manifest import DROPPED, FORMAT_VERSION
from oxherd.model.folder import ModelInfo
from oxherd.notices import notify
from oxherd.storage.folders import Storage
from oxherd.training.run_record import records_in


def find_prepared(storage: Storage, fingerprint: str) -> Dataset | None:
    return next(_prepared_with(storage, {fingerprint}), None)


def datasets_of_runs(storage: Storage) -> list[Dataset]:
    """Those that are still there, of all the storage's runs and sweeps."""
    fingerprints = {record.fingerprint for _, record in records_in(storage.runs, storage.sweeps)}
    return list({dataset.fingerprint: dataset for dataset in _prepared_with(storage, fingerprints)}.values())


def _prepared_with(storage: Storage, fingerprints: set[str]) -> Iterator[Dataset]:
    """Among the storage's own copies, and the prepared folders that its runs were given."""

    def candidates() -> Iterator[Dataset]:
        yield from prepared_under(storage.datasets)
        records = (record for _, record in records_in(storage.runs, storage.sweeps))
        yield from open_prepared({str(r.settings.get("data")) for r in records if r.fingerprint in fingerprints})

    return (dataset for dataset in candidates() if dataset.fingerprint in fingerprints)


def as_run_had_it(dataset: Dataset, storage: Storage, fingerprint: str) -> Dataset | None:
    """The dataset with that fingerprint, if it is made from the same sources. Training may have moved some frames."""
    if dataset.fingerprint == fingerprint:
        return dataset
    stored = find_prepared(storage, fingerprint)
    if stored and [source.key for source in _sources_of(stored)] == [source.key for source in _sources_of(dataset)]:
        return Dataset(stored.location, stored.manifest, dataset.settings)
    return None


def with_val_of_run(dataset: Dataset, split: str, storage: Storage, models: Sequence[ModelInfo]) -> Dataset:
    """Where training split the data again, the source's own val is mostly trained on. The first such model counts."""
    for model in models if dataset.split_name(split) == "val" else ():
        own = as_run_had_it(dataset, storage, model.lineage.get("dataset_fingerprint", ""))
        if own and SPLIT_AGAIN in own.manifest.problems:
            return own
    return dataset


def data_as_trained_on(
    data: Sources,
    storage: Storage,
    settings: DatasetConfig,
    fingerprint: str,
    given_before: object,
    open_data: Callable[[Sources, Storage, DatasetConfig], Dataset],
) -> Dataset:
    """The run's own prepared dataset, if `data` is still its source. Otherwise, what is at `data` now.

    Preparing a source again may give other file names or another split: after a move, or under a later release.
    A later release may also combine the same sources differently, so it is the sources that are compared.
    """
    stored = find_prepared(storage, fingerprint)
    if stored is None:
        return open_data(data, storage, settings)
    stored = Dataset(stored.location, stored.manifest, settings)
    if (
        stored.manifest.format_version < FORMAT_VERSION
        and without_secrets(data) == given_before
        and not settings.is_made
    ):
        notify(f"Using {data} as an earlier release prepared and split it, in {stored.location}.")
        return stored
    current = open_data(data, storage, settings)
    if current.fingerprint == fingerprint:
        return current
    sources, stored_sources = _sources_of(current), _sources_of(stored)
    is_the_same = (
        len(sources) == len(stored_sources) == len(stored.places)
        and _undeclared_names(current) == _undeclared_names(stored)
        and all(map(_are_the_same, sources, stored_sources))
    )
    return stored if is_the_same else current


def source_datasets(dataset: Dataset) -> list[Dataset]:
    """Each with all its images, as it was prepared."""
    return [source.dataset for source in _sources_of(dataset)]


def _undeclared_names(dataset: Dataset) -> list[set[str]]:
    return [{dataset.classes[label] for label in place.origin.undeclared} for place in dataset.places]


class _Source(NamedTuple):
    dataset: Dataset
    names: list[str | None]  # that its classes have in the combination. None where one is dropped

    @property
    def key(self) -> tuple[str, list[str | None]]:
        return self.dataset.fingerprint, self.names


def _sources_of(dataset: Dataset) -> list[_Source]:
    """A source whose folder was since filled again is missing."""
    if not dataset.manifest.sources:
        return [_Source(dataset, list(dataset.classes))]
    return [
        _Source(own, [None if label == DROPPED else dataset.classes[label] for label in source.labels])
        for source, place in zip(dataset.manifest.sources, dataset.places, strict=True)
        for own in open_prepared([place.folder])
        if version_of(own.manifest) == source.version
    ]


def _are_the_same(now: _Source, before: _Source) -> bool:
    if now.key == before.key:
        return True
    is_held_out = bool(now.dataset.manifest.hold_out)
    return _labelled_images(now, is_held_out) == _labelled_images(before, is_held_out)


def _labelled_images(source: _Source, is_held_out: bool) -> Counter[bytes]:
    """Whatever their names and their order. A validation split that was held out counts as train."""
    found: Counter[bytes] = Counter()
    for split in source.dataset.manifest.splits:
        for record in source.dataset.split(split):
            side = "train" if split == "val" and is_held_out else split
            names = [source.names[label] for label in record.labels]
            labels = side, names, record.boxes.tolist(), (record.crowd | record.difficult).tolist()
            found[hashlib.sha256(record.content.tobytes() + repr(labels).encode()).digest()] += 1
    return found

"""Finding the prepared dataset that a run was trained on."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator

from oxherd.config.dataset_options import DatasetConfig
from oxherd.config.group import Sources
from oxherd.config.keys import without_secrets
from oxherd.data.dataset import Dataset
from oxherd.data.ingest.preparation import open_prepared, prepared_under
from oxherd.data.store.dataset_versions import version_of
from oxherd.data.store.manifest import FORMAT_VERSION
from oxherd.notices import notify
from oxherd.storage.folders import Storage
from oxherd.training.run_record import records_in


def find_prepared(storage: Storage, fingerprint: str) -> Dataset | None:
    """Among the storage's own copies, and the prepared folders that its runs were given."""

    def candidates() -> Iterator[Dataset]:
        yield from prepared_under(storage.datasets)
        for _, record in records_in(storage.runs, storage.sweeps):
            if record.fingerprint == fingerprint:
                yield from open_prepared([str(record.settings.get("data"))])

    return next((dataset for dataset in candidates() if dataset.fingerprint == fingerprint), None)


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
    A later release may also combine the same sources differently.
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
    if stored.manifest.sources and _what_is_combined(stored) == _what_is_combined(current):
        return stored
    held_out = [source.is_held_out for source in current.manifest.sources] or [bool(current.manifest.hold_out)]
    is_the_same = len(stored.places) == len(held_out) and _labelled_images(current, held_out) == _labelled_images(
        stored, held_out
    )
    return stored if is_the_same else current


def _what_is_combined(dataset: Dataset) -> tuple[object, ...]:
    """Its classes, and the content of its sources. A source whose folder was since filled again is missing."""
    sources = [
        (own.fingerprint, source.labels, source.is_held_out)
        for source, place in zip(dataset.manifest.sources, dataset.places, strict=False)
        for own in open_prepared([place.folder])
        if version_of(own.manifest) == source.version
    ]
    return dataset.classes, len(dataset.places), sources


def _labelled_images(dataset: Dataset, held_out: list[bool]) -> Counter[bytes]:
    """Whatever their names and their order. For each source, `held_out` says whether its val counts as train."""
    found: Counter[bytes] = Counter()
    for split in dataset.manifest.splits:
        for record in dataset.split(split):
            side = "train" if split == "val" and held_out[record.origin.number] else split
            names, unknown = (
                [dataset.classes[label] for label in some] for some in (record.labels, record.origin.undeclared)
            )
            labels = side, names, unknown, record.boxes.tolist(), (record.crowd | record.difficult).tolist()
            found[hashlib.sha256(record.content.tobytes() + repr(labels).encode()).digest()] += 1
    return found

"""The folder that `prepare` fills. Only files that Oxherd wrote there are ever replaced or removed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oxherd.data.store import dataset_versions as versions
from oxherd.data.store.manifest import MANIFEST, UNFINISHED, Manifest, is_prepared, read_manifest
from oxherd.errors import OxherdError, StorageFailure
from oxherd.storage import locations
from oxherd.storage.file_locks import sole_writer

_LOCK = ".oxherd-lock"
_LEFTOVER = re.compile(rf"{versions.FILE_NAME}|.*\.[0-9a-f]{{8}}\.partial")


def require_empty_or_prepared(out: str) -> None:
    names = [name for name in locations.contents_of(out) if not name.startswith(".")]
    if names and MANIFEST not in names and not any(name.startswith(UNFINISHED) for name in names):
        raise OxherdError(f"{out} is not empty and is not a prepared dataset. Choose a new or empty folder for --out.")


def require_same_source(out: str, source_key: str) -> None:
    earlier = _earlier_manifest(out)
    if earlier and earlier.source_key not in ("", source_key):
        raise OxherdError(f"{out} holds a dataset from another source. Choose another place, or pass --overwrite.")


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """One writer at a time on a disk. S3 has no locks, but two writers of one source write the same files."""
    if locations.is_remote(folder):
        yield
        return
    created = not locations.exists(folder)
    try:
        with sole_writer(Path(folder, _LOCK)):
            yield
    except BaseException:
        if created:
            with suppress(OSError):
                Path(folder).rmdir()
        raise


@contextmanager
def marked_unfinished(out: str) -> Iterator[None]:
    """Until `commit`, the folder is still the dataset that it was, or is plainly unfinished."""
    locations.write(f"{out}/{UNFINISHED}", b"`oxherd prepare` is writing here, or was interrupted. Run it again.\n")
    try:
        yield
    except BaseException:
        if not locations.is_remote(out):  # on S3 these shards may be another writer's too
            with suppress(OxherdError):
                _remove_leftovers(out, read_manifest(out) if is_prepared(out) else None)
        raise


def commit(out: str, manifest: Manifest, report_files: dict[str, bytes]) -> None:
    for name, content in report_files.items():
        locations.write(f"{out}/{name}", content)
    versions.record_replacement(out, _earlier_manifest(out), manifest)
    locations.write(f"{out}/{MANIFEST}", manifest.model_dump_json(indent=1).encode())
    _remove_leftovers(out, manifest)


def _earlier_manifest(out: str) -> Manifest | None:
    """None if there is no dataset, or a damaged one that preparing again is meant to mend."""
    try:
        return read_manifest(out)
    except StorageFailure:
        raise
    except OxherdError:
        return None


def _remove_leftovers(out: str, manifest: Manifest | None) -> None:
    needed = versions.files_of(manifest) | versions.files_still_read(out, manifest) if manifest else set()
    for name in locations.contents_of(out):
        if _LEFTOVER.fullmatch(name) and name not in needed:
            locations.remove(f"{out}/{name}")
    if manifest or locations.contents_of(out).keys() <= {UNFINISHED, _LOCK}:
        locations.remove(f"{out}/{UNFINISHED}")

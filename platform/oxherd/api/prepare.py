"""`oxherd prepare`, and the same on behalf of `--data`."""

from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

from oxherd.cluster import has_own_cluster
from oxherd.config.command_options import PrepareOptions
from oxherd.config.dataset_options import DatasetConfig
from oxherd.config.keys import build, flatten
from oxherd.data.dataset import Dataset
from oxherd.data.ingest import preparation
from oxherd.data.ingest.data_report import notices
from oxherd.data.ingest.parallel import thread_map
from oxherd.errors import OxherdError
from oxherd.storage import locations
from oxherd.storage.folders import Storage
from oxherd.terminal.console import progress_bar, warn


def prepare(source: str | Path, out: str | Path, **settings: Any) -> Dataset:
    """Turn a labelled dataset into Arrow shards and a report. The settings are the flags of `oxherd prepare`."""
    given = {key.removeprefix("dataset."): value for key, value in flatten(settings).items()}
    options = build(PrepareOptions, given | {"out": out})
    dataset_settings = DatasetConfig(**options.model_dump(exclude={"out", "overwrite"}))
    with progress_bar("preparing") as bar:
        return preparation.prepare(
            str(source),
            options.out,
            dataset_settings,
            progress=bar.show,
            parallel=_on_cluster,
            overwrite=options.overwrite,
        )


def require_source(data: str) -> None:
    if "://" not in data and not Path(data).expanduser().exists():
        raise OxherdError(f"No dataset at {Path(data).absolute()}. Check the path given to --data.")


def open_data(data: str, storage: Storage, settings: DatasetConfig) -> Dataset:
    with progress_bar("preparing") as bar:
        dataset = preparation.ensure_prepared(
            data, storage.datasets, settings, progress=bar.show, parallel=_on_cluster, ignore=[storage.root]
        )
    if settings.reading_flags() and locations.absolute(data).startswith(dataset.location):
        warn(f"{' '.join(settings.reading_flags())} has no effect on a prepared dataset. Give it to `oxherd prepare`.")
    for notice in notices(dataset):
        warn(notice)
    return dataset


def _on_cluster(
    function: Callable[[Any], Any], jobs: Sequence[Any], local_paths: Sequence[str]
) -> Generator[Any, None, None]:
    """Only large sources come here, so a small one never waits for Ray. Without a cluster, threads are as fast."""
    if not has_own_cluster():
        yield from thread_map(function, jobs)
        return
    from oxherd.cluster.connect import connect
    from oxherd.cluster.ray_tasks import ray_map

    with connect():
        yield from ray_map(function, jobs, local_paths)

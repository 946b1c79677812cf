"""`oxherd prepare`, and the same on behalf of `--data`."""

from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

from oxherd.cluster import has_own_cluster
from oxherd.config.class_options import ClassChoice
from oxherd.config.command_options import PrepareOptions
from oxherd.config.dataset_options import DatasetConfig
from oxherd.config.group import Sources, each_of
from oxherd.config.keys import build, flatten
from oxherd.data.class_choice import fitted_to, renamings_for_data
from oxherd.data.combination import ensure_combined, source_names
from oxherd.data.dataset import Dataset
from oxherd.data.ingest import preparation
from oxherd.data.ingest.parallel import thread_map
from oxherd.errors import OxherdError
from oxherd.storage import locations
from oxherd.storage.folders import Storage
from oxherd.terminal.console import progress_bar, warn
from oxherd.terminal.dataset_notices import show_notices_once
from oxherd.text import printable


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


def missing_sources(data: Sources) -> list[str]:
    """Only local ones are looked for."""
    return [source for source in each_of(data) if "://" not in source and not Path(source).expanduser().exists()]


def require_source(data: Sources) -> None:
    if missing := missing_sources(data):
        raise OxherdError(f"No dataset at {Path(missing[0]).absolute()}. Check the path given to --data.")


def open_data(
    data: Sources,
    storage: Storage,
    settings: DatasetConfig,
    remembered: ClassChoice | None = None,
    model_classes: Sequence[str] = (),
    to_train_on: bool = False,
) -> Dataset:
    """`remembered` is a model's choice of classes. It applies as far as it fits the data, unless the user makes one.

    `--rename` may also name one of `model_classes`, which are those of the models that will be scored.
    """
    require_source(data)
    names = source_names(each_of(data))
    sources = {name: _open_source(source, name, storage, settings) for source, name in names.items()}
    declared = [source.classes for source in sources.values()]
    if remembered and not settings.is_made:
        settings = settings.model_copy(update=fitted_to(remembered, declared).model_dump())
    elif model_classes:
        settings = settings.model_copy(update={"rename": renamings_for_data(settings, declared, model_classes)})
    dataset = ensure_combined(sources, storage.datasets, settings, to_train_on)
    if dataset.manifest.sources and dataset not in sources.values():
        show_notices_once(dataset, storage)
    return dataset


def _open_source(data: str, name: str, storage: Storage, settings: DatasetConfig) -> Dataset:
    with progress_bar(f"preparing {printable(name)}".strip()) as bar:
        dataset = preparation.ensure_prepared(
            data, storage.datasets, settings, progress=bar.show, parallel=_on_cluster, ignore=[storage.root]
        )
    if settings.reading_flags() and locations.absolute(data).startswith(dataset.location):
        warn(f"{' '.join(settings.reading_flags())} has no effect on a prepared dataset. Give it to `oxherd prepare`.")
    show_notices_once(dataset, storage, name)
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

"""One MLflow run, fed from the loop's events."""

import json
import logging
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Dataset as LoggedDataset
from mlflow.entities import DatasetInput, Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from oxherd.config.keys import as_settings, settings_yaml, without_secrets
from oxherd.config.schema import Config
from oxherd.data.dataset import Dataset
from oxherd.tracking.code_version import code_version, git_commit
from oxherd.tracking.store import Store
from oxherd.training.events import Evaluated, Event, Stepped

SECONDS_BETWEEN_WRITES = 2.0

logger = logging.getLogger(__name__)


def create_run(store: Store, experiment_id: str, name: str) -> str:
    with store.errors("start a run"):
        return str(store.client.create_run(experiment_id, run_name=name).info.run_id)


def describe_run(store: Store, run_id: str, config: Config, dataset: Dataset, files: dict[str, bytes]) -> None:
    """Log the config, the lineage and some files, unless that was done before."""
    tags = {"code_version": code_version(), "dataset_fingerprint": dataset.fingerprint}
    if commit := git_commit():
        tags["mlflow.source.git.commit"] = commit
    source, settings = str(without_secrets(config.data or "demo")), as_settings(config)
    logged_dataset = LoggedDataset(
        name=Path(source).name or source,
        digest=dataset.fingerprint[:32],
        source_type="local",
        source=json.dumps({"uri": source}),
        profile=json.dumps(dataset.summary()["splits"]),
    )
    with store.errors("describe the run"):
        if store.client.get_run(run_id).data.params:  # they go last, and could not be changed
            return
        store.client.log_inputs(run_id, [DatasetInput(logged_dataset)])
        log_files(store, run_id, files | {"config.yaml": settings_yaml(settings).encode()})
        params = [Param(key, str(value)) for key, value in settings.items()]
        store.client.log_batch(run_id, params=params, tags=[RunTag(*tag) for tag in tags.items()])


def lineage(run_id: str, dataset: Dataset) -> dict[str, str]:
    return {"run_id": run_id, "dataset_fingerprint": dataset.fingerprint, "code_version": code_version()}


def report_files(dataset: Dataset) -> dict[str, bytes]:
    return {f"dataset/{name}": content for name, content in dataset.report_files().items()}


def log_files(store: Store, run_id: str, files: dict[str, bytes]) -> None:
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        store.client.log_artifacts(run_id, folder)


@contextmanager
def running(store: Store, run_id: str) -> Iterator[None]:
    """Keep the run's status true."""
    with store.errors("find the run"):
        store.client.update_run(run_id, status="RUNNING")
    status = "FAILED"
    try:
        yield
        status = "FINISHED"
    except (KeyboardInterrupt, SystemExit):
        status = "KILLED"
        raise
    finally:
        try:
            store.client.set_terminated(run_id, status)
        except MlflowException as error:  # must not hide the error that ended the run
            logger.debug("Could not mark the run %s: %s", status, error)


class MetricLog:
    def __init__(self, store: Store, run_id: str, classes: Sequence[str]) -> None:
        self._store, self._run_id = store, run_id
        self._class_keys = dict(zip(classes, metric_names(classes), strict=True))
        self._pending: list[Metric] = []
        self._written_at = time.monotonic()
        # A resumed run repeats the steps since its checkpoint, and must not log them twice.
        with store.errors("read the run"):
            self._logged_up_to = {
                group: max((metric.step for metric in store.client.get_metric_history(run_id, key)), default=-1)
                for group, key in (("train", "loss/total"), ("val", "val/AP"), ("best", "best/AP"))
            }

    def record(self, event: Event) -> None:
        match event:
            case Stepped():
                self._add("train", event.step, event.metrics)
            case Evaluated():
                metrics = {f"val/{name}": value for name, value in event.scores.metrics.items()}
                metrics |= {f"class_AP/{self._class_keys[name]}": ap for name, ap in event.scores.per_class.items()}
                self._add("val", event.step, metrics | {"epoch": event.epoch})
        # An evaluation goes at once, because a checkpoint follows it and a resumed run would not repeat it.
        if isinstance(event, Evaluated) or time.monotonic() - self._written_at > SECONDS_BETWEEN_WRITES:
            try:
                self._write()
            except MlflowException as error:  # training goes on, and they are sent with the next ones
                logger.debug("Could not log metrics: %s", error)

    def add_summary(
        self, step: int, best: dict[str, float], train_seconds: float | None, test: dict[str, float] | None = None
    ) -> None:
        metrics = {f"best/{name}": value for name, value in best.items()}
        metrics |= {f"test/{name}": value for name, value in (test or {}).items()}
        self._add("best", step, metrics | ({} if train_seconds is None else {"train_seconds": train_seconds}))

    def flush(self) -> None:
        with self._store.errors("take the run's metrics"):
            self._write()

    def _add(self, group: str, step: int, metrics: dict[str, float]) -> None:
        if step > self._logged_up_to[group]:
            now = int(time.time() * 1000)
            self._pending += [Metric(key, value, now, step) for key, value in metrics.items()]

    def _write(self) -> None:
        try:
            if self._pending:
                self._store.client.log_batch(self._run_id, metrics=self._pending)
                self._pending = []
        finally:
            self._written_at = time.monotonic()


def metric_names(classes: Sequence[str]) -> list[str]:
    """One name that MLflow refuses loses a whole batch. Names that would then collide get their class index."""
    names = [re.sub(r"[^\w\- ]", "_", name)[:200] for name in classes]
    return [name if names.count(name) == 1 else f"{name}.{index}" for index, name in enumerate(names)]

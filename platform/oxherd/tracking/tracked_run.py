"""One MLflow run: its description, files and status."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Dataset as LoggedDataset
from mlflow.entities import DatasetInput, LifecycleStage, Param, RunTag
from mlflow.exceptions import MlflowException

from oxherd.config.keys import as_settings, settings_yaml, without_secrets
from oxherd.config.schema import Config
from oxherd.data.dataset import Dataset
from oxherd.errors import OxherdError
from oxherd.tracking.code_version import code_version, git_commit
from oxherd.tracking.outbox import Outbox
from oxherd.tracking.store import Store
from oxherd.training.parent import Parent

SECONDS_FOR_LAST_WORDS = 10.0  # when a run fails or is stopped. What is not sent by then goes when it continues


def find_run(store: Store, run_ids: Sequence[str]) -> str | None:
    """The one of them that this store has."""
    with store.errors("find the run"):
        for run_id in run_ids:
            try:
                if store.client.get_run(run_id).info.lifecycle_stage == LifecycleStage.ACTIVE:
                    return run_id
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
    return None


def create_run(store: Store, experiment_id: str, name: str) -> str:
    with store.errors("start a run"):
        return str(store.client.create_run(experiment_id, run_name=name).info.run_id)


def describe_run(
    store: Store, run_id: str, config: Config, dataset: Dataset, files: dict[str, bytes], parent: Parent | None = None
) -> None:
    """Log the config, the lineage and some files, unless that was done before."""
    tags = {"code_version": code_version(), "dataset_fingerprint": dataset.fingerprint}
    tags |= parent.lineage() if parent else {}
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
        repeatable = settings | ({"weights": parent.reference} if parent else {})  # an alias may have moved by then
        log_files(store, run_id, files | {"config.yaml": settings_yaml(repeatable).encode()})
        params = [Param(key, str(value)) for key, value in settings.items()]
        store.client.log_batch(run_id, params=params, tags=[RunTag(*tag) for tag in tags.items()])


def lineage(run_id: str | None, dataset: Dataset) -> dict[str, str]:
    known = {"run_id": run_id} if run_id else {}
    return known | {"dataset_fingerprint": dataset.fingerprint, "code_version": code_version()}


def report_files(dataset: Dataset) -> dict[str, bytes]:
    return {f"dataset/{name}": content for name, content in dataset.report_files().items()}


def log_files(store: Store, run_id: str, files: dict[str, bytes]) -> None:
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        store.client.log_artifacts(run_id, folder)


@contextmanager
def running(store: Store, outbox: Outbox, run_id: str) -> Iterator[None]:
    """Keep the run's status true, and at the end, wait until MLflow has everything."""

    def set_status(status: str) -> None:
        with store.errors("update the run"):
            if status == "RUNNING":
                store.client.update_run(run_id, status)
            else:
                store.client.set_terminated(run_id, status)

    outbox.put(set_status, "RUNNING")
    try:
        yield
    except BaseException as error:
        outbox.put(set_status, "FAILED" if isinstance(error, Exception) else "KILLED")
        with suppress(OxherdError):  # it must not hide the error that ended the run
            outbox.drain(SECONDS_FOR_LAST_WORDS)
        raise
    outbox.put(set_status, "FINISHED")
    outbox.drain()

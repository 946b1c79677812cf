"""Reaching the MLflow store: the user's own, or the SQLite file in the storage folder."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from oxherd.config.keys import without_secrets
from oxherd.config.storage import Storage
from oxherd.errors import OxherdError
from oxherd.verbosity import is_verbose

# MLflow's own limits let one call to a server that is down block for four minutes.
PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1"}


@dataclass(frozen=True)
class Store:
    storage: Storage
    uri: str
    client: MlflowClient

    @property
    def shown_uri(self) -> str:
        return str(without_secrets(self.uri))

    def experiment_id(self, name: str) -> str:
        with self.errors(f"open the experiment {name}"), FileLock(self.storage.root / ".mlflow.lock"):
            if experiment := self.client.get_experiment_by_name(name):
                return str(experiment.experiment_id)
            # A server decides where artifacts go. A bare database would put them in the working directory.
            is_database = self.uri.partition(":")[0].partition("+")[0] in ("sqlite", "postgresql", "mysql", "mssql")
            artifacts = self.storage.mlflow_artifacts.as_uri() if is_database else None
            return self.client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})

    @contextmanager
    def errors(self, attempt: str) -> Iterator[None]:
        try:
            yield
        except MlflowException as error:
            reason = error.message.replace(self.uri, self.shown_uri).splitlines()[0][:300]
            raise OxherdError(f"MLflow at {self.shown_uri} could not {attempt}: {reason}") from None

    @contextmanager
    def as_default(self) -> Iterator[None]:
        """Some of MLflow only reads the process-wide URI. The caller's own is put back afterwards."""
        previous = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        mlflow.set_tracking_uri(self.uri)
        try:
            with quiet():
                yield
        finally:
            mlflow.set_tracking_uri(previous)  # type: ignore[arg-type]


def users_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def embedded_uri(storage: Storage) -> str:
    return f"sqlite:///{quote(str(storage.mlflow_database))}"


def open_store(storage: Storage, create: bool = False) -> Store:
    for name, value in PATIENCE.items():
        os.environ.setdefault(name, value)
    if uri := users_uri():
        return Store(storage, uri, MlflowClient(uri))
    if not create and not storage.mlflow_database.exists():
        raise OxherdError(
            f"{storage.root} holds no runs. Pass the --storage that you trained with, or set MLFLOW_TRACKING_URI."
        )
    uri = embedded_uri(storage)
    # Processes that meet a fresh database together crash in its migrations.
    with FileLock(storage.root / ".mlflow.lock"), quiet():
        return Store(storage, uri, MlflowClient(uri))


@contextmanager
def quiet() -> Iterator[None]:
    """No chatter from MLflow, unless Oxherd's own logger is verbose."""
    if is_verbose():
        yield
        return
    logger = logging.getLogger("mlflow")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)

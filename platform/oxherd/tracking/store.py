"""Reaching the MLflow store: the user's own, or the SQLite file in the storage folder."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import mlflow
import requests
import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException, RestException

from oxherd.config.keys import without_secrets
from oxherd.errors import OxherdError, StorageFailure, Unavailable
from oxherd.notices import is_verbose
from oxherd.storage import locations
from oxherd.storage.folders import Storage, require_lasting
from oxherd.storage.retries import retried
from oxherd.storage.transient import http_reply, is_storage_error, may_pass, untrusted_certificate
from oxherd.tracking.empty_database import empty_database
from oxherd.tracking.relocation import relocate_artifacts

# MLflow's own limits let one call to a server that is down block for four minutes.
PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1"}
DRIVER_PACKAGES: dict[str | None, str] = {"psycopg": "psycopg[binary]", "psycopg2": "psycopg2-binary"}
DENIALS = {
    401: "Check the credentials: MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD",
    403: "Check the credentials and their permissions, and the server's --allowed-hosts",
}


class AccessDenied(StorageFailure):
    """MLflow, or a gateway in front of it, will take nothing more with these credentials."""


@dataclass(frozen=True)
class Store:
    storage: Storage
    uri: str
    client: MlflowClient

    @property
    def shown_uri(self) -> str:
        return str(without_secrets(self.uri))

    @property
    def database_file(self) -> Path | None:
        return _sqlite_file(self.uri)

    @property
    def is_in_storage(self) -> bool:
        return self.database_file == self.storage.mlflow_database

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    def address_of(self, path: str) -> str | None:
        """Of one of a server's pages. A database has none until `oxherd ui` serves it."""
        return f"{self.shown_uri.rstrip('/')}/{path}" if self.is_server else None

    @retried
    def experiment_id(self, name: str) -> str:
        with self.errors(f"open the experiment {name}"), _local_lock(self.storage):
            if experiment := self.client.get_experiment_by_name(name):
                return str(experiment.experiment_id)
            # A server decides where artifacts go. A bare database would put them in the working directory.
            is_database = self.uri.partition(":")[0].partition("+")[0] in ("sqlite", "postgresql", "mysql", "mssql")
            artifacts = self.storage.mlflow_artifacts if is_database else None
            return self.client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})

    def errors(self, attempt: str) -> AbstractContextManager[None]:
        return _errors(self.uri, attempt)

    @contextmanager
    def as_default(self) -> Iterator[None]:
        """Some of MLflow only reads the process-wide URI. The caller's own is put back afterwards."""
        variable = users_uri()
        previous = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        mlflow.set_tracking_uri(self.uri)
        try:
            with quiet():
                yield
        finally:
            # A URI that is set in MLflow outlives the variable, and would lead later calls to that store.
            mlflow.set_tracking_uri(None if previous == variable else previous)  # type: ignore[arg-type]
            if variable:
                os.environ["MLFLOW_TRACKING_URI"] = variable


def all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page


def users_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def open_store(storage: Storage, create: bool = False) -> Store:
    for name, value in PATIENCE.items():
        os.environ.setdefault(name, value)
    uri = users_uri() or f"sqlite:///{quote(str(storage.mlflow_database))}"
    if not create and not users_uri() and not storage.mlflow_database.exists():
        raise OxherdError(
            f"{storage.root} holds no runs{' from this machine' * storage.is_remote}. "
            "Pass the --storage that you trained with, or set MLFLOW_TRACKING_URI."
        )
    if create and (file := _sqlite_file(uri)):
        require_lasting(file, "Set MLFLOW_TRACKING_URI to an MLflow server, or unset it.")
    # Processes that meet a fresh database together crash in its migrations.
    may_migrate = create or (not users_uri() and os.access(storage.local, os.W_OK))
    with _errors(uri, "open"), _local_lock(storage) if may_migrate else nullcontext(), quiet():
        if not users_uri() and not storage.mlflow_database.exists():
            locations.write(storage.mlflow_database, empty_database())
        if uri.startswith("postgresql"):  # MLflow would try a wrong password for 100 s
            sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
        client = MlflowClient(uri)
        if create and uri.startswith(("http:", "https:")):
            _require_logged_models(client, uri)
        if owner := _owner_of_database(uri, storage):
            relocate_artifacts(owner)
    return Store(storage, uri, client)


def _require_logged_models(client: MlflowClient, uri: str) -> None:
    try:
        client.search_logged_models(["0"], max_results=1)
    except MlflowException as error:
        if error.error_code == "ENDPOINT_NOT_FOUND":
            raise OxherdError(
                f"{without_secrets(uri)} cannot store models: it is an MLflow 2 server, or not MLflow's address. "
                "Upgrade the server to MLflow 3, or correct MLFLOW_TRACKING_URI."
            ) from None
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":  # a server need not have the default experiment
            raise


def _owner_of_database(uri: str, storage: Storage) -> Storage | None:
    """The storage folder that the database is part of. None for the user's own server or database."""
    file = _sqlite_file(uri)
    if file is None or not file.exists():
        return None
    if file.resolve() == storage.mlflow_database.resolve():
        return None if storage.is_remote else storage
    return Storage.holding(file)


def _sqlite_file(uri: str) -> Path | None:
    if not uri.startswith("sqlite:///"):
        return None
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])).absolute()


def _local_lock(storage: Storage) -> FileLock:
    return FileLock(storage.local / ".mlflow.lock")


@contextmanager
def _errors(uri: str, attempt: str) -> Iterator[None]:
    """MLflow lets through the errors of its database driver and of whatever stores the artifacts."""
    try:
        yield
    except Exception as error:
        if not is_storage_error(error) and not isinstance(error, ModuleNotFoundError):
            raise
        problem = f"MLflow at {without_secrets(uri)} could not {attempt}: {_reason(error)}."
        if advice := DENIALS.get(getattr(http_reply(error), "status_code", 0)):
            raise AccessDenied(f"{problem} {advice}.") from None
        raise (Unavailable if may_pass(error) else OxherdError)(problem) from None


def _reason(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        package = DRIVER_PACKAGES.get(error.name, error.name)
        return f"its driver, {error.name}, is missing. Install the Python package {package}"
    if untrusted_certificate(error):
        return "its TLS certificate is not trusted. Name the authority's file in MLFLOW_TRACKING_SERVER_CERT_PATH"
    if isinstance(error.__context__, requests.ConnectionError | requests.Timeout):
        return "it does not answer"
    if isinstance(error.__context__, requests.exceptions.RetryError):
        return f"it sent {error.__context__.args[0].reason}"  # "too many 502 error responses"
    is_mlflows_own = isinstance(error, RestException) and "error_code" in error.json
    if (reply := http_reply(error)) is not None and not is_mlflows_own:
        return "it sent a web page, such as a login" if reply.ok else f"it answered {reply.status_code} {reply.reason}"
    return str(without_secrets(str(error).partition("\n")[0]))[:300].rstrip(".")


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

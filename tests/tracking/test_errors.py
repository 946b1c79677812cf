"""What is waited for and what is not, when a real database or artifact store fails."""

import sqlite3
import sys
from contextlib import closing

import pytest
import sqlalchemy

from oxherd import OxherdError
from oxherd.errors import Unavailable
from oxherd.storage.folders import Storage
from oxherd.tracking.store import open_store
from oxherd.tracking.tracked_run import create_run, log_files
from tests.read_only import read_only
from tests.s3_server import s3_bucket, s3_server  # noqa: F401
from tests.servers import free_ports, postgres_server

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_retries")]


def failure_of(store, call, *arguments):
    with pytest.raises(OxherdError) as caught, store.errors("answer"):
        call(*arguments)
    return caught.value


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return open_store(Storage.at(tmp_path_factory.mktemp("storage")).create(), create=True)


def execute(store, statement):
    """MLflow's own connections would wait 20 s for a lock, and keep a file open for writing."""
    engine = sqlalchemy.create_engine(store.uri, connect_args={"timeout": 0}, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql(statement)


def test_a_locked_database_is_waited_for(local):
    with closing(sqlite3.connect(local.database_file)) as other:
        other.execute("BEGIN EXCLUSIVE")
        failure = failure_of(local, execute, local, "CREATE TABLE notes (text)")
    assert isinstance(failure, Unavailable) and "locked" in str(failure)


def test_a_read_only_database_is_not(local):
    with read_only(local.database_file.parent):
        failure = failure_of(local, execute, local, "CREATE TABLE notes (text)")
    assert not isinstance(failure, Unavailable) and "readonly" in str(failure)


def test_a_missing_table_is_not_though_mlflow_calls_it_temporary(local):
    execute(local, "DROP TABLE registered_model_aliases")
    failure = failure_of(local, local.client.create_registered_model, "pets")
    assert not isinstance(failure, Unavailable) and "no such table" in str(failure)


def test_a_faulty_statement_is_not_though_it_has_the_type_of_a_lock(local):
    with closing(sqlite3.connect(local.database_file)) as connection:
        failure = failure_of(local, connection.execute, "SELECT locked FROM runs ORDER")
    assert not isinstance(failure, Unavailable)


def test_a_fault_in_the_program_keeps_its_traceback(local):
    with pytest.raises(TypeError), local.errors("answer"):
        local.client.get_run()


def test_artifacts_on_s3_wait_for_the_server_but_not_for_a_bucket(local, s3_server, s3_bucket):  # noqa: F811
    stored, nowhere = (
        create_run(local, local.client.create_experiment(location, location), "run")
        for location in (s3_bucket, "s3://No_Such_Bucket")
    )
    log_files(local, stored, {"a.txt": b"a"})
    assert not isinstance(failure_of(local, log_files, local, nowhere, {"a.txt": b"a"}), Unavailable)
    s3_server.kill()
    assert isinstance(failure_of(local, log_files, local, stored, {"a.txt": b"a"}), Unavailable)


def test_postgres_names_a_wrong_password_and_is_waited_for_when_it_goes_down(tmp_path, monkeypatch):
    with postgres_server() as postgres:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", postgres.uri.replace("@", "wrong@"))
        with pytest.raises(OxherdError, match="password authentication failed"):
            open_store(Storage.at(tmp_path), create=True)

        monkeypatch.setenv("MLFLOW_TRACKING_URI", postgres.uri)
        store = open_store(Storage.at(tmp_path), create=True)
        assert not isinstance(failure_of(store, store.client.create_experiment, "Default"), Unavailable)
        postgres.stop()
        assert isinstance(failure_of(store, store.client.create_experiment, "pets"), Unavailable)


@pytest.mark.parametrize(("driver", "package"), [("psycopg", r"psycopg\[binary\]"), ("psycopg2", "psycopg2-binary")])
def test_a_missing_postgres_driver_is_named(driver, package, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, driver, None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql+{driver}://me:secret@127.0.0.1:{free_ports(1)[0]}/mlflow")
    with pytest.raises(OxherdError, match=f"its driver, {driver}, is missing. Install the Python package {package}"):
        open_store(Storage.at(tmp_path), create=True)


@pytest.mark.parametrize("password", ["plain", "ab/cd+ef==", "a@b", "a?b#c", "a:b"])
def test_no_password_reaches_a_message(password, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"unknown://me:{password}@db:5432/mlflow")
    with pytest.raises(OxherdError) as caught:
        open_store(Storage.at(tmp_path), create=True)
    assert "unknown://db:5432/mlflow" in str(caught.value) and password not in str(caught.value)

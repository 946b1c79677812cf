"""The database that a storage gets with its first run."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from mlflow import MlflowClient

from oxherd.storage.folders import Storage
from oxherd.tracking.store import open_store

pytestmark = pytest.mark.slow

KILLED_IN_A_MIGRATION = """
import os, sys, sqlalchemy
from oxherd.storage.folders import Storage
from oxherd.tracking.store import open_store

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *rest):
    if statement.lstrip().startswith("CREATE TABLE registered_models"):
        os._exit(9)

open_store(Storage.at(sys.argv[1]).create(), create=True)
"""


def columns_of_each_table(file):
    query = "SELECT m.name, c.* FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table'"
    with closing(sqlite3.connect(file)) as database:
        return set(database.execute(query)), database.execute("SELECT * FROM alembic_version").fetchall()


def test_it_has_the_tables_that_mlflow_makes_and_is_not_shared_with_the_next_storage(tmp_path):
    first, second = (open_store(Storage.at(tmp_path / name).create(), create=True) for name in "ab")
    first.experiment_id("only in the first")
    MlflowClient(f"sqlite:///{tmp_path}/own.db")

    assert columns_of_each_table(first.database_file) == columns_of_each_table(tmp_path / "own.db")
    assert [experiment.name for experiment in second.client.search_experiments()] == ["Default"]


def test_a_kill_while_it_is_made_leaves_a_storage_that_works(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED_IN_A_MIGRATION, tmp_path]).returncode == 9
    store = open_store(Storage.at(tmp_path), create=True)
    assert store.client.get_experiment(store.experiment_id("pets")).name == "pets"

"""Keeping MLflow's artifacts with a storage that was moved, copied or mounted elsewhere.

MLflow stores their locations as absolute URIs, and has no call that changes them. Only this file uses its tables
or its private parts.
"""

import os
import re
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
from sqlalchemy import Connection, Engine, event

from oxherd.storage.folders import Storage
from oxherd.tracking.model_description import with_storage

COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}
DESCRIBED = ("registered_models", "model_versions")  # their descriptions have code that names the storage
# A location is a root, as Storage.mlflow_artifacts gives it, and a folder in that. An experiment has the root alone.
_RUN = re.compile(r"(?P<root>file://.*)(?P<folder>/[0-9a-f]{32}/artifacts)")
_MODEL_OR_EXPERIMENT = re.compile(r"(?P<root>file://.*?)(?P<folder>(/models/m-[0-9a-f]{32}/artifacts)?)")
SECONDS_FOR_THE_LOCK = 20  # as MLflow waits

# A run gets its params after its first files. An experiment without this tag was made by the user, with their location.
LOCATIONS_IN_USE = """
    SELECT 'artifact_uri', artifact_uri FROM runs WHERE run_uuid IN (SELECT run_uuid FROM params)
    UNION ALL SELECT 'artifact_location', artifact_location FROM logged_models
    UNION ALL SELECT 'artifact_location', artifact_location FROM experiments
    WHERE experiment_id NOT IN (SELECT experiment_id FROM experiment_tags WHERE key = 'mlflow.experimentKind')
"""


@dataclass(frozen=True)
class _Roots:
    current: str
    foreign: frozenset[str]  # their artifacts were never in this storage. Any other root is this one at another path

    def relocated(self, column: str, location: str | None) -> str | None:
        parts = _parse(column, location)
        return self.current + parts["folder"] if parts and parts["root"] not in self.foreign else location


_roots_by_database: dict[str, _Roots] = {}


def relocate_artifacts(storage: Storage) -> None:
    """From now on, this process finds the artifacts of the storage's own database where the storage is now.

    It corrects locations as it reads them, so the database may be read-only, or in use at another path. Where it can,
    it also corrects the stored ones, for programs that use MLflow without Oxherd.
    """
    _artifact_repos_cache.clear()  # it is keyed by run id, which a copy shares with its original
    with closing(sqlite3.connect(storage.mlflow_database, timeout=SECONDS_FOR_THE_LOCK)) as database:
        roots = _Roots(storage.mlflow_artifacts, _foreign_roots(database, storage))
        _roots_by_database[os.path.realpath(storage.mlflow_database)] = roots
        with suppress(sqlite3.OperationalError), database:  # one transaction, begun only if something changes
            for table, column in COLUMNS.items():
                _correct(database, table, column, partial(roots.relocated, column))
            for table in DESCRIBED:
                _correct(database, table, "description", lambda text: text and with_storage(text, storage.root))


def _correct(database: sqlite3.Connection, table: str, column: str, corrected: Callable[[Any], str | None]) -> None:
    for row, stored in database.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
        if (value := corrected(stored)) != stored:
            database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ? AND {column} = ?", (value, row, stored))


def _foreign_roots(database: sqlite3.Connection, storage: Storage) -> frozenset[str]:
    """Those that are in use, and none of whose folders is here."""
    artifacts, in_use, ours = Path(storage.root, "artifacts"), set(), {storage.mlflow_artifacts}
    for column, location in database.execute(LOCATIONS_IN_USE).fetchall():
        if (parts := _parse(column, location)) and parts["root"] not in ours:
            in_use.add(parts["root"])
            if parts["folder"] and Path(f"{artifacts}{parts['folder']}").is_dir():
                ours.add(parts["root"])
    return frozenset(in_use - ours)


def _parse(column: str, location: str | None) -> re.Match[str] | None:
    parts = (_RUN if column == COLUMNS["runs"] else _MODEL_OR_EXPERIMENT).fullmatch(location or "")
    return parts if parts and parts["root"].endswith("/artifacts") else None


@event.listens_for(Engine, "after_cursor_execute")
def _relocate_rows(connection: Connection, cursor: Any, *statement: Any) -> None:
    if not isinstance(cursor, sqlite3.Cursor):
        return
    located = [
        (index, column)
        for index, (label, *_) in enumerate(cursor.description or ())
        for column in set(COLUMNS.values())
        if label.endswith(column)  # SQLAlchemy may put the table's name first
    ]
    roots = _roots_by_database.get(os.path.realpath(connection.engine.url.database or "")) if located else None
    if roots is None:
        return

    def relocated_row(cursor: sqlite3.Cursor, row: tuple[Any, ...]) -> tuple[Any, ...]:
        values = list(row)
        for index, column in located:
            values[index] = roots.relocated(column, values[index])
        return tuple(values)

    cursor.row_factory = relocated_row

"""A new SQLite database for MLflow.

On a disk, MLflow's migrations wait for more than a thousand flushes, which takes seconds. If they are interrupted, they
leave a file that MLflow cannot open. So they run in memory, and the result is written as one file.
"""

import functools
import sqlite3
import uuid
from contextlib import closing

from mlflow import MlflowClient


@functools.cache
def empty_database() -> bytes:
    in_memory = f"file:{uuid.uuid4().hex}?mode=memory&cache=shared"
    with closing(sqlite3.connect(in_memory, uri=True)) as database:
        MlflowClient(f"sqlite:///{in_memory}&uri=true")
        return database.serialize()

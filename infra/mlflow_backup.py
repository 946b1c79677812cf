"""Keeps a copy of the head's MLflow database in $OXHERD_STORAGE, so that a new head starts with it.

`restore` runs before MLflow starts. `follow` runs beside it, until the machine shuts down.
"""

import os
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
import uuid
from contextlib import closing
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import ClientError

SECONDS_BETWEEN_COPIES = 60
DATABASE = Path.home() / "mlflow.db"
LAST_COPY = Path.home() / "mlflow.db.etag"  # of the copy that this head last wrote or read
OWN_NAME = Path.home() / "mlflow.db.name"  # of this head's own copy, which no other head replaces


def in_storage(name: str) -> Any:
    bucket, _, key = f"{os.environ['OXHERD_STORAGE'].rstrip('/')}/{name}".removeprefix("s3://").partition("/")
    return boto3.resource("s3").Object(bucket, key)


copy = in_storage("mlflow-head.db")


def restore() -> None:
    try:
        copy.reload()
    except ClientError as error:
        if error.response["Error"]["Code"] == "404":
            return
        raise  # MLflow must not start empty, because `follow` would then replace the copy
    if DATABASE.exists() and LAST_COPY.exists() and LAST_COPY.read_text() == copy.e_tag:
        return
    # Another head wrote the copy, perhaps while this one was stopped. What this one has is set aside.
    download = DATABASE.with_suffix(".download")
    copy.download_file(str(download))
    for ending in ("", "-journal", "-wal", "-shm"):
        if (file := Path(f"{DATABASE}{ending}")).exists():
            file.rename(DATABASE.with_name(f"mlflow-before-{int(time.time())}.db{ending}"))
    OWN_NAME.unlink(missing_ok=True)
    download.rename(DATABASE)
    LAST_COPY.write_text(copy.e_tag)


def follow() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # it then ends a wait, and never a copy
    database, copied_version, shutting_down = sqlite3.connect(DATABASE), None, False
    while True:
        try:
            version = database.execute("PRAGMA data_version").fetchone()
            if version != copied_version:
                upload(database)
                copied_version = version
        except Exception:  # a locked database or an outage: the next round tries again
            traceback.print_exc()
        if shutting_down:
            return
        shutting_down = signal.sigtimedwait([signal.SIGTERM], SECONDS_BETWEEN_COPIES) is not None


def upload(database: sqlite3.Connection) -> None:
    """Through SQLite's backup, since a plain copy could hold half of a write."""
    if not OWN_NAME.exists():
        OWN_NAME.write_text(f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}")
    with tempfile.NamedTemporaryFile() as file:
        with closing(sqlite3.connect(file.name)) as snapshot:
            database.backup(snapshot)
        in_storage(f"mlflow-heads/{OWN_NAME.read_text()}.db").upload_file(file.name)
        copy.upload_file(file.name)
    copy.reload()
    LAST_COPY.write_text(copy.e_tag)


if __name__ == "__main__":
    {"restore": restore, "follow": follow}[sys.argv[1]]()

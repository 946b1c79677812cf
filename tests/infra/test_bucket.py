"""What the deployment files keep in a bucket, against a real S3 server."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import boto3
import pytest

from tests.infra.files import ROOT, load
from tests.s3_server import new_bucket, s3_server  # noqa: F401
from tests.servers import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("s3_server")]

BACKUP = [sys.executable, ROOT / "infra" / "mlflow_backup.py"]


class Head:
    def __init__(self, home, bucket):
        home.mkdir()
        self.home, self.variables = home, os.environ | {"HOME": str(home), "OXHERD_STORAGE": f"{bucket}/oxherd"}

    def restore(self, **variables):
        return subprocess.run([*BACKUP, "restore"], env=self.variables | variables, capture_output=True).returncode

    @contextmanager
    def running(self):
        assert self.restore() == 0
        self.execute("CREATE TABLE IF NOT EXISTS runs (name)")
        (self.home / "mlflow.db.etag").unlink(missing_ok=True)
        with subprocess.Popen([*BACKUP, "follow"], env=self.variables) as follower:
            try:
                wait_until((self.home / "mlflow.db.etag").exists, 60)
                yield
            finally:
                follower.terminate()  # as the machine's shutdown does

    def execute(self, statement, database="mlflow.db"):
        with closing(sqlite3.connect(self.home / database, isolation_level=None)) as connection:
            return [name for (name,) in connection.execute(statement)]


def test_mlflows_database_follows_from_head_to_head(tmp_path):
    bucket = new_bucket()
    first, second = (Head(tmp_path / name, bucket) for name in ("first", "second"))
    with first.running():
        first.execute("INSERT INTO runs VALUES ('a')")
    first.execute("INSERT INTO runs VALUES ('never copied')")
    assert first.restore() == 0
    assert first.execute("SELECT name FROM runs") == ["a", "never copied"]

    assert second.restore(AWS_SECRET_ACCESS_KEY="wrong") != 0
    with second.running():
        second.execute("INSERT INTO runs VALUES ('b')")

    assert first.restore() == 0
    assert first.execute("SELECT name FROM runs") == ["a", "b"]
    (set_aside,) = first.home.glob("mlflow-before-*.db")
    assert first.execute("SELECT name FROM runs", set_aside) == ["a", "never copied"]


def test_two_heads_with_one_storage_both_keep_a_backup(tmp_path):
    bucket = new_bucket()
    first, second = (Head(tmp_path / name, bucket) for name in ("first", "second"))
    with first.running(), second.running():
        first.execute("INSERT INTO runs VALUES ('a')")
        second.execute("INSERT INTO runs VALUES ('b')")
    with second.running():  # it starts with the first head's database, which was copied last
        assert second.execute("SELECT name FROM runs") == ["a"]

    kept = set()
    for backup in (
        boto3.resource("s3").Bucket(bucket.removeprefix("s3://")).objects.filter(Prefix="oxherd/mlflow-heads/")
    ):
        (first.home / "backup.db").write_bytes(backup.get()["Body"].read())
        kept.update(first.execute("SELECT name FROM runs", "backup.db"))
    assert kept == {"a", "b"}


def test_composes_bucket_expires_old_versions_and_unfinished_uploads_and_nothing_current():
    service = load("infra/compose.yaml")["services"]["bucket"]
    assert service["volumes"] == ["./lifecycle.json:/app/lifecycle.json:ro"]
    subprocess.run([sys.executable, *service["command"][1:]], cwd=ROOT / "infra", check=True)
    (rule,) = boto3.client("s3").get_bucket_lifecycle_configuration(Bucket="oxherd")["Rules"]
    assert rule["Status"] == "Enabled" and not rule.get("Filter", {}).get("Prefix")
    assert rule["NoncurrentVersionExpiration"] == {"NoncurrentDays": 7}
    assert rule["AbortIncompleteMultipartUpload"] == {"DaysAfterInitiation": 1}
    assert rule["Expiration"] == {"ExpiredObjectDeleteMarker": True}


def test_the_rule_for_aws_covers_the_clusters_storage_and_nothing_else_in_the_bucket():
    (rule,) = json.loads((ROOT / "infra" / "lifecycle.json").read_text())["Rules"]
    folder = rule["Filter"]["Prefix"].removesuffix("/")
    assert f"OXHERD_STORAGE=s3://YOUR-BUCKET/{folder}\n" in load("ray_cluster.yaml")["setup_commands"][0]

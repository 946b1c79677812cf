"""A real S3 server, SeaweedFS, on loopback. Import the `s3_bucket` and `s3_server` fixtures into a test module."""

import json
import os
import shutil
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from filelock import FileLock

from oxherd.storage import locations
from tests.servers import Server, free_ports

KEY, SECRET = "oxherd-test", "not-a-real-secret"


@contextmanager
def running_s3(address="127.0.0.1"):
    """Points the AWS variables at a new, empty server for as long as it runs."""
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{part}.{port}" for part in ("master", "volume", "filer", "s3") for port in ("port", "port.grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        command = [
            "weed",
            "server",
            f"-dir={folder}",
            f"-ip={address}",
            f"-ip.bind={address}",
            "-master.telemetry=false",
        ]
        command += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=200", *(f"-{n}={port}" for n, port in ports.items())]
        variables = {
            "AWS_ENDPOINT_URL": f"http://{address}:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with patch.dict(os.environ, variables), Server(command, (address, ports["s3.port"]), Path(folder)) as server:
            yield server


def new_bucket():
    bucket = f"s3://test-{uuid.uuid4().hex[:8]}"
    locations.filesystem(bucket).mkdir(bucket)
    return bucket


def cache_bytes(folder):
    """The size of a node's shard cache. Without its lock, an evicted file might be counted beside its replacement."""
    if not (folder / "locks").is_dir():
        return 0
    with FileLock(folder / "locks/space", poll_interval=0.005):
        return sum(file.stat().st_size for file in folder.iterdir() if file.is_file())


@pytest.fixture(scope="module")
def s3_server():
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on PATH (conda-forge: seaweedfs)")
    with running_s3() as server:
        yield server


@pytest.fixture(scope="module")
def s3_bucket(s3_server):
    return new_bucket()

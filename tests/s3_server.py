"""A real S3 server, SeaweedFS, on loopback. Import the `s3_bucket` and `s3_server` fixtures into a test module."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from filelock import FileLock

from oxherd.data import storage

KEY, SECRET = "oxherd-test", "not-a-real-secret"


@contextmanager
def running_s3():
    """Points the AWS variables at a new, empty server for as long as it runs."""
    with tempfile.TemporaryDirectory() as folder:
        with ExitStack() as stack:
            names = [f"{part}.{port}" for part in ("master", "volume", "filer", "s3") for port in ("port", "port.grpc")]
            ports = {
                name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names
            }
        user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=200", *(f"-{n}={port}" for n, port in ports.items())]
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        log = Path(folder, "log")
        with log.open("w") as output, patch.dict(os.environ, variables):
            server = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
            try:
                _wait_until_listening(server, ports["s3.port"], log)
                yield
            finally:
                server.kill()
                server.wait()


def new_bucket():
    bucket = f"s3://test-{uuid.uuid4().hex[:8]}"
    storage.filesystem(bucket).mkdir(bucket)
    return bucket


def cache_bytes(folder):
    """The size of a node's shard cache. Without its lock, an evicted file might be counted beside its replacement."""
    if not (folder / "locks").is_dir():
        return 0
    with FileLock(folder / "locks/space", poll_interval=0.005):
        return sum(file.stat().st_size for file in folder.iterdir() if file.is_file())


def _wait_until_listening(server, port, log):
    deadline = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


@pytest.fixture(scope="module")
def s3_server():
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on PATH (conda-forge: seaweedfs)")
    with running_s3():
        yield


@pytest.fixture(scope="module")
def s3_bucket(s3_server):
    return new_bucket()

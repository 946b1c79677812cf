"""An embedded cluster that cannot start. Ray takes 40 s to give up."""

import socket
import tempfile
from pathlib import Path

import pytest

from oxherd import OxherdError
from oxherd.cluster.connect import connect

pytestmark = pytest.mark.long


def test_a_ray_that_cannot_start_keeps_its_logs_and_says_where(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        monkeypatch.setenv("RAY_GCS_SERVER_PORT", str(taken.getsockname()[1]))
        with pytest.raises(OxherdError, match="Ray could not start on this machine") as failure, connect():
            pass
        (logs,) = Path(folder).iterdir()
        assert str(failure.value).endswith(f"Its logs are in {logs}")
        assert "Address already in use" in "".join(log.read_text() for log in logs.glob("gcs_server.*"))

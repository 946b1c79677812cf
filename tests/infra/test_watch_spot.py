"""The spot watcher, against a local server that answers as EC2's documentation says its metadata service does."""

import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.infra.files import ROOT


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_node_is_drained_once_and_only_after_the_notice(tmp_path):
    checks, calls = [], tmp_path / "calls"

    class Metadata(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.answer(200 if self.path == "/latest/api/token" else 404)

        def do_GET(self):
            checks.append((self.path, self.headers["X-aws-ec2-metadata-token"], calls.exists()))
            self.answer(200 if len(checks) > 2 else 404)

        def answer(self, status):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"secret")

    (tmp_path / "ray").write_text(f'#!/bin/sh\necho "$@" >> {calls}\n')
    (tmp_path / "ray").chmod(0o755)
    with HTTPServer(("127.0.0.1", 0), Metadata) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {"PATH": f"{tmp_path}:/usr/bin:/bin", "SECONDS_BETWEEN_CHECKS": "0"}
        variables["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        subprocess.run(["bash", ROOT / "infra/watch-spot.sh"], env=variables, check=True, timeout=60)
        server.shutdown()
    assert checks == [("/latest/meta-data/spot/instance-action", "secret", False)] * 3
    (call,) = calls.read_text().splitlines()
    assert call.startswith("drain-node --reason DRAIN_NODE_REASON_PREEMPTION")

"""Real servers, which a test can kill and start again."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from oxherd.tracking.empty_database import empty_database


class Server:
    def __init__(self, command, address, folder, **options):
        self._command, self.address, self._log = command, address, folder / f"{address[1]}.log"
        self._options = options | {"cwd": folder, "start_new_session": True}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        with self._log.open("a") as output:
            self._process = subprocess.Popen(self._command, stdout=output, stderr=output, **self._options)
        wait_until(lambda: self._process.poll() is not None or self._listens())
        assert self._process.poll() is None, self._log.read_text()[-2000:]

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def stop(self):
        """As Ctrl-C does. Postgres's connections are in sessions of their own, and would outlive a kill."""
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    @contextmanager
    def down(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(self.address) == 0


def mlflow_server(folder, database, artifacts, **variables):
    if database.startswith("sqlite:///") and not (file := Path(database.removeprefix("sqlite:///"))).exists():
        file.write_bytes(empty_database())  # the server would take seconds to make it
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", database, "--artifacts-destination", artifacts]
    variables["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    server = Server(command, ("127.0.0.1", port), folder, env=os.environ | variables)
    server.uri = f"http://127.0.0.1:{port}"
    return server


@contextmanager
def postgres_server():
    if not shutil.which("pg_config"):
        pytest.skip("needs PostgreSQL's `pg_config` on PATH (conda-forge: postgresql)")
    programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    if not (programs / "initdb").exists():
        pytest.skip("needs PostgreSQL's server, not only its client")
    (port,), password = free_ports(1), secrets.token_hex(8)
    user = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)
        (folder / "password").write_text(password)
        create = [programs / "initdb", "-D", "data", "-U", "mlflow", "-A", "scram-sha-256", "--pwfile", "password"]
        subprocess.run([*create, "-N"], cwd=folder, user=user, check=True, capture_output=True)
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with Server(serve, ("127.0.0.1", port), folder, user=user) as server:
            ready = [programs / "pg_isready", "--quiet", "-h", "127.0.0.1", "-p", str(port)]
            wait_until(lambda: subprocess.run(ready).returncode == 0)
            server.uri = f"postgresql+psycopg2://mlflow:{password}@127.0.0.1:{port}/postgres"
            yield server


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)
    return result

"""Real servers, which a test can kill and start again."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress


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


def mlflow_server(folder, database, artifacts):
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", database, "--artifacts-destination", artifacts]
    server = Server(
        command, ("127.0.0.1", port), folder, env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    )
    server.uri = f"http://127.0.0.1:{port}"
    return server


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

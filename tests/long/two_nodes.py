"""A Ray cluster of two nodes with one CPU each: this network namespace, and a second one joined to it by a veth pair.

Each node has a home of its own, and so its own caches. Neither has a route to anywhere else.
"""

import os
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import requests

from tests.commands import Command, flags, training_workers
from tests.servers import wait_until

HEAD, SECOND = "10.99.0.1", "10.99.0.2"
DASHBOARD = "http://127.0.0.1:8265"
CHECKOUT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent

RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_AUTH_MODE": "token",
    "RAY_JOB_STOP_WAIT_TIME_S": "60",
    "RAY_worker_niceness": "0",
}


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


def make_network():
    assert set(psutil.net_if_addrs()) <= {"lo", "sit0", "tunl0"}, (
        "run this with `make test-cluster` or `make test-faults`"
    )
    ip("link add cluster type bridge")
    ip(f"address add {HEAD}/24 dev cluster")
    ip("link set cluster up")


class TwoNodes:
    """The head has the checkout installed. The second node has no copy of it, and cannot see `heads_disk`."""

    def __init__(self, stack: ExitStack, variables):
        self.folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="n", dir="/tmp", ignore_cleanup_errors=True))
        )
        self.heads_disk = self.folder / "disk"
        self.heads_disk.mkdir()
        secret = {"RAY_AUTH_TOKEN": secrets.token_hex(16), "PATH": f"{BIN}:{os.environ['PATH']}"}
        stack.enter_context(patch.dict(os.environ, RAY_ENVIRONMENT | secret))
        self._variables, self._second = variables, None
        start = self._ray_start(HEAD, "--head", "--port=6379", "--dashboard-host=127.0.0.1")
        self._head = self._start_node("head", start)
        stack.callback(self._head.kill)
        stack.callback(self.lose_second_node)
        self._wait_for_nodes(1)

    def start_second_node(self):
        if self._second:
            return
        hidden = [self.heads_disk, self.folder / "ray", CHECKOUT / "platform", CHECKOUT / "models"]
        script = [
            *(f"mount -t tmpfs tmpfs {shlex.quote(str(folder))}" for folder in hidden),
            "until ip link show eth0; do sleep 0.1; done",
            f"ip link set lo up && ip address add {SECOND}/24 dev eth0 && ip link set eth0 up",
            shlex.join(self._ray_start(SECOND, f"--address={HEAD}:6379")),
        ]
        self._second = self._start_node("second", ["sh", "-ec", "\n".join(script)], "--net")
        wait_until(self._second.children)
        self._cable = f"v{uuid.uuid4().hex[:8]}"
        ip(f"link add {self._cable} type veth peer name eth0 address 02:00:00:00:00:02 netns {self._second.pid}")
        ip(f"link set {self._cable} master cluster up")
        self._wait_for_nodes(2)

    def lose_second_node(self):
        """The cable goes first, so that no connection is closed: the node falls silent, as a reclaimed machine does."""
        if self._second:
            ip(f"link delete {self._cable}")
            self._second.kill()
            self._second.wait()
            self._second = None

    def submit(self, script, settings, working_dir=CHECKOUT, variables=None):
        job_id = uuid.uuid4().hex
        command = [BIN / "ray", "job", "submit", "--address", DASHBOARD, "--submission-id", job_id]
        command += ["--working-dir", "."] * bool(working_dir)
        command += ["--", *(["env", *variables] if variables else []), "python", f"pipelines/{script}.py"]
        job = Command([*command, *flags(settings), "--json"], cwd=working_dir or "/", env=self._environment("client"))
        job.stop = lambda: self._api("post", f"api/jobs/{job_id}/stop")
        return job

    def workers(self):
        return training_workers(self._processes())

    def driver(self):
        def is_driver(process):
            with suppress(psutil.Error):
                return process.cmdline()[0] == "python" and process.cmdline()[1].startswith("pipelines/")

        return next(filter(is_driver, self._processes()))

    def cached_shards(self, node):
        return list((self.folder / node).glob(".cache/oxherd/shards/*.arrow"))

    def _processes(self):
        return [process for node in (self._head, self._second) if node for process in node.children(recursive=True)]

    def _ray_start(self, address, *options):
        sizes = ["--num-cpus=1", "--num-gpus=0", f"--object-store-memory={2**28}"]
        return ["ray", "start", "--block", "--disable-usage-stats", f"--node-ip-address={address}", *sizes, *options]

    def _start_node(self, name, command, *namespaces):
        """In a PID namespace, so that killing one process ends the whole node."""
        isolated = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *namespaces, *command]
        with (self.folder / f"{name}.log").open("a") as log:
            return psutil.Popen(isolated, cwd=CHECKOUT, env=self._environment(name), stdout=log, stderr=log)

    def _environment(self, name):
        (home := self.folder / name).mkdir(exist_ok=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray probes cloud metadata addresses
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("XDG_", "GLOO_"))}
        return inherited | self._variables | {"HOME": str(home), "RAY_TMPDIR": str(self.folder)}

    def _api(self, method, path):
        headers = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
        return requests.request(method, f"{DASHBOARD}/{path}", headers=headers, timeout=90).json()

    def _wait_for_nodes(self, count):
        def are_up():
            time.sleep(1)
            with suppress(requests.RequestException, KeyError):
                return [node["state"] for node in self._api("get", "api/v0/nodes")["data"]["result"]["result"]].count(
                    "ALIVE"
                ) == count

        try:
            wait_until(are_up)
        except TimeoutError:
            raise TimeoutError("\n".join(log.read_text() for log in self.folder.glob("*.log"))) from None

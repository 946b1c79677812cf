"""Joining a cluster that `ray start` made, and each reason why that can fail."""

import os
import secrets
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray

from tests.long.two_nodes import BIN, CHECKOUT, RAY_ENVIRONMENT
from tests.servers import Server, free_ports, wait_until

pytestmark = pytest.mark.long

OLDEST_RAY = CHECKOUT / ".venv-oldest-ray"
DRIVER = """
import sys, ray
from oxherd import OxherdError
from oxherd.cluster.connect import connect

@ray.remote
def files_of(modules):
    return [__import__(module).__file__ for module in modules]

try:
    with connect():
        print("worker imports", *ray.get(files_of.remote(["oxherd", *sys.argv[1:]])))
except OxherdError as error:
    sys.exit(f"Error: {error}")
assert "oxherd.cluster.embedded" not in sys.modules
"""


@pytest.fixture(scope="module")
def head():
    assert os.getppid() <= 1, "run this with `make test-faults`, which leaves it no route out and ends what it starts"
    with tempfile.TemporaryDirectory(prefix="j", dir="/tmp", ignore_cleanup_errors=True) as name:
        home, (port, dashboard) = Path(name), free_ports(2)
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray probes cloud metadata addresses
        (home / "driver.py").write_text(DRIVER)
        variables = os.environ | RAY_ENVIRONMENT | {"HOME": name, "RAY_TMPDIR": name}
        variables |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        start = [BIN / "ray", "start", "--head", "--block", f"--port={port}", f"--dashboard-port={dashboard}"]
        start += ["--num-cpus=1", f"--object-store-memory={2**28}", "--disable-usage-stats"]
        with Server(start, ("127.0.0.1", dashboard), home, env=variables):
            wait_until((home / "ray" / "ray_current_cluster").exists)
            yield SimpleNamespace(home=home, variables=variables, port=port, dashboard=dashboard)


def run(head, command, **variables):
    variables = head.variables | {"RAY_ADDRESS": f"127.0.0.1:{head.port}"} | variables
    variables = {name: value for name, value in variables.items() if value is not None}
    done = subprocess.run(command, cwd=head.home, env=variables, capture_output=True, text=True, timeout=300)
    return done.returncode, done.stdout + done.stderr


def test_a_job_with_its_own_py_modules_gives_the_workers_those_and_the_drivers_code(head):
    (head.home / "sent" / "teams_module").mkdir(parents=True)
    (head.home / "sent" / "teams_module" / "__init__.py").touch()
    submit = [BIN / "ray", "job", "submit", "--runtime-env-json", '{"py_modules": ["sent/teams_module"]}']
    entrypoint = [sys.executable, head.home / "driver.py", "teams_module"]
    status, output = run(head, [*submit, "--", *entrypoint], RAY_ADDRESS=f"http://127.0.0.1:{head.dashboard}")
    assert status == 0, output
    ours, theirs = output.split("worker imports")[1].split()[:2]
    assert "py_modules_files" in ours and ours.endswith("/oxherd/__init__.py")
    assert "py_modules_files" in theirs and theirs.endswith("/teams_module/__init__.py")


@pytest.mark.parametrize(
    "variables",
    [{"RAY_AUTH_TOKEN": "another"}, {"RAY_AUTH_TOKEN": None}, {"RAY_AUTH_MODE": "disabled"}],
    ids=["wrong", "missing", "switched off"],
)
def test_a_token_that_the_cluster_would_refuse_is_named(head, variables):
    status, output = run(head, [sys.executable, "driver.py"], **variables)
    assert status == 1 and f"Error: The token for the Ray cluster at 127.0.0.1:{head.port} is missing or" in output


@pytest.mark.skipif(not OLDEST_RAY.is_dir(), reason="needs the second Ray that `make test-oldest-ray` installs")
def test_another_version_of_ray_is_named_with_the_clusters(head):
    (oldest,) = distributions(name="ray", path=[str(OLDEST_RAY)])
    (pinned,) = [line for line in (CHECKOUT / "constraints.txt").read_text().split() if line.startswith("ray==")]
    other_ray = [] if ray.__version__ == oldest.version else [OLDEST_RAY]
    path = os.pathsep.join(map(str, [*other_ray, CHECKOUT / "platform", CHECKOUT / "models"]))
    status, output = run(head, [sys.executable, "driver.py"], PYTHONPATH=path)
    assert status == 1 and "Error: Cannot join" in output and "Traceback" not in output, output
    assert f"Ray: {oldest.version}" in output and f"Ray: {pinned.removeprefix('ray==')}" in output


def test_an_address_that_is_no_address_is_named(head):
    status, output = run(head, [sys.executable, "driver.py"], RAY_ADDRESS="127.0.0.1:port")
    assert status == 1 and "Error: Cannot reach the Ray cluster at 127.0.0.1:port. Set RAY_ADDRESS" in output, output

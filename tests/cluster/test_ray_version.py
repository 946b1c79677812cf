"""What lets Oxherd run on several versions of Ray."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import ray
from packaging.version import Version

import oxherd
from oxherd.cluster.connect import connect


def test_only_the_embedded_cluster_imports_private_parts_of_ray():
    private = re.compile(r"^\s*(from|import) ray\b.*[. ](_\w|v2\b)", re.MULTILINE)
    sources = Path(oxherd.__file__).parent.rglob("*.py")
    assert [source.name for source in sources if private.search(source.read_text())] == ["embedded.py"]


@pytest.mark.slow
@pytest.mark.skipif("OLDEST_RAY" not in os.environ, reason="belongs to `make test-oldest-ray`")
def test_the_driver_the_ray_command_and_every_ray_process_use_the_oldest_ray():
    oldest, folder = ray.__version__, str(Path(ray.__file__).parent)
    assert Version(oldest) == Version(os.environ["OLDEST_RAY"])
    command = subprocess.check_output([Path(sys.executable).with_name("ray"), "--version"], text=True)
    assert command.split()[-1] == oldest
    with connect():
        assert ray.get(ray.remote(lambda: __import__("ray").__version__).remote()) == oldest
        (raylet,) = [child for child in psutil.Process().children() if child.name() == "raylet"]
        (gcs,) = [child for child in psutil.Process().children() if child.name() == "gcs_server"]
        assert raylet.exe().startswith(folder) and gcs.exe().startswith(folder)

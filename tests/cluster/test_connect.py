import atexit
import os
import select
import socket
import time
from contextlib import suppress

import psutil
import pytest
import ray
import ray.util.state

from oxherd import OxherdError
from oxherd.cluster.connect import connect
from oxherd.cluster.nodes import ask_nodes, live_nodes
from tests.commands import assert_all_end
from tests.servers import wait_until


@pytest.mark.slow
def test_a_node_that_cannot_run_the_code_is_named_rather_than_taken_for_lost():
    with connect(), pytest.raises(OxherdError, match=r"cannot run on the node .*No module named 'absent'"):
        ask_nodes(live_nodes(), lambda: __import__("absent"))


@pytest.mark.slow
def test_a_worker_that_hangs_does_not_outlive_the_embedded_cluster(tmp_path):
    @ray.remote(max_calls=1)
    def hang_on_exit(marker):
        atexit.register(lambda: (marker.touch(), time.sleep(600)))
        return os.getpid()

    with connect():
        process = psutil.Process(ray.get(hang_on_exit.remote(tmp_path / "exiting")))
        wait_until((tmp_path / "exiting").exists, 30)
    try:
        assert_all_end([process])
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.slow
def test_the_embedded_cluster_is_out_of_reach_of_our_signals_and_ignores_the_users_api_server(monkeypatch):
    @ray.remote
    def ask_api_server():
        """As Ray Train's placement-group cleaner does."""
        with suppress(RuntimeError):
            ray.util.state.list_actors(timeout=1)

    with socket.create_server(("127.0.0.1", 0)) as users_server:
        monkeypatch.setenv("RAY_API_SERVER_ADDRESS", f"http://127.0.0.1:{users_server.getsockname()[1]}")
        with connect():
            ray.get(ask_api_server.remote())
            (raylet,) = [child for child in psutil.Process().children() if child.name() == "raylet"]
            assert os.getpgid(raylet.pid) != os.getpgid(0)
        assert select.select([users_server], [], [], 0)[0] == []

"""Ray's real autoscaler, with the head of ray_cluster.yaml. Its nodes are local processes, and none is up at first."""

import json
import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import requests

from oxherd.config.yaml_text import parse_yaml
from tests.commands import Command, flags, training_workers
from tests.long.two_nodes import BIN, CHECKOUT, RAY_ENVIRONMENT
from tests.servers import wait_until

SHIPPED = (CHECKOUT / "ray_cluster.yaml").read_text()
HEAD_ID = "f" * 51 + "0" * 5  # the one that Ray's local provider expects
ADDRESS, DASHBOARD = "127.0.0.1:6379", "http://127.0.0.1:8290"  # the local provider knows no other port


def shipped_device():
    return re.search(r"OXHERD_DEVICE=(\w+)", SHIPPED)[1]


def _autoscaler_config(head_resources, worker_resources, most_workers):
    provider = {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "head_node_id": HEAD_ID,
        "auth_mode": "disabled",
    }
    provider |= dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True)
    worker = {"resources": worker_resources | {"object_store_memory": 2**27}, "max_workers": most_workers}
    types = {"ray.head.default": {"resources": head_resources, "max_workers": 0}, "worker": worker}
    steps = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    lists = [*(f"{step}_commands" for step in steps), "cluster_synced_files", "rsync_exclude", "rsync_filter"]
    return {
        "cluster_name": "fake_multinode",
        "provider": provider | {"launch_multiple": True},
        "head_node_type": "ray.head.default",
        "available_node_types": {name: kind | {"node_config": {}, "min_workers": 0} for name, kind in types.items()},
        "max_workers": most_workers,
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 5,
        "file_mounts_sync_continuously": False,
        **{name: {} for name in ("auth", "docker", "file_mounts")},
        **{name: [] for name in lists},
    }


class AutoscaledCluster:
    def __init__(self, folder, head, environment):
        self.folder, self._head, self._environment = folder, head, environment

    def submit(self, script, settings, *arguments):
        command = [BIN / "ray", "job", "submit", "--address", DASHBOARD, "--", "python", f"pipelines/{script}.py"]
        return Command([*command, *arguments, *flags(settings), "--json"], cwd="/", env=self._environment)

    def workers(self):
        """The nodes, other than the head, that are alive."""
        answer = requests.get(f"{DASHBOARD}/api/v0/nodes", timeout=60).json()["data"]["result"]["result"]
        return [node for node in answer if node["state"] == "ALIVE" and not node["is_head_node"]]

    def reservations(self):
        """The bundles that jobs have asked for."""
        answer = requests.get(f"{DASHBOARD}/api/v0/placement_groups", {"detail": 1}, timeout=60).json()
        return [bundle["unit_resources"] for group in answer["data"]["result"]["result"] for bundle in group["bundles"]]

    def drain(self, node, seconds):
        """Gives notice, as a cloud does before it takes a spot machine back."""
        command = [BIN / "ray", "drain-node", "--address", ADDRESS, "--node-id", node["node_id"]]
        command += ["--reason", "DRAIN_NODE_REASON_PREEMPTION", "--reason-message", "spot"]
        subprocess.run([*command, "--deadline-remaining-seconds", str(seconds)], env=self._environment, check=True)

    def training_processes(self):
        return training_workers(self._head.children(recursive=True))


@contextmanager
def autoscaled(worker_resources, most_workers, variables=None, head_cpus=None):
    assert not any(
        psutil.net_if_stats()[name].isup for name in psutil.net_if_addrs() if name not in ("lo", "cluster")
    ), "run this with `make test-autoscaler`"
    shipped = parse_yaml(SHIPPED.encode(), "ray_cluster.yaml")
    cpus = head_cpus or int(shipped["available_node_types"][shipped["head_node_type"]]["resources"]["CPU"])
    with tempfile.TemporaryDirectory(prefix="a", dir="/tmp", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray probes cloud metadata addresses
        (folder / "cluster.yaml").write_text(
            json.dumps(_autoscaler_config({"CPU": cpus}, worker_resources, most_workers))
        )
        environment = os.environ | RAY_ENVIRONMENT | {"HOME": name, "RAY_TMPDIR": name, "RAY_AUTH_MODE": "disabled"}
        environment |= {"PATH": f"{BIN}:{os.environ['PATH']}", "OXHERD_STORAGE": f"{name}/runs"}
        environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo"} | (variables or {})
        autoscaling = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        autoscaling |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), HEAD_ID)
        start = ["ray", "start", "--head", "--block", "--disable-usage-stats", "--dashboard-port=8290"]
        start += [f"--num-cpus={cpus}", f"--object-store-memory={2**27}", f"--autoscaling-config={name}/cluster.yaml"]
        with (folder / "head.log").open("w") as log:
            isolated = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *start]
            head = psutil.Popen(isolated, cwd=CHECKOUT, env=environment | autoscaling, stdout=log, stderr=log)
        try:
            wait_until(lambda: head.poll() is not None or "--block" in (folder / "head.log").read_text())
            assert head.poll() is None, (folder / "head.log").read_text()
            cluster = AutoscaledCluster(folder, head, environment)
            assert cluster.workers() == []
            yield cluster
        finally:
            head.kill()
            head.wait()

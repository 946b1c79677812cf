"""What a run or a sweep finds out about its cluster before it is placed."""

import ray

from oxherd import machine
from oxherd.cluster.connect import Cluster
from oxherd.cluster.nodes import live_nodes, other_nodes
from oxherd.cluster.reservation import wait_for_a_node
from oxherd.cluster.visibility import USE_A_SERVER, require_shared
from oxherd.config.schema import Config
from oxherd.errors import OxherdError
from oxherd.notices import notify
from oxherd.tracking.store import Store, users_uri
from oxherd.training.job import Job
from oxherd.training.placement import Hardware, Node


def ready_hardware(cluster: Cluster, job: Job, store: Store) -> Hardware:
    """On a cluster of several nodes, nothing may rest on one node's disk."""
    hardware = hardware_for(cluster, job.config)
    if hardware.may_grow and job.config.device == "auto" and not hardware.gpus:
        notify(
            "No GPU node is running, so CPUs are used. To wait for a GPU, pass --device cuda or set OXHERD_DEVICE=cuda."
        )
    if nodes := other_nodes("GPU" if hardware.uses_gpus(job.config) else "CPU"):
        if store.storage.is_remote and not users_uri():
            raise OxherdError(f"MLflow's database would be a SQLite file that only this node can read. {USE_A_SERVER}")
        database = store.database_file
        require_shared(job.dataset, job.folder, str(database.parent) if database else None, nodes)
    return hardware


def hardware_for(cluster: Cluster, config: Config) -> Hardware:
    """A cluster may have no node for a worker yet. Then one is asked for, and shows what the others will be like."""
    if cluster.scratch:
        return Hardware.of_this_machine()
    if not (_nodes_up().gpus if config.device == "cuda" else _nodes_up().cpus):
        wait_for_a_node("GPU" if config.device == "cuda" else "CPU")
    return _nodes_up()


def gpu_bytes_on_a_node() -> int:
    return int(ray.get(ray.remote(num_cpus=0, num_gpus=1)(machine.smallest_gpu_bytes).remote()))


def _nodes_up() -> Hardware:
    nodes = [Node(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in live_nodes().values()]
    return Hardware(nodes, may_grow=True)

"""Fitting a run to the hardware: how many workers, on what, with how many threads and loader processes."""

from typing import NamedTuple

import ray
import torch

from oxherd.cluster.connect import local_cores
from oxherd.config.schema import Config
from oxherd.errors import OxherdError

MOST_CORES_FOR_A_WORKER = 16  # beyond this, one worker's threads or loaders gain little


class Node(NamedTuple):
    cpus: int
    gpus: int


def this_machine() -> list[Node]:
    return [Node(local_cores(), torch.cuda.device_count())]


def cluster_nodes() -> list[Node]:
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in resources]


def place(config: Config, nodes: list[Node], may_grow: bool) -> Config:
    """Fill in whichever of device, workers, threads and loader_processes the user left open."""
    gpus = sum(node.gpus for node in nodes)
    on_gpu = config.device == "cuda" or (config.device == "auto" and gpus > 0)
    shares = config.batch_size // config.optim.accumulate
    workers = config.workers or max(n for n in range(1, max(gpus * on_gpu, 1) + 1) if shares % n == 0)
    if on_gpu and workers > gpus and not may_grow:
        fix = f"Pass --workers {gpus}" if gpus else "Check the GPU driver"
        raise OxherdError(f"{workers} GPU(s) are needed and this machine has {gpus}. {fix}, or pass --device cpu.")

    if on_gpu:
        cores = min((node.cpus // node.gpus for node in nodes if node.gpus), default=4)
    else:
        cores = max(
            n for n in range(1, MOST_CORES_FOR_A_WORKER + 1) if n == 1 or sum(c // n for c, _ in nodes) >= workers
        )
    cores = min(max(cores, 1), MOST_CORES_FOR_A_WORKER)
    # A GPU needs every other core to feed it. On CPU, loading is a small part of the work.
    loaders = config.loader_processes if config.loader_processes is not None else cores - 1 if on_gpu else cores // 6
    threads = config.threads or (1 if on_gpu else max(cores - loaders, 1))
    placed = {
        "device": "cuda" if on_gpu else "cpu",
        "workers": workers,
        "threads": threads,
        "loader_processes": loaders,
    }
    return config.model_copy(update=placed)


def worker_resources(config: Config, nodes: list[Node]) -> dict[str, float]:
    """What a placed worker reserves. It may use more cores than that, but never waits for more than exist."""
    wanted = (config.threads or 1) + (config.loader_processes or 0)
    fitting = (n for n in range(wanted, 0, -1) if sum(node.cpus // n for node in nodes) >= (config.workers or 1))
    return {"CPU": next(fitting, 1), "GPU": int(config.device == "cuda")}

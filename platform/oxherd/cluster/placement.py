"""Fitting runs to the hardware: how many workers, on what, with how many threads and loader processes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import ray
import torch

from oxherd.cluster.connect import autoscaler_limits, local_cores, usable_gpus
from oxherd.cluster.nodes import live_nodes
from oxherd.config.schema import FEWEST_IMAGES_IN_A_PASS, Config
from oxherd.config.sweep_options import SweepOptions
from oxherd.errors import OxherdError
from oxherd.text import counted

HARDWARE_KEYS = {"device", "workers", "threads", "loader_processes"}
MOST_CORES_FOR_A_WORKER = 16  # beyond this, one worker's threads or loaders gain little
MOST_CPU_TRIALS_ON_A_NODE = 4  # more would fill the memory, and leave TPE and ASHA few finished trials to learn from
CORES_OF_AN_UNSEEN_GPU = 4  # a guess, for a GPU node that the autoscaler has yet to start


class Node(NamedTuple):
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Hardware:
    nodes: list[Node]  # those that are up
    most_cpus: int  # with all that an autoscaler may add
    most_gpus: int
    is_cluster: bool = False  # which nodes may join

    @property
    def name(self) -> str:
        return "the cluster" if self.is_cluster else "this machine"


def hardware() -> Hardware:
    """The connected cluster's, or before connecting, this machine's."""
    if not ray.is_initialized():
        node = Node(local_cores(), usable_gpus())
        return Hardware([node], *node)
    nodes, limits = cluster_nodes(), autoscaler_limits()
    cpus, gpus = (sum(column) for column in zip(*nodes, strict=True))
    return Hardware(nodes, max(cpus, limits.get("CPU", 0)), max(gpus, limits.get("GPU", 0)), is_cluster=True)


def cluster_nodes() -> list[Node]:
    return [Node(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in live_nodes().values()]


def place(config: Config, available: Hardware, workers_on_a_core: int = 1) -> Config:
    """Fill in whichever of device, workers, threads and loader_processes the user left open."""
    on_gpu = _on_gpu(config, available)
    counts = config.worker_counts() if config.workers else [_default_workers(config, most_workers(config, available))]
    places = available.most_gpus if on_gpu else available.most_cpus
    _require(counts[0], places * (1 if on_gpu else workers_on_a_core), on_gpu, available)
    workers = max(count for count in counts if available.is_cluster or count <= max(places, counts[0]))
    return _with_cores(config, workers, on_gpu, _cores_each(available.nodes, workers, on_gpu))


def most_workers(config: Config, available: Hardware) -> int:
    return config.workers or max(sum(node.gpus for node in available.nodes) * _on_gpu(config, available), 1)


def why_gpus_are_idle(placed: Config, available: Hardware) -> str | None:
    """None if none are, or if the user chose another number of workers than the default."""
    gpus = sum(node.gpus for node in available.nodes)
    if placed.device != "cuda" or not placed.workers == _default_workers(placed, gpus) < gpus:
        return None
    enough = math.lcm(FEWEST_IMAGES_IN_A_PASS, placed.optim.accumulate) * gpus
    return (
        f"Using {placed.workers} of {gpus} GPUs: each takes an equal share of the batch of {placed.batch_size}, and "
        f"BatchNorm needs {FEWEST_IMAGES_IN_A_PASS} images in a share. --batch-size {enough} would use them all."
    )


def gpu_bytes(config: Config, available: Hardware) -> int | None:
    """The memory of a GPU that the run would get. On a cluster, asking may start a node."""
    if not _on_gpu(config, available):
        return None
    _require(1, available.most_gpus, True, available)

    def smallest_here() -> int:
        return min(torch.cuda.get_device_properties(index).total_memory for index in range(torch.cuda.device_count()))

    if not available.is_cluster:
        return smallest_here()
    return ray.get(ray.remote(num_cpus=0, num_gpus=1)(smallest_here).remote())


def place_trials(config: Config, options: SweepOptions, available: Hardware) -> tuple[Config, int]:
    """The config of each trial, and how many run at a time."""
    on_gpu, workers = _on_gpu(config, available), config.workers or 1
    if config.min_workers:
        raise OxherdError("A sweep's trials must be comparable, so each has the same workers. Pass --workers N.")
    if options.gpus_per_trial < 1 and (workers > 1 or not on_gpu):
        reason = (
            "each DDP worker needs a GPU to itself" if on_gpu else f"the trials on {available.name} would use no GPU"
        )
        raise OxherdError(f"gpus_per_trial is {options.gpus_per_trial}, but {reason}. Leave it out.")
    if on_gpu:
        places = available.most_gpus * int(1 / options.gpus_per_trial)
        suggested = places // workers
    else:
        places = available.most_cpus // (config.threads or 1)
        suggested = min(places // workers, MOST_CPU_TRIALS_ON_A_NODE * len(available.nodes))
    concurrency = options.concurrency or max(min(suggested, options.trials), 1)
    _require(
        workers * concurrency, places, on_gpu, available, "--workers x --concurrency" + " x --threads" * (not on_gpu)
    )
    cores = _cores_each(available.nodes, workers * concurrency, on_gpu) * options.gpus_per_trial
    return _with_cores(config, workers, on_gpu, max(int(cores), 1)), concurrency


def resized(placed: Config, workers: int) -> Config:
    """On fewer workers, each takes its larger share in more passes, so that a pass needs no more memory than before.

    A pass grows only where it would otherwise become too small for BatchNorm.
    """
    share = placed.batch_size // workers
    before = placed.batch_size // (placed.workers or 1) // placed.optim.accumulate
    sizes = [size for size in range(1, share + 1) if share % size == 0]
    if before >= FEWEST_IMAGES_IN_A_PASS:
        sizes = [size for size in sizes if size >= FEWEST_IMAGES_IN_A_PASS]
    passes = share // max((size for size in sizes if size <= before), default=sizes[0])
    return placed.model_copy(
        update={"workers": workers, "optim": placed.optim.model_copy(update={"accumulate": passes})}
    )


def worker_resources(config: Config, nodes: list[Node], gpus: float = 1) -> dict[str, float]:
    """What a placed worker reserves. It may use more cores than that, but never waits for more than exist."""
    on_gpu = config.device == "cuda"
    wanted = (config.threads or 1) + (config.loader_processes or 0)
    certain = _cores_each(nodes, config.workers or 1, on_gpu) if any(node.gpus for node in nodes) or not on_gpu else 1
    return {"CPU": min(wanted, certain * gpus), "GPU": gpus * on_gpu}


def _default_workers(config: Config, gpus: int) -> int:
    """A share is counted before `optim.accumulate` splits it, or that setting would take GPUs away and save nothing."""
    most = min(gpus, config.batch_size // FEWEST_IMAGES_IN_A_PASS)
    return max(filter(config.divides_among, range(1, most + 1)), default=1)


def _on_gpu(config: Config, available: Hardware) -> bool:
    return config.device == "cuda" or (config.device == "auto" and available.most_gpus > 0)


def _require(workers: int, places: int, on_gpu: bool, available: Hardware, flags: str = "--workers") -> None:
    if workers <= places:
        return
    has = counted(available.most_gpus, "GPU") if on_gpu else counted(available.most_cpus, "CPU core")
    fix = "Check the GPU driver, or pass --device cpu" if on_gpu and not places else f"Lower {flags}"
    raise OxherdError(f"{counted(workers, 'worker')} can never fit on {available.name}, which has {has}. {fix}.")


def _cores_each(nodes: list[Node], workers: int, on_gpu: bool) -> int:
    if on_gpu:
        cores = min((node.cpus // node.gpus for node in nodes if node.gpus), default=CORES_OF_AN_UNSEEN_GPU)
        return min(max(cores, 1), MOST_CORES_FOR_A_WORKER)
    sizes = range(MOST_CORES_FOR_A_WORKER, 0, -1)
    return next((size for size in sizes if sum(node.cpus // size for node in nodes) >= workers), 1)


def _with_cores(config: Config, workers: int, on_gpu: bool, cores: int) -> Config:
    # A GPU needs every other core to feed it. On CPU, loading is a small part of the work.
    loading_cores = cores - 1 if on_gpu else 0 if config.threads else cores // 6
    loaders = config.loader_processes
    if loaders is None:  # with remote data there is always one, so that the network is never waited for
        loaders = max(loading_cores, int("://" in f"{config.data} {config.storage}"))
    threads = config.threads or (1 if on_gpu else cores - min(loaders, loading_cores))
    placed = {
        "device": "cuda" if on_gpu else "cpu",
        "workers": workers,
        "threads": threads,
        "loader_processes": loaders,
    }
    return config.model_copy(update=placed)

"""Where a run executes: how many workers, on what, with how many threads and loader processes."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from oxherd import machine
from oxherd.config.keys import Settings
from oxherd.config.schema import FEWEST_IMAGES_IN_A_PASS, Config
from oxherd.config.sweep_options import SweepOptions
from oxherd.errors import OxherdError
from oxherd.text import counted

MOST_CORES_FOR_A_WORKER = 16  # beyond this, one worker's threads or loaders gain little
MOST_CPU_TRIALS_ON_A_NODE = 4  # more would fill the memory, and leave TPE and ASHA few finished trials to learn from
CPU_WORKERS_ON_A_CORE = 2  # slow, but it lets a laptop rehearse a larger run


class Node(NamedTuple):
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Hardware:
    nodes: list[Node]  # those that are up
    may_grow: bool = False  # true of any cluster, since Ray does not tell whether it will, or how far

    @classmethod
    def of_this_machine(cls) -> "Hardware":
        return cls([Node(machine.cores(), machine.gpus())])

    @property
    def cpus(self) -> int:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)

    def uses_gpus(self, config: Config) -> bool:
        return config.device == "cuda" or (config.device == "auto" and self.gpus > 0)


@dataclass(frozen=True)
class Placement:
    device: str = "cpu"
    workers: int = 1
    threads: int = 1
    loader_processes: int = 0
    reserved_cores: float = 1  # by each worker. It may use more, but never waits for more than a node has
    gpu_share: float = 1
    counts: tuple[int, ...] = (1,)  # the numbers of workers that the run may go on with, the fewest first

    @property
    def resources(self) -> dict[str, float]:
        """Of one worker."""
        return {"CPU": self.reserved_cores} | ({"GPU": self.gpu_share} if self.device == "cuda" else {})

    def settings(self) -> Settings:
        return {key: getattr(self, key) for key in ("device", "workers", "threads", "loader_processes")}

    def passes(self, config: Config) -> int:
        """Below its most workers, each takes its larger share in more passes, so that a pass needs no more memory.

        A pass grows only where it would otherwise become too small for BatchNorm.
        """
        if self.workers >= self.counts[-1]:
            return config.optim.accumulate
        share = config.batch_size // self.workers
        usual = config.batch_size // self.counts[-1] // config.optim.accumulate
        sizes = [size for size in range(1, share + 1) if share % size == 0]
        if usual >= FEWEST_IMAGES_IN_A_PASS:
            sizes = [size for size in sizes if size >= FEWEST_IMAGES_IN_A_PASS]
        return share // max((size for size in sizes if size <= usual), default=sizes[0])


def place(config: Config, available: Hardware) -> Placement:
    """Follows the config's device, workers, threads and loader_processes, where it has them."""
    on_gpu = available.uses_gpus(config)
    counts = config.worker_counts() if config.workers else [_default_workers(config, available.gpus if on_gpu else 1)]
    if not available.may_grow:
        places = available.gpus if on_gpu else available.cpus
        _require(counts[0], places if on_gpu else CPU_WORKERS_ON_A_CORE * places, on_gpu, available, "--workers")
        counts = [count for count in counts if count <= max(places, counts[0])]
    return _with_cores(config, tuple(counts), on_gpu, _cores_each(available.nodes, counts[-1], on_gpu))


def place_trials(config: Config, options: SweepOptions, available: Hardware) -> tuple[Placement, int]:
    """That of each trial, and how many run at a time on the nodes that are up."""
    on_gpu = available.uses_gpus(config)
    if config.min_workers:
        raise OxherdError("A sweep's trials must be comparable, so each has the same workers. Pass --workers N.")
    workers = config.workers or 1
    if options.gpus_per_trial < 1 and (workers > 1 or not on_gpu):
        reason = "each DDP worker needs a GPU to itself" if on_gpu else "the trials would use no GPU"
        raise OxherdError(f"gpus_per_trial is {options.gpus_per_trial}, but {reason}. Leave it out.")
    if on_gpu:
        places, flags = available.gpus * int(1 / options.gpus_per_trial), "--workers x --concurrency"
        suggested = places // workers
    else:
        places, flags = available.cpus // (config.threads or 1), "--workers x --concurrency x --threads"
        suggested = min(places // workers, MOST_CPU_TRIALS_ON_A_NODE * sum(node.cpus > 0 for node in available.nodes))
    concurrency = options.concurrency or max(min(suggested, options.trials), 1)
    if not available.may_grow:
        _require(workers * concurrency, places, on_gpu, available, flags)
    cores = _cores_each(available.nodes, workers * concurrency, on_gpu) * options.gpus_per_trial
    return replace(_with_cores(config, (workers,), on_gpu, cores), gpu_share=options.gpus_per_trial), concurrency


def why_gpus_are_idle(config: Config, placement: Placement, available: Hardware) -> str | None:
    """None if none are, or if the user chose the number of workers."""
    if placement.device != "cuda" or config.workers or placement.workers >= available.gpus:
        return None
    enough = math.lcm(FEWEST_IMAGES_IN_A_PASS, config.optim.accumulate) * available.gpus
    return (
        f"Using {placement.workers} of {available.gpus} GPUs: each takes an equal share of the batch of "
        f"{config.batch_size}, and BatchNorm needs {FEWEST_IMAGES_IN_A_PASS} images in a share. "
        f"--batch-size {enough} would use them all."
    )


def _default_workers(config: Config, gpus: int) -> int:
    """A share is counted before `optim.accumulate` splits it, or that setting would take GPUs away and save nothing."""
    most = min(gpus, config.batch_size // FEWEST_IMAGES_IN_A_PASS)
    return max(filter(config.divides_among, range(1, most + 1)), default=1)


def _require(workers: int, places: int, on_gpu: bool, available: Hardware, flags: str) -> None:
    if workers <= places:
        return
    has = counted(available.gpus, "GPU") if on_gpu else counted(available.cpus, "CPU core")
    fix = "Check the GPU driver, or pass --device cpu" if on_gpu and not places else f"Lower {flags}"
    raise OxherdError(f"{counted(workers, 'worker')} can never fit on this machine, which has {has}. {fix}.")


def _cores_each(nodes: list[Node], workers: int, on_gpu: bool) -> int:
    if on_gpu:
        cores = min((node.cpus // node.gpus for node in nodes if node.gpus), default=1)
        return min(max(cores, 1), MOST_CORES_FOR_A_WORKER)
    sizes = range(MOST_CORES_FOR_A_WORKER, 0, -1)
    return next((size for size in sizes if sum(node.cpus // size for node in nodes) >= workers), 1)


def _with_cores(config: Config, counts: tuple[int, ...], on_gpu: bool, share_of_cores: float) -> Placement:
    cores = max(int(share_of_cores), 1)
    # A GPU needs every other core to feed it. On CPU, loading is a small part of the work.
    loading_cores = cores - 1 if on_gpu else 0 if config.threads else cores // 6
    loaders = config.loader_processes
    if loaders is None:  # with remote data there is always one, so that the network is never waited for
        loaders = max(loading_cores, int("://" in f"{config.data} {config.storage}"))
    threads = config.threads or (1 if on_gpu else cores - min(loaders, loading_cores))
    reserved = min(threads + loaders, share_of_cores)
    return Placement("cuda" if on_gpu else "cpu", counts[-1], threads, loaders, reserved, counts=counts)

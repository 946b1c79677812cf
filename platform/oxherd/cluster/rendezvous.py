"""How a run's workers find each other."""

import os
from datetime import timedelta

import psutil
import ray
import torch
from ray.train.collective import broadcast_from_rank_zero
from torch import distributed

from oxherd.text import first_line
from oxherd.training.outcome import WorkerLost
from oxherd.training.world import World


def join_process_group(world: World, file: str | None, outage_minutes: float) -> World:
    """Through a file in the embedded cluster, where nothing may listen beyond loopback, and otherwise over TCP."""
    backend = "nccl" if world.device.type == "cuda" else "gloo"
    timeout = timedelta(minutes=30 + outage_minutes)  # the rest wait while one worker waits out an outage
    if world.device.type == "cuda":
        torch.cuda.set_device(world.device)
    try:
        store = distributed.FileStore(file, world.size) if file else _tcp_store(world)
        distributed.init_process_group(backend, store=store, rank=world.rank, world_size=world.size, timeout=timeout)
        return world.with_lifeline()
    except RuntimeError as error:
        raise WorkerLost(f"The workers could not reach each other: {first_line(error)}.") from error


def _tcp_store(world: World) -> distributed.Store:
    address = ray.util.get_node_ip_address()
    # Gloo would go by the host's name, which on many systems stands for a loopback address.
    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    if world.is_leader:
        store = distributed.TCPStore(address, 0, is_master=True, wait_for_workers=False)
        broadcast_from_rank_zero((address, store.port))
        return store
    return distributed.TCPStore(*broadcast_from_rank_zero(None))

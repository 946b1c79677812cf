"""How `prepare` spreads its work. `oxherd.cluster.ray_tasks` does the same on Ray."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from oxherd import machine

ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any], Sequence[str]], Generator[Any, None, None]]
"""Takes a function, its jobs, and the local paths that a job must be able to see. Yields results in the jobs' order."""

MAX_THREADS = 16
"""Each holds one shard in memory."""


def thread_map(
    function: Callable[[Any], Any], jobs: Sequence[Any], local_paths: Sequence[str] = ()
) -> Generator[Any, None, None]:
    """Reading, decoding and hashing all release the GIL, and threads need no start-up time."""
    with ThreadPoolExecutor(min(machine.cores(), MAX_THREADS), "oxherd-prepare") as pool:
        yield from pool.map(function, jobs)  # which cancels the waiting jobs if it fails or is closed

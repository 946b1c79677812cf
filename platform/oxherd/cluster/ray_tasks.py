"""`prepare` on a Ray cluster: a task for each shard."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import Any

import ray

from oxherd.cluster.nodes import on_nodes
from oxherd.cluster.visibility import cpus_that_see
from oxherd.data.ingest.parallel import thread_map
from oxherd.errors import OxherdError

TASKS_PER_CPU = 2
"""Enough queued to keep every CPU busy, without putting every job's labels in the object store at once."""


def ray_map(
    function: Callable[[Any], Any], jobs: Sequence[Any], local_paths: Sequence[str] = ()
) -> Generator[Any, None, None]:
    """The `parallel` argument of `prepare` and `ensure_prepared`. Ray must be connected.

    Tasks go only to nodes that can see `local_paths`: all of them for S3 or a shared disk, otherwise just this one.
    """
    cpus = cpus_that_see(local_paths)
    if not cpus:
        yield from thread_map(function, jobs)
        return
    task = _run.options(label_selector=on_nodes(cpus))
    running: deque[Any] = deque()
    try:
        for job in jobs:
            running.append(task.remote(function, job))
            if len(running) >= TASKS_PER_CPU * sum(cpus.values()):
                yield _result(running.popleft())
        while running:
            yield _result(running.popleft())
    finally:
        for reference in running:
            ray.cancel(reference)
        ray.wait(list(running), num_returns=len(running), timeout=60)  # none may write after the caller has tidied up


@ray.remote(num_cpus=1)
def _run(function: Callable[[Any], Any], job: Any) -> Any:
    """A user's mistake is returned, because Ray would wrap a raised one in a traceback."""
    try:
        return function(job)
    except OxherdError as error:
        return error


def _result(reference: Any) -> Any:
    result = ray.get(reference)
    if isinstance(result, OxherdError):
        raise result
    return result

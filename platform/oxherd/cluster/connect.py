"""Joining the user's Ray cluster, through Ray's public API alone, or else starting an embedded one."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch
from ray._private import state, utils
from ray.exceptions import AuthenticationError

from oxherd.cluster.environment import environment
from oxherd.errors import OxherdError
from oxherd.notices import is_verbose
from oxherd.packages import PACKAGES

ANY_CLUSTER_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # also how long Ray Train takes to notice that the workers are done
}
ADDRESS_ADVICE = "Set RAY_ADDRESS to auto or HOST:PORT, or unset it to run here."
TOKEN_ADVICE = (
    "Set RAY_AUTH_MODE=token, and put the cluster's token in RAY_AUTH_TOKEN or ~/.ray/auth_token. "
    "For a cluster without a token, set RAY_AUTH_MODE=disabled."
)


@dataclass(frozen=True)
class Cluster:
    scratch: Path | None  # the embedded cluster's private folder; None on the user's own cluster


@contextmanager
def connect(least_cpus: int = 1) -> Iterator[Cluster]:
    """An embedded cluster has the machine's cores, or `least_cpus` if that is more. A caller's own connection stays."""
    verbose = is_verbose()
    options: dict[str, Any] = {"log_to_driver": verbose, "logging_level": logging.INFO if verbose else logging.ERROR}
    with ExitStack() as stack:
        stack.enter_context(environment(ANY_CLUSTER_ENVIRONMENT))
        if ray.is_initialized():
            yield Cluster(None)
            return
        if threading.current_thread() is threading.main_thread():  # ray.init replaces the handler for good
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
        if will_embed():
            from oxherd.cluster.embedded import embedded_cluster  # only here, as it imports private parts of Ray

            options |= {"num_cpus": max(local_cores(), least_cpus), "num_gpus": usable_gpus()}
            yield Cluster(stack.enter_context(embedded_cluster(**options)))
        else:
            stack.callback(ray.shutdown)
            _join(os.environ["RAY_ADDRESS"], options)
            yield Cluster(None)


def _join(address: str, options: dict[str, Any]) -> None:
    if "://" in address:
        raise OxherdError(f"RAY_ADDRESS is a URL, which only `ray job submit` can use. {ADDRESS_ADVICE}")
    try:
        _init_with_our_code(address, options)
    except (AuthenticationError, ConnectionError, ValueError) as error:
        # Before Ray 2.61, the error for a refused token survives only as text in the cause.
        if isinstance(error, AuthenticationError) or "AuthenticationError" in str(error.__cause__):
            problem = f"The token for the Ray cluster at {address} is missing or wrong."
            raise OxherdError(f"{problem} {TOKEN_ADVICE}") from error
        raise OxherdError(f"Cannot reach the Ray cluster at {address}. {ADDRESS_ADVICE}") from error
    except RuntimeError as error:  # Ray's message gives both sides' versions
        advice = "Oxherd must run with exactly the cluster's versions of Ray and Python."
        raise OxherdError(f"Cannot join the Ray cluster at {address}: {str(error).strip()}\n{advice}") from error


def _init_with_our_code(address: str, options: dict[str, Any]) -> None:
    """The driver's code is sent along, so that workers never run a stale installed copy."""
    packages = [str(package) for package in PACKAGES]
    try:
        ray.init(address, runtime_env={"py_modules": packages}, **options)
    except ValueError:
        # Ray does not merge a submitted job's `py_modules` with a driver's, and shows them only to a connected driver.
        ray.init(address, **options)
        packages += ray.get_runtime_context().runtime_env.get("py_modules", [])
        ray.shutdown()
        with environment({"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}):
            ray.init(address, runtime_env={"py_modules": packages}, **options)


def will_embed() -> bool:
    return not ray.is_initialized() and os.environ.get("RAY_ADDRESS", "") in ("", "local")


def local_cores() -> int:
    """Respects both a container's CPU quota and an affinity mask."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(min(int(utils.get_num_cpus()), allowed), 1)


def autoscaler_limits() -> dict[str, int]:
    """The most of each resource that the connected cluster may grow to. Empty without an autoscaler."""
    return state.state.get_max_resources_from_cluster_config() or {}


def allow_time_to_save(tune_controller: Any) -> None:
    """At the end of a sweep, Tune kills an actor that has been stopping for 10 s, too soon for a large save."""
    assert tune_controller._actor_force_cleanup_timeout
    tune_controller._actor_force_cleanup_timeout = 300


def spare_idle_helpers(trainer: Any, cluster: Cluster) -> None:
    """Ray Train starts an actor that serves Ray Data, which is not used here, and one that watches its controller.

    Each takes seconds of CPU. The second needs the API server, and without one it holds up a run's end for 12 s.
    """
    idle = ["DatasetsCallback", *["PlacementGroupCleanerCallback"] * bool(cluster.scratch)]
    kept = [callback for callback in trainer._create_default_callbacks() if type(callback).__name__ not in idle]
    trainer._create_default_callbacks = lambda: kept


def usable_gpus() -> int:
    """Ray and NVML also count GPUs that torch cannot use: Apple's, and those under a driver that is too old."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0

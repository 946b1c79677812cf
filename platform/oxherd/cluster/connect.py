"""Joining the user's Ray cluster, through Ray's public API alone, or else starting an embedded one."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import AuthenticationError

from oxherd import machine
from oxherd.cluster import has_own_cluster
from oxherd.environment import environment
from oxherd.errors import OxherdError
from oxherd.notices import is_verbose
from oxherd.packages import PACKAGES

ANY_CLUSTER_ENVIRONMENT = {
    "RAY_COLOR_PREFIX": "0",  # Ray would write colour codes to a log file too
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # also how long Ray Train takes to notice that the workers are done
}
ADDRESS_ADVICE = "Set RAY_ADDRESS to auto or HOST:PORT, or unset it to run on this machine."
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
        if not has_own_cluster():
            from oxherd.cluster.embedded import embedded_cluster  # only here, as it imports private parts of Ray

            options |= {"num_cpus": max(machine.cores(), least_cpus), "num_gpus": machine.gpus()}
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

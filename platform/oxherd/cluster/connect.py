"""Joining the user's Ray cluster, or starting a private one that talks to nobody.

Every use of Ray's private parts is in this file.
"""

import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import DEFAULT, patch

import psutil
import ray
import torch
from ray._private import node, ray_constants, services, state, utils
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from oxherd.errors import OxherdError
from oxherd.notices import is_verbose
from oxherd.packages import PACKAGES

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
LONGEST_SCRATCH_PATH = 38  # bytes: a socket path may have 103, and Ray adds 65

ANY_CLUSTER_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # also how long Ray Train takes to notice that the workers are done
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # it serves `ray.train.get_preemption_info`, which nothing here calls
}
EMBEDDED_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this keeps Ray's listeners on loopback
    "RAY_worker_niceness": "0",  # at Ray's 15, any busy program on a laptop starves training
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}


@dataclass(frozen=True)
class Cluster:
    scratch: Path | None  # the embedded cluster's private folder; None on the user's own cluster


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
            yield _start_embedded(stack, num_cpus=max(local_cores(), least_cpus), num_gpus=usable_gpus(), **options)
        else:
            stack.callback(ray.shutdown)
            _join(os.environ["RAY_ADDRESS"], **options)
            yield Cluster(None)


def usable_gpus() -> int:
    """Ray and NVML also count GPUs that torch cannot use: Apple's, and those under a driver that is too old."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _join(address: str, **options: Any) -> None:
    advice = "Set RAY_ADDRESS to auto or HOST:PORT, or unset it to run here."
    if "://" in address:
        raise OxherdError(f"RAY_ADDRESS is a URL, which only `ray job submit` can use. {advice}")
    # The driver's code is sent along, so that workers never run a stale installed copy.
    packages = [str(package) for package in PACKAGES]
    try:
        ray.init(address, runtime_env={"py_modules": packages}, **options)
    except (ConnectionError, ValueError) as error:
        raise OxherdError(f"Cannot reach the Ray cluster at {address}. {advice}") from error


def _start_embedded(stack: ExitStack, **options: Any) -> Cluster:
    # Not $TMPDIR, which on macOS or under Slurm is too long for the socket paths that start here.
    scratch = Path(tempfile.mkdtemp(prefix="ox", dir=os.environ.get("RAY_TMPDIR") or "/tmp"))
    stack.callback(shutil.rmtree, scratch, ignore_errors=True)
    if len(os.fsencode(scratch)) > LONGEST_SCRATCH_PATH:
        raise OxherdError(f"RAY_TMPDIR ({scratch.parent}) is too long for Ray's sockets. Shorten it, or unset it.")
    # Its processes import what this one does, such as a checkout that was never installed.
    stack.enter_context(environment({"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}))
    # A token of its own keeps the machine's other users out, and Ray from writing one into the home folder.
    stack.enter_context(environment(EMBEDDED_ENVIRONMENT | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}))
    AuthenticationTokenLoader.instance().reset_cache()
    stack.callback(AuthenticationTokenLoader.instance().reset_cache)
    # Ray read this one from the environment when it was imported, perhaps long ago.
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    # In a process group of their own, a SIGTERM for ours, as `timeout` sends, leaves the workers time to save.
    group = stack.enter_context(_janitor(scratch))
    in_group = partial(subprocess.Popen, process_group=group)
    stack.enter_context(patch.object(services, "ConsolePopen", in_group))
    stack.callback(_shut_down, group)
    # Even without a dashboard or usage statistics, Ray's API server probes cloud metadata addresses as it starts, and
    # no setting prevents that. Nothing here needs it, the autoscaler or unread logs, and without them it starts sooner.
    left_out = ["start_api_server", "start_monitor", *["start_log_monitor"] * (not options["log_to_driver"])]
    with patch.multiple(node.Node, **dict.fromkeys(left_out, DEFAULT)):
        ray.init("local", include_dashboard=False, object_store_memory=2**30, _temp_dir=str(scratch), **options)
    return Cluster(scratch)


def _shut_down(group: int) -> None:
    """Ray's workers leave the process group, and now and then one hangs on its way out."""
    descendants = []
    for child in psutil.Process().children():
        with suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(child.pid) == group:
                descendants += child.children(recursive=True)
    ray.shutdown()
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def _janitor(scratch: Path) -> Iterator[int]:
    """Leads a process group, which ends with this process even after `kill -9`, and takes the scratch folder along."""
    script = 'trap "" TERM; read -r _; kill -s TERM 0; sleep 3; rm -rf "$0"; kill -s KILL 0'
    with subprocess.Popen(["/bin/sh", "-c", script, scratch], stdin=subprocess.PIPE, process_group=0) as janitor:
        try:
            yield janitor.pid
        finally:
            os.killpg(janitor.pid, signal.SIGKILL)


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    previous = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value

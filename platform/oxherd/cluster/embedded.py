"""A Ray cluster for one command on this machine, which listens on loopback and talks to nobody.

Every use of Ray's private parts is in this file. docs/architecture.md gives the reason for each.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from oxherd.environment import environment
from oxherd.errors import OxherdError

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
LONGEST_SCRATCH_PATH = 34 if sys.platform == "darwin" else 38  # bytes: a socket path has 103 or 107, and Ray adds 69

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this keeps Ray's listeners on loopback
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
    # Ray Train's placement-group cleaner asks the API server about the run every second. This address has no host, so
    # it fails at once. Unset, it holds up the run's end for 12 s. The user's own value would name another cluster.
    "RAY_API_SERVER_ADDRESS": "no_api_server://embedded",
    "RAY_worker_niceness": "0",  # at Ray's 15, any busy program on a laptop starves training
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # nobody drains this node
}

_group_for_children: ContextVar[int | None] = ContextVar("group_for_children", default=None)


@contextmanager
def embedded_cluster(**options: Any) -> Iterator[Path]:
    """Starts it with these options of `ray.init`, and gives its private folder."""
    # Not $TMPDIR, which on macOS or under Slurm is too long for the socket paths that start here.
    scratch = Path(tempfile.mkdtemp(prefix="ox", dir=os.environ.get("RAY_TMPDIR") or "/tmp"))
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        if len(os.fsencode(scratch)) > LONGEST_SCRATCH_PATH:
            raise OxherdError(f"RAY_TMPDIR ({scratch.parent}) is too long for Ray's sockets. Shorten it, or unset it.")
        # Its processes import what this one does, such as a checkout that was never installed.
        import_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        stack.enter_context(environment(ENVIRONMENT | {"PYTHONPATH": import_path}))
        stack.enter_context(_own_token())
        # Ray read this one from the environment when it was imported, perhaps long ago.
        stack.enter_context(_replaced(ray_constants, "ENABLE_RAY_CLUSTER", False))
        group = stack.enter_context(_janitor(scratch))
        stack.callback(_shut_down, group)
        _start(scratch, group, options)
        yield scratch


def _start(scratch: Path, group: int, options: dict[str, Any]) -> None:
    # Even without a dashboard or usage statistics, Ray's API server probes cloud metadata addresses as it starts, and
    # no setting prevents that.
    no_api_server = _replaced(Node, "start_api_server", lambda *_, **__: None)
    try:
        with no_api_server, _children_in(group), environment({"RAY_TMPDIR": str(scratch)}):
            ray.init("local", include_dashboard=False, object_store_memory=2**30, **options)
    except Exception as error:  # Ray raises several kinds, Exception itself among them
        raise OxherdError(f"Ray could not start on this machine: {error}{_keep_logs(scratch)}") from error


def _keep_logs(scratch: Path) -> str:
    """Moves them out of the scratch folder, and says where to."""
    logs = scratch / "ray" / "session_latest" / "logs"
    if not logs.is_dir():
        return ""
    kept = logs.replace(tempfile.mkdtemp(prefix="oxherd-ray-logs-", dir=scratch.parent))
    kept.chmod(0o700)
    return f"\nIts logs are in {kept}"


@contextmanager
def _own_token() -> Iterator[None]:
    """It keeps the machine's other users out, and Ray from writing a token into the home folder."""
    forget_token = AuthenticationTokenLoader.instance().reset_cache  # Ray reads a token once in a process
    with environment({"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
        forget_token()
        try:
            yield
        finally:
            forget_token()


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)  # so a Ray without this part fails here, before it has contacted anyone
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _children_in(group: int) -> Iterator[None]:
    """In a process group of their own, a SIGTERM for ours, as `timeout` sends, leaves the workers time to save."""
    previous = _group_for_children.set(group)
    try:
        yield
    finally:
        _group_for_children.reset(previous)


def _join_group() -> None:
    if group := _group_for_children.get():
        os.setpgid(0, group)


os.register_at_fork(after_in_child=_join_group)  # `subprocess` runs it too, since Ray passes a `preexec_fn`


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

"""What this machine lets this process use."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def cores(root: Path = Path("/")) -> int:
    """Within both an affinity mask and a container's CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = [math.inf]
    for group in _control_groups(root):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
            with suppress(OSError, ValueError):  # "max" is no limit
                quota, period = map(int, " ".join((group / file).read_text() for file in files).split())
                quotas.append(quota / period if quota > 0 else math.inf)
    return max(int(min(allowed, *quotas)), 1)


def memory(root: Path = Path("/")) -> int:
    """In bytes. It is less than the machine's under a container, Slurm or systemd."""
    limits = [psutil.virtual_memory().total]
    for group in _control_groups(root):
        for file in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((group / file).read_bytes()))
    return min(limits)


def gpus() -> int:
    """Ray and NVML also count GPUs that torch cannot use: Apple's, and those under a driver that is too old."""
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def smallest_gpu_bytes() -> int:
    import torch

    return min(torch.cuda.get_device_properties(index).total_memory for index in range(gpus()))


def _control_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's groups, and of those above them."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents):
            yield Path(f"{root}/sys/fs/cgroup/{controllers}{folder}")

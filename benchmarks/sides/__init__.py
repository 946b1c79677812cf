"""Each trainer behind one interface. A side runs in a process of its own, and only a peer's can import the peer."""

import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}  # or Ultralytics downloads files and sends statistics


@dataclass(frozen=True)
class Setup:
    data: str  # a prepared dataset
    model: str = "nano"
    image_size: int = 320
    batch_size: int = 8
    epochs: int = 300
    weights: str = "none"
    seed: int = 0
    device: str = "cpu"
    loader_processes: int = 0
    cached: bool = False  # the peers' cache of decoded images; ours turns itself on
    steps: int = 5  # to time


class SideFailed(SystemExit):
    """Unless it is caught, it ends the benchmark with the side's last words."""


def measure(
    side: str, task: str, setup: Setup, peers: Path | None = None, seconds: float | None = None, **settings: Any
) -> dict[str, float]:
    """`task` is a function in the side's module. `seconds` is its time limit."""
    folders = []
    if peers is not None and side != "ours":
        folders = [peers / "original", peers] if side == "original" else [peers]
    path = [*(str(folder.absolute()) for folder in folders), *filter(None, [os.environ.get("PYTHONPATH")])]
    arguments = [side, task, json.dumps(asdict(setup)), json.dumps(settings)]
    try:
        done = subprocess.run(
            [sys.executable, "-W", "ignore", "-m", "benchmarks.sides", *arguments],
            env=os.environ | OFFLINE | {"PYTHONPATH": os.pathsep.join(path)},
            capture_output=True,
            text=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired as late:
        last_words = (late.stderr or b"").decode(errors="replace")[-500:]
        raise SideFailed(f"{side}.{task} did not end within {seconds:.0f} s:\n{last_words}") from None
    if done.returncode:
        raise SideFailed(f"{side}.{task} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def use_one_core() -> None:
    if sys.platform == "linux":
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

"""Our loss and loader beside those of pixeltable-yolox (Megvii's code, maintained), in turn, on one core.

Each side runs in a process of its own, on the same inputs. Only the peer's process can import the peer.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.workloads import WORKLOADS, write_photos

ROUNDS = 3  # the sides alternate, so that a change in the machine's speed hits both


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, required=True, help="the folder that the peer is installed in")
    parser.add_argument("--photos", type=Path, help="a COCO-format folder like COCO's val2017; by default, generated")
    arguments = parser.parse_args()
    if sys.platform == "linux":
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

    with tempfile.TemporaryDirectory() as scratch:
        photos = (arguments.photos or write_photos(Path(scratch) / "photos")).absolute()
        environments = {"ours": os.environ, "peer": os.environ | {"PYTHONPATH": str(arguments.peer.absolute())}}
        seconds: dict[str, list[dict[str, float]]] = {side: [] for side in environments}
        for _ in range(ROUNDS):
            for side, environment in environments.items():
                command = [sys.executable, "-W", "ignore", "-m", f"benchmarks.{side}", str(photos), scratch]
                seconds[side].append(json.loads(subprocess.check_output(command, env=environment).splitlines()[-1]))

    print(f"{'':<58}{'peer':>10}{'ours':>10}{'ratio':>8}")
    for name in WORKLOADS:
        peer, ours = (1000 * statistics.median(result[name] for result in seconds[side]) for side in ("peer", "ours"))
        print(f"{name:<58}{peer:>7.1f} ms{ours:>7.1f} ms{peer / ours:>7.1f}x")


if __name__ == "__main__":
    main()

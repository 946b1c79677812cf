"""Checks the CUDA path against the CPU's, then times YOLOX-s beside Megvii's code and Ultralytics' yolov8s.

It needs neither Ray nor MLflow, nor any data or weights. `--small` runs every line of it that a CPU can.
"""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.sides import Setup, measure
from benchmarks.workloads import write_photos
from oxherd.data.ingest.preparation import prepare

# The most that each result may differ from the CPU's in float32, as a share of its size.
TOLERANCES = {
    "outputs, fp32": 1e-3,
    "cells assigned differently": 0.01,
    "loss, fp32": 0.01,
    "gradients, fp32": 0.05,
    "loss, bf16": 0.1,
    "loss, fp16": 0.1,
    "loss after three steps": 0.1,
    "steps skipped": 0,
    "batches changed by the transfer": 0,
    "weights changed by a checkpoint": 0,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the folder that the peers are installed in")
    parser.add_argument("--small", action="store_true", help="on the CPU, at 64 px and batch 4, without compiling")
    arguments, start = parser.parse_args(), time.monotonic()
    if not arguments.small and not torch.cuda.is_available():
        sys.exit("torch sees no GPU. --small tries this command on the CPU.")

    with tempfile.TemporaryDirectory() as scratch:
        photos = write_photos(Path(scratch, "photos"), 16 if arguments.small else 1024)
        data = prepare(str(photos), f"{scratch}/prepared").location
        cores = min(len(os.sched_getaffinity(0)), 16)
        setup = Setup(data, "s", 640, 64, device="cuda", loader_processes=cores - 1, cached=True, steps=40)
        if arguments.small:
            setup = Setup(data, "s", 64, 4, loader_processes=1, cached=True, steps=4)
        print(f"{'CPU' if arguments.small else torch.cuda.get_device_name()}, {cores} cores, torch {torch.__version__}")

        differences = measure("agreement", "differences", replace(setup, model="nano", image_size=128, batch_size=4))
        failed = [name for name, limit in TOLERANCES.items() if not differences[name] <= limit]
        for name, limit in TOLERANCES.items():
            print(
                f"{name:<34}{differences[name]:>10.2g}   at most {limit:<8g}{'FAILED' if name in failed else ''}",
                flush=True,
            )

        sides = {"Oxherd": ("ours", {"compile": "never"}), "Megvii's": ("megvii", {}), "yolov8s": ("ultralytics", {})}
        sides |= {} if arguments.small else {"Oxherd, compiled": ("ours", {"compile": "always"})}
        print(f"\n{'Images a second':<20}{'step alone':>12}{'end to end':>12}{'data wait':>11}")
        whole = {}
        for name, (side, settings) in sides.items():
            seconds = measure(side, "speed", setup, arguments.peers, **settings)
            alone, whole[name] = (setup.batch_size / seconds[key] for key in ("step", "whole"))
            print(
                f"{name:<20}{alone:>12.0f}{whole[name]:>12.0f}{seconds['wait'] / seconds['whole']:>11.1%}", flush=True
            )

    for name in (name for name, (side, _) in sides.items() if side == "ours"):
        print(f"{name}: " + ", ".join(f"{whole[name] / whole[peer]:.1f}x {peer}" for peer in ("Megvii's", "yolov8s")))
    print(f"{time.monotonic() - start:.0f} s in all")
    sys.exit(f"The device disagrees with the CPU: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()

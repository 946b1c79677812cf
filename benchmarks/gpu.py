"""Checks the CUDA path, times it, and then times Megvii's code and Ultralytics' yolov8s.

It needs neither Ray nor MLflow, nor any data or weights. `--small` runs every line of it that a CPU can.
"""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.sides import Setup, SideFailed, measure
from benchmarks.workloads import write_photos
from oxherd import machine
from oxherd.data.ingest.preparation import prepare

MOST_CORES = 16
# The most that a result may differ from the expected one: as a share of its size, unless it is a count or has a unit.
TOLERANCES = {
    "outputs, fp32": 1e-3,
    "cells assigned differently": 0.01,
    "loss, fp32": 0.01,
    "gradients, fp32": 0.05,
    "loss, bf16": 0.1,
    "loss, fp16": 0.1,
    "batches changed by the transfer": 0,
    "loss, worst step": 0.1,
    "difference from the ordinary step": 0.1,
    "error, over the ordinary step's": 1.25,
    "steps skipped": 0,
    "weights changed by a checkpoint": 0,
    "boxes moved from the CPU's, in px": 0.05,
}


@dataclass(frozen=True)
class Part:
    side: str
    task: str
    setup: Setup
    seconds: float  # its time limit
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def is_ours(self) -> bool:
        return self.side in ("agreement", "ours")


def parts(data: str, small: bool) -> dict[str, Part]:
    """In order: whether the results are right, then our speed, then the peers'. Then the same, compiled."""
    loaders = min(machine.cores(), MOST_CORES) - 1
    large = Setup(data, "s", 640, 64, device="cuda", loader_processes=loaders, cached=True, steps=3 * loaders)
    nano = replace(large, model="nano", image_size=416, batch_size=16, epochs=30)
    if small:
        large = Setup(data, "s", 64, 4, loader_processes=1, cached=True, steps=4)
        nano = replace(large, model="nano", batch_size=8, epochs=1)
    checked = replace(nano, image_size=64 if small else 128, batch_size=8, epochs=30, loader_processes=1)
    one_round = replace(large, steps=large.steps // 3)  # of the loaders. Megvii's steps are slow
    finetune = {"recipe": "finetune"}  # what a run with weights gets: nothing frozen, and a moving average
    compiled = finetune | {"compile": "always"}
    fastest = {"deterministic": False}  # Ultralytics' default rules out some of cuDNN's kernels
    every_part = {
        "check-cpu": Part("agreement", "with_the_cpu", checked, 120),
        "check-step": Part("agreement", "with_the_ordinary_step", checked, 120, finetune),
        "check-boxes": Part("agreement", "in_predictions", replace(nano, epochs=1 if small else 5), 120, finetune),
        "s": Part("ours", "speed", large, 120, finetune | {"compile": "never"}),
        "nano-run": Part("ours", "whole_run", nano, 120, finetune),
        "megvii": Part("megvii", "speed", one_round, 120, {"mixup": False}),  # as on the other two sides
        "yolov8s": Part("ultralytics", "speed", large, 120, fastest),
        "check-compiled": Part("agreement", "with_the_ordinary_step", large, 360, compiled),
        "s-compiled": Part("ours", "speed", large, 360, compiled),
        "yolov8s-compiled": Part("ultralytics", "speed", large, 300, fastest | {"compile": True}),
    }
    return {name: part for name, part in every_part.items() if not (small and "compiled" in name)}


def describe(part: Part, result: dict[str, float]) -> str:
    if part.side == "agreement":
        failed = exceeded(result)
        return "".join(
            f"\n  {name:<36}{value:>9.2g}   at most {TOLERANCES[name]:<7g}{'FAILED' if name in failed else ''}"
            for name, value in result.items()
        )
    first = f"first step {result['first']:.1f} s"
    if part.task == "whole_run":
        busy = f", GPU busy {result['busy']:.0%}" if "busy" in result else ""
        return f"{result['images'] / result['seconds']:.0f} images/s over {result['seconds']:.0f} s{busy}, {first}"
    alone, whole = (part.setup.batch_size / result[key] for key in ("step", "whole"))
    return f"{whole:.0f} images/s, step alone {alone:.0f}, data wait {result['wait'] / result['whole']:.1%}, {first}"


def exceeded(result: dict[str, float]) -> list[str]:
    return [name for name, value in result.items() if name in TOLERANCES and not value <= TOLERANCES[name]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the folder that the peers are installed in")
    parser.add_argument("--small", action="store_true", help="on the CPU, at 64 px, without compiling")
    parser.add_argument("--only", nargs="+", choices=parts("", False), help="the parts to run")
    parser.add_argument("--minutes", type=float, default=8, help="the limit for all parts together")
    parser.add_argument("--out", type=Path, default=Path("gpu-results.json"), help="written again after each part")
    arguments, start = parser.parse_args(), time.monotonic()
    if not arguments.small and not torch.cuda.is_available():
        sys.exit("torch sees no GPU. --small tries this command on the CPU.")
    hardware = "CPU" if arguments.small else torch.cuda.get_device_name()
    results: dict[str, Any] = {"machine": f"{hardware}, {machine.cores()} cores, torch {torch.__version__}"}
    print(results["machine"], flush=True)

    speeds, failed = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        photos = write_photos(Path(scratch, "photos"), *((16, 8) if arguments.small else (2048, 256)))
        chosen = parts(prepare(str(photos), f"{scratch}/prepared").location, arguments.small)
        for name, part in chosen.items():
            if arguments.only and name not in arguments.only:
                continue
            seconds = max(min(part.seconds, 60 * arguments.minutes - (time.monotonic() - start)), 0)
            try:
                result = measure(part.side, part.task, part.setup, arguments.peers, seconds, **part.settings)
            except SideFailed as error:
                is_out_of_time = time.monotonic() - start > 60 * arguments.minutes
                text = f"not finished within --minutes. Run it with --only {name}" if is_out_of_time else str(error)
                results[name], is_wrong = {"error": text}, part.is_ours and not (is_out_of_time and "compiled" in name)
            else:
                results[name], text, is_wrong = result, describe(part, result), bool(exceeded(result))
                if part.task == "speed":
                    speeds[name] = result
            if is_wrong:
                failed.append(name)
            print(f"[{time.monotonic() - start:3.0f} s] {name}: {text}", flush=True)
            arguments.out.write_text(json.dumps(results, indent=2))

    for name in (name for name in speeds if chosen[name].is_ours):
        for peer in (peer for peer in speeds if not chosen[peer].is_ours):
            whole, alone = (speeds[peer][key] / speeds[name][key] for key in ("whole", "step"))
            print(f"{name} is {whole:.2f}x as fast as {peer}, and {alone:.2f}x in the step alone")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()

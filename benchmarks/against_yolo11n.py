"""The best model for a budget, beside YOLO11n from its COCO weights. Both sides run on one core.

The peer trains for 30 epochs at 320 px. Oxherd gets shares of its latency and of its training time, as
`--latency-ms` and `--minutes`, and no other setting. AP is that of the test split.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.sides import Setup, measure, use_one_core
from oxherd.data.dataset import Dataset
from oxherd.data.ingest.preparation import ensure_prepared
from oxherd.evaluation.latency import frames_to_time, time_models
from oxherd.model.exporting import to_unchecked_onnx
from oxherd.model.folder import Model, read_model_folder
from oxherd_runtime.engines import open_engine

PEER_EPOCHS = 30
TURNS = 15
BUDGETS = {"small": (1 / 2, 1 / 4), "large": (1, 1 / 2)}  # shares of the peer's latency, and of its training time


@dataclass(frozen=True)
class Peer:
    AP: float
    seconds: float  # of training
    export: Path

    def network_ms(self, calls: int = 200) -> float:
        """In ONNX Runtime, now. It leaves out resizing and NMS, which our latency includes."""
        (images,) = onnx.load(self.export).graph.input
        shape = [side.dim_value for side in images.type.tensor_type.shape.dim]
        frame = np.random.default_rng(0).random(shape, np.float32)
        engine = open_engine("onnxruntime", self.export.read_bytes(), 1)
        return 1000 * statistics.median(timeit.repeat(lambda: engine(frame), number=1, repeat=calls))


def train_peer(dataset: Dataset, seed: int, arguments: argparse.Namespace, folder: Path) -> Peer:
    kept = folder / f"yolo11n-{dataset.fingerprint[:8]}-{seed}.json"
    export = kept.with_suffix(".onnx").absolute()
    if not kept.exists():
        weights = str(arguments.peer_weights.absolute())
        setup = Setup(dataset.location, epochs=PEER_EPOCHS, weights=weights, seed=seed, cached=True)
        folder.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(measure("ultralytics", "fine_tune", setup, arguments.peers, export_to=str(export))))
    result = json.loads(kept.read_text())
    return Peer(result["AP"], result["seconds"], export)


def ours(dataset: Dataset, seed: int, weights: str, peer: Peer, budget: str) -> dict[str, float]:
    latency_share, time_share = BUDGETS[budget]
    with tempfile.TemporaryDirectory() as storage:
        limits = ["--latency-ms", latency_share * peer.network_ms(), "--minutes", time_share * peer.seconds / 60]
        data, start = ["--data", dataset.location], time.perf_counter()
        run = oxherd("train", *data, *limits, "--weights", weights, "--seed", seed, "--storage", storage)
        taken = time.perf_counter() - start
        scores = oxherd("evaluate", run["model"], *data, "--split", "test", "--storage", storage)
        if scores["left_out"]:
            sys.exit(f"Oxherd left out {scores['left_out']} test images, so the two scores do not compare.")
        return {
            "AP": scores["metrics"]["AP"],
            "image_size": run["image_size"],
            "latency_share": share_of_latency(read_model_folder(run["model"]), peer, dataset),
            "time_share": taken / peer.seconds,
        }


def share_of_latency(model: Model, peer: Peer, dataset: Dataset) -> float:
    """The sides take turns, so that a change in the machine's speed hits both."""
    export, frames = to_unchecked_onnx(model), frames_to_time(dataset.split("val"), model.info)
    return statistics.median(
        time_models([export], frames, seconds=0.5)[0].latency_ms / peer.network_ms(calls=20) for _ in range(TURNS)
    )


def oxherd(*words: object) -> dict[str, Any]:
    done = subprocess.run([sys.executable, "-m", "oxherd", *map(str, words), "--json"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the folder that the peers are installed in")
    parser.add_argument("--data", nargs="+", required=True, help="datasets that have a test split")
    parser.add_argument("--weights", required=True, help="Megvii's yolox_nano.pth")
    parser.add_argument("--peer-weights", type=Path, required=True, help="Ultralytics' yolo11n.pt")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--budgets", nargs="*", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--keep", type=Path, help="a folder for the peer's results, to use them again on this machine")
    arguments = parser.parse_args()
    use_one_core()

    gains = defaultdict(list)
    print(f"{'data':<12}{'seed':>4}  {'side':<9}{'px':>4}{'AP':>7}{'gain':>8}{'latency':>10}{'time':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        for seed in arguments.seeds:
            for data in arguments.data:
                dataset, name = ensure_prepared(data, scratch), Path(data).name
                peer = train_peer(dataset, seed, arguments, arguments.keep or Path(scratch))
                figures = f"{peer.AP:>7.3f}{peer.network_ms():>15.1f} ms{peer.seconds:>7.0f} s"
                print(f"{name:<12}{seed:>4}  {'YOLO11n':<9}{Setup.image_size:>4}{figures}", flush=True)
                for budget in arguments.budgets:
                    result = ours(dataset, seed, arguments.weights, peer, budget)
                    gains[budget].append(gain := result["AP"] - peer.AP)
                    print(
                        f"{name:<12}{seed:>4}  {budget:<9}{result['image_size']:>4}{result['AP']:>7.3f}{gain:>+8.3f}"
                        f"{result['latency_share']:>9.2f}x{result['time_share']:>8.3f}x",
                        flush=True,
                    )
    for budget, values in gains.items():
        print(f"The {budget} budget gains {statistics.mean(values):+.3f} AP on average.")


if __name__ == "__main__":
    main()

"""YOLOX-nano from JPEG file to final boxes on one core, beside pixeltable-yolox.

With --memory, growth over a long job.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import cv2
import psutil

import oxherd
from benchmarks.inference_sides import PEERS, SIDES
from benchmarks.sides import use_one_core
from benchmarks.turns import Side, take_turns
from benchmarks.workloads import write_photos
from oxherd.model.download import fetch_coco_weights

ROUNDS = 5
LONG_JOB = 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, default=".venv-peer", help="the folder that the peer is installed in")
    parser.add_argument("--weights", type=Path, help="Megvii's yolox_nano.pth; by default, downloaded")
    parser.add_argument("--photos", type=Path, help="a folder of JPEG files; by default, generated")
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    use_one_core()

    weights = arguments.weights or fetch_coco_weights("nano", os.environ.get("OXHERD_WEIGHTS_MIRROR"))
    with tempfile.TemporaryDirectory() as scratch:
        photos = (arguments.photos or write_photos(Path(scratch) / "photos") / "train2017").absolute()
        if arguments.memory:
            compare_memory(weights, sorted(photos.glob("*.jpg")), Path(scratch))
        else:
            compare_speed(weights, photos, arguments.peer.absolute())
            print(f"\noxherd --help: {statistics.median(help_seconds() for _ in range(5)):.2f} s")


def compare_speed(weights: Path, photos: Path, peer: Path) -> None:
    sides = {
        side: Side(["benchmarks.inference_sides", side, weights, photos], [peer] if side in PEERS else [])
        for side in SIDES
    }
    answers = take_turns(sides, ROUNDS)
    boxes = {side: turns[0]["boxes"] for side, turns in answers.items()}
    medians = {side: statistics.median(turn["seconds"] for turn in turns) for side, turns in answers.items()}
    fastest_peer = min(medians[side] for side in PEERS)
    print(f"{'':<26}{'an image':>10}{'ratio':>8}{'boxes':>8}")
    for side, median in medians.items():
        print(f"{side:<26}{1000 * median:>7.1f} ms{fastest_peer / median:>7.2f}x{boxes[side]:>8}")


def help_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "oxherd", "--help"], check=True, capture_output=True)
    return time.perf_counter() - start


def compare_memory(weights: Path, photos: list[Path], scratch: Path) -> None:
    (scratch / "images").mkdir()
    frames = [cv2.resize(cv2.imread(str(photo)), (320, 240)) for photo in photos]
    writer = cv2.VideoWriter(str(scratch / "video.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (320, 240))
    for number in range(LONG_JOB):
        (scratch / "images" / f"{number}.jpg").symlink_to(photos[number % len(photos)])
        writer.write(frames[number // 30 % len(frames)])
    writer.release()

    for name in ("images", "video.mp4"):
        samples = memory_while_predicting(weights, scratch / name, scratch / f"out-{name}")
        fifth = len(samples) // 5
        early, late = max(samples[:fifth]), max(samples[-fifth:])
        print(
            f"{LONG_JOB:,} from {name}: peak of {early / 1e6:.0f} MB in the first fifth, and {late / 1e6:.0f} MB in "
            f"the last ({late / early:.3f}x)"
        )


def memory_while_predicting(weights: Path, source: Path, out: Path) -> list[int]:
    """At a small input size, which shortens the job and makes any growth a larger share."""
    samples, done = [], threading.Event()

    def sample() -> None:
        while not done.wait(0.1):
            samples.append(psutil.Process().memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    result = oxherd.predict(weights, source, out, image_size=128, score_threshold=0.05, annotate=source.is_file())
    done.set()
    assert result.images + result.frames == LONG_JOB
    return samples


if __name__ == "__main__":
    main()

"""From a 720p frame to final boxes on one thread: the runtime with YOLOX-nano, beside the peers' own ONNX paths."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import cv2
import numpy as np

import oxherd
from benchmarks.runtime_sides import OURS, PEERS
from benchmarks.sides import use_one_core
from benchmarks.turns import Side, take_turns
from benchmarks.workloads import write_photos
from oxherd.model.download import fetch_coco_weights
from oxherd_runtime.timing import FRAME

ROUNDS, FRAMES = 9, 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=".venv-peer", help="the folder that the peers are installed in")
    parser.add_argument("--weights", type=Path, help="Megvii's yolox_nano.pth; by default, downloaded")
    parser.add_argument("--yolo11n", type=Path, required=True, help="Ultralytics' yolo11n.pt")
    parser.add_argument("--photos", type=Path, help="a folder of JPEG files; by default, generated")
    parser.add_argument("--sizes", nargs="+", default=["416x416", "416x256"], metavar="WxH")
    arguments = parser.parse_args()
    use_one_core()
    weights = arguments.weights or fetch_coco_weights("nano", os.environ.get("OXHERD_WEIGHTS_MIRROR"))
    with tempfile.TemporaryDirectory() as scratch:
        photos = arguments.photos or write_photos(Path(scratch) / "photos") / "train2017"
        np.save(frames := Path(scratch, "frames.npy"), list(map(as_frame, sorted(photos.glob("*.jpg"))[:FRAMES])))
        for size in arguments.sizes:
            export = oxherd.export(weights, Path(scratch, f"{size}.onnx"), image_size=size).path
            models = dict.fromkeys(OURS, export) | {"ultralytics": arguments.yolo11n, "megvii": weights}
            folders = {"ultralytics": [arguments.peers], "megvii": [arguments.peers / "original", arguments.peers]}
            sides = {
                name: Side(["benchmarks.runtime_sides", name, model, size, frames], folders.get(name, []))
                for name, model in models.items()
            }
            report(size, take_turns(sides, ROUNDS))


def as_frame(photo: Path) -> np.ndarray:
    """Its middle, at 720p."""
    pixels = cv2.imread(str(photo))
    height = pixels.shape[1] * FRAME.height // FRAME.width
    top = max(len(pixels) - height, 0) // 2
    return cv2.resize(pixels[top : top + height], FRAME, interpolation=cv2.INTER_CUBIC)


def report(size: str, answers: dict[str, list[dict[str, float]]]) -> None:
    def median(side: str, key: str) -> float:
        return statistics.median(answer[key] for answer in answers[side])

    titles = "".join(f"{f'against {peer}':>21}" for peer in PEERS)
    print(f"\n{size:<22}{'a frame':>10}{'outside the network':>21}{'boxes':>7}{titles}")
    for side in answers:
        ratios = "".join(f"{median(peer, 'seconds') / median(side, 'seconds'):>20.2f}x" for peer in PEERS)
        figures = f"{1000 * median(side, 'seconds'):>7.1f} ms{median(side, 'outside'):>21.1%}"
        print(f"{side:<22}{figures}{median(side, 'boxes'):>7.0f}{ratios}")


if __name__ == "__main__":
    main()

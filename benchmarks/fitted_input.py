"""Trains on a dataset's images cut to 16:9 at 720p, then compares the input that the model got with the square."""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

import oxherd
from benchmarks.exported import SPLITS
from benchmarks.sides import use_one_core
from oxherd.data.dataset import Dataset
from oxherd.model.folder import read_model_info
from oxherd.terminal.results import print_benchmark
from oxherd_runtime.box_overlap import areas
from oxherd_runtime.timing import FRAME


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a dataset whose images are less wide than 16:9")
    parser.add_argument("--weights", default="coco")
    parser.add_argument("--image-size", type=int, default=416)
    parser.add_argument("--epochs", type=int, default=6)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = write_wide(oxherd.prepare(arguments.data, Path(folder, "prepared")), Path(folder, "wide"))
        common = {"data": data, "storage": Path(folder, "runs")}
        settings = {key: value for key, value in vars(arguments).items() if key != "data"}
        model = oxherd.train(**common, **settings, batch_size=8, workers=1, evaluate={"every": arguments.epochs}).model
        use_one_core()
        sizes, backends = [arguments.image_size, read_model_info(model).shape], ["onnxruntime", "openvino"]
        result = oxherd.benchmark(model, **common, image_size=sizes, backend=backends, plot="none")
    print_benchmark(result)
    for square, fitted in zip(result.rows[:2], result.rows[2:], strict=True):
        print(
            f"{fitted.backend}: {square.latency_ms / fitted.latency_ms:.2f}x as fast, AP {fitted.AP - square.AP:+.4f}"
        )


def write_wide(dataset: Dataset, folder: Path) -> Path:
    """The top of each image, in the YOLO layout. A box stays if most of it does."""
    for split in SPLITS:
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for row, record in enumerate(dataset.split(split)):
            size = record.width, record.width * FRAME.height // FRAME.width
            cv2.imwrite(str(folder / f"images/{split}/{row}.jpg"), cv2.resize(record.decode()[: size[1]], FRAME))
            cut = record.boxes.clip(0, size * 2)
            corners = cut.reshape(-1, 2, 2) / size
            rows = np.column_stack([record.labels, corners.mean(1), corners[:, 1] - corners[:, 0]])
            np.savetxt(folder / f"labels/{split}/{row}.txt", rows[areas(cut) > areas(record.boxes) / 2], "%.6g")
    (folder / "classes.txt").write_text("\n".join(dataset.classes))
    return folder


if __name__ == "__main__":
    main()

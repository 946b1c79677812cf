"""Trains on a dataset's frames, and on the same frames stitched into large images. Tiles should close the gap."""

import argparse
import tempfile
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

import oxherd
from benchmarks.exported import SPLITS
from oxherd.data.dataset import Dataset
from oxherd_runtime.images.decoding import GREY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a dataset of small images with small objects")
    parser.add_argument("--weights", default="coco")
    parser.add_argument("--across", type=int, default=4, help="frames in each row and column")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--out", type=Path, help="only write the stitched dataset, to this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        frames = oxherd.prepare(arguments.data, Path(folder, "prepared"))
        stitched = write_stitched(frames, arguments.out or Path(folder, "stitched"), arguments.across)
        if arguments.out:
            return
        settings = {key: getattr(arguments, key) for key in ("weights", "epochs", "seed", "threads")}
        settings |= {"storage": Path(folder, "runs"), "evaluate.every": arguments.epochs}
        runs = {
            name: oxherd.train(data=data, **settings)
            for name, data in (("frames", frames.location), ("stitched", stitched))
        }
    for name, run in runs.items():
        scores = "  ".join(f"{key} {run.metrics[key]:.3f}" for key in ("AP", "AP_dense") if key in run.metrics)
        print(f"{name}: {scores}  {run.steps} steps in {run.train_seconds:.0f} s, {run.latency_ms:.0f} ms an image")


def write_stitched(dataset: Dataset, folder: Path, across: int) -> Path:
    """In the YOLO layout. A split's last image is filled up with grey, so that it has every box of the frames."""
    for name in SPLITS:
        for kind in ("images", "labels"):
            (folder / kind / name).mkdir(parents=True)
        split = dataset.split(name)
        cell = np.max([(record.width, record.height) for record in split], axis=0)
        for number, records in enumerate(batched(split, across**2)):
            image, rows = np.full((*across * cell[::-1], 3), GREY, np.uint8), []
            for place, record in enumerate(records):
                x, y = cell * (place % across, place // across)
                image[y : y + record.height, x : x + record.width] = record.decode()
                corners = (record.boxes.reshape(-1, 2, 2) + np.array([x, y])) / (across * cell)
                rows.append(np.column_stack([record.labels, corners.mean(1), corners[:, 1] - corners[:, 0]]))
            cv2.imwrite(str(folder / f"images/{name}/{number}.jpg"), image)
            np.savetxt(folder / f"labels/{name}/{number}.txt", np.concatenate(rows), "%.7g")
    (folder / "classes.txt").write_text("\n".join(dataset.classes))
    return folder


if __name__ == "__main__":
    main()

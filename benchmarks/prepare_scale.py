"""How `prepare` grows with the dataset: time, peak memory, and the time to open the result.

    python -m benchmarks.prepare_scale [--images 12000 120000] [--side 96]

The data is generated in COCO's layout, with COCO's 7.17 polygon annotations an image. Small images keep the run short
and put the weight on what could grow faster than the dataset: parsing, matching paths and checking.
"""

import argparse
import json
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from oxherd.data.dataset import Dataset
from oxherd.data.ingest.preparation import ensure_prepared

ANNOTATIONS_PER_IMAGE = 860_000 / 120_000
POLYGON_POINTS = 32
CLASSES = 80


def generate(root: Path, images: int, side: int) -> int:
    """Returns the size of the annotation file. There is no validation split, so one has to be held out."""
    generator = np.random.default_rng(0)
    (root / "train2017").mkdir(parents=True)
    textures = [
        cv2.resize(generator.integers(0, 256, (side // 4, side // 4, 3), np.uint8), (side, side)) for _ in range(64)
    ]
    jpegs = [cv2.imencode(".jpg", texture)[1].tobytes() for texture in textures]
    for index in range(images):  # the bytes after the end marker make each file different
        (root / f"train2017/{index:012}.jpg").write_bytes(jpegs[index % len(jpegs)] + str(index).encode())
    header = {
        "images": [{"id": i, "file_name": f"{i:012}.jpg", "width": side, "height": side} for i in range(images)],
        "categories": [{"id": i + 1, "name": f"class {i}"} for i in range(CLASSES)],
    }
    count = round(images * ANNOTATIONS_PER_IMAGE)
    polygons = [json.dumps([p]) for p in generator.uniform(0, 640, (1000, 2 * POLYGON_POINTS)).round(2).tolist()]
    boxes = generator.uniform(1, side / 2, (count, 4)).round(2).tolist()
    owners = generator.integers(0, images, count).tolist()
    path = root / "instances_train2017.json"
    with path.open("w") as file:
        file.write(json.dumps(header)[:-1] + ', "annotations": [')
        for i, (box, owner) in enumerate(zip(boxes, owners, strict=True)):
            if i:
                file.write(",")
            file.write(
                f'{{"segmentation": {polygons[i % 1000]}, "area": {box[2] * box[3] / 2}, "iscrowd": 0, '
                f'"image_id": {owner}, "bbox": {box}, "category_id": {i % CLASSES + 1}, "id": {i}}}'
            )
        file.write("]}")
    drop_from_memory(root)
    return path.stat().st_size


def drop_from_memory(root: Path) -> None:
    """Every size is read from disk. Otherwise only the small one might still be in the page cache."""
    os.sync()
    for path in root.rglob("*.*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(source: str, cache: str) -> dict[str, float]:
    started = time.perf_counter()
    location = ensure_prepared(source, cache).location
    prepared = time.perf_counter()
    dataset = Dataset.open(location)
    dataset.split("train")[0].decode()
    opened = time.perf_counter()
    ensure_prepared(source, cache)
    reused = time.perf_counter()
    split = dataset.split("train")
    for row in np.random.default_rng(0).integers(0, len(split), 20_000).tolist():
        split[row]
    return {
        "boxes": sum(info.boxes for info in dataset.manifest.splits.values()),
        "prepare_s": prepared - started,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        "disk_read_mb": resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512 // 10**6,
        "open_s": opened - prepared,
        "unchanged_s": reused - opened,
        "row_us": (time.perf_counter() - reused) / 20_000 * 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, nargs="+", default=[12_000, 120_000])
    parser.add_argument("--side", type=int, default=96, help="of each image, in pixels")
    options = parser.parse_args()
    seconds = []
    for images in options.images:
        # A fresh process for each step, so that the peak is that of `prepare` alone.
        fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
        with tempfile.TemporaryDirectory() as folder, fresh:
            json_bytes = fresh.submit(generate, Path(folder, "source"), images, options.side).result()
            result = fresh.submit(measure, f"{folder}/source", f"{folder}/cache").result()
        seconds.append(result["prepare_s"])
        print(
            json.dumps({"images": images, "json_mb": json_bytes // 10**6} | {k: round(v, 3) for k, v in result.items()})
        )
    print(f"{options.images[-1] / options.images[0]:g}x the images took {seconds[-1] / seconds[0]:.1f}x the time")


if __name__ == "__main__":
    main()

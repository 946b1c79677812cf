"""The inputs and the stopwatch that both sides of `against_peer` share."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import torch

SIDE, CLASSES, BATCH = 640, 80, 16
CELLS = sum((SIDE // stride) ** 2 for stride in (8, 16, 32))
BOX_COUNTS = (7, 30, 120)
BATCHES = 10

LOSS_ROWS = {f"assignment + loss, batch {BATCH}, {boxes} boxes an image": boxes for boxes in BOX_COUNTS}
LOADER_ROW = f"loader, an image in a batch of {BATCH}, mosaic + mixup"
WORKLOADS = [*LOSS_ROWS, LOADER_ROW]

LossInputs = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def loss_inputs(boxes: int) -> LossInputs:
    """Raw outputs [batch, cells, 85] like a half-trained head's, boxes of 12 to 320 px, and their labels."""
    generator = torch.Generator().manual_seed(0)
    raw = torch.randn(BATCH, CELLS, 5 + CLASSES, generator=generator)
    raw[..., :4] = raw[..., :4] / 2 + torch.tensor([0.5, 0.5, 1.3, 1.3])
    raw[..., 4:] -= 4
    sizes = 12 * (320 / 12) ** torch.rand(BATCH, boxes, 1, generator=generator)
    sizes = sizes * (0.7 + 0.6 * torch.rand(BATCH, boxes, 2, generator=generator))
    corners = (SIDE - sizes) * torch.rand(BATCH, boxes, 2, generator=generator)
    return raw, torch.cat([corners, corners + sizes], 2), torch.randint(CLASSES, (BATCH, boxes), generator=generator)


def write_photos(folder: Path, count: int = 64) -> Path:
    """640 x 480 JPEGs of about the size of COCO's (160 kB), with seven boxes each, laid out as COCO's val2017 is."""
    rng = np.random.default_rng(0)
    (folder / "val2017").mkdir(parents=True)
    (folder / "annotations").mkdir()
    images, annotations = [], []
    for number in range(count):
        layers = [cv2.resize(rng.normal(0, 24, (480 // n, 640 // n, 3)), (640, 480)) for n in (2, 8, 32, 80)]
        cv2.imwrite(str(folder / "val2017" / f"{number}.jpg"), (128 + sum(layers)).clip(0, 255).astype(np.uint8))
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 640, "height": 480})
        for box in rng.uniform(20, 240, (7, 4)).tolist():
            fields = {"image_id": number, "category_id": 1, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            annotations.append({"id": len(annotations) + 1} | fields)
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "thing"}]}
    (folder / "annotations" / "instances_val2017.json").write_text(json.dumps(content))
    return folder


def measure(
    make_loss: Callable[[LossInputs], Callable[[], object]],
    make_loader: Callable[[Path, Path], Iterator[object]],
) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    results = {name: _median_seconds(make_loss(loss_inputs(boxes))) for name, boxes in LOSS_ROWS.items()}
    batches = make_loader(Path(sys.argv[1]), Path(sys.argv[2]))
    next(batches)
    results[LOADER_ROW] = sum(_seconds(lambda: next(batches)) for _ in range(BATCHES)) / (BATCHES * BATCH)
    print(json.dumps(results))


def _median_seconds(work: Callable[[], object]) -> float:
    warm_up = _seconds(work)
    return statistics.median(_seconds(work) for _ in range(max(round(1 / warm_up), 1)))


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start

"""The inputs that every side shares."""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

SIDE, CLASSES, BATCH = 640, 80, 16
CELLS = sum((SIDE // stride) ** 2 for stride in (8, 16, 32))
BOX_COUNTS = (7, 30, 120)
SCENES = 16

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


def time_losses(prepare: Callable[[int], Callable[[], object]]) -> dict[str, float]:
    return {str(count): _median_seconds(prepare(count)) for count in BOX_COUNTS}


def time_megviis_loss(head: Any) -> dict[str, float]:
    """Decoding the boxes is left out of its time, though ours includes it."""
    cells = [(x, y, s) for s in (8, 16, 32) for y in range(SIDE // s) for x in range(SIDE // s)]
    x, y, strides = torch.tensor(cells).float().T[:, None]  # each [1, cells]

    def prepare(box_count: int) -> Callable[[], object]:
        raw, boxes, labels = loss_inputs(box_count)
        centres, sizes = raw[..., :2] + torch.stack([x, y], 2), raw[..., 2:4].exp()
        outputs = torch.cat([centres * strides[..., None], sizes * strides[..., None], raw[..., 4:]], 2)
        low, high = boxes[..., :2], boxes[..., 2:]
        targets = torch.cat([labels[..., None], (low + high) / 2, high - low], 2)
        return partial(head.get_losses, None, [x], [y], [strides], targets, outputs.requires_grad_(), [], torch.float32)

    return time_losses(prepare)


def write_photos(folder: Path, train_images: int = 64, val_images: int = 8) -> Path:
    """Like COCO: JPEGs of 640 x 480 and 160 kB, a quarter of them upright, with seven boxes each, in 80 classes."""
    rng = np.random.default_rng(0)
    layers = [
        [cv2.resize(rng.normal(0, 24, (480 // n, 640 // n, 3)), (640, 480)) for n in (2, 8, 32, 80)]
        for _ in range(SCENES)
    ]
    scenes = [(128 + sum(scene)).clip(0, 255).astype(np.uint8) for scene in layers]
    (folder / "annotations").mkdir(parents=True)
    for split, numbers in (("train", range(train_images)), ("val", range(train_images, train_images + val_images))):
        (folder / f"{split}2017").mkdir()
        images, annotations = [], []
        for number in numbers:
            pixels = np.roll(scenes[number % SCENES], rng.integers(480, size=2), (0, 1))
            pixels = pixels.swapaxes(0, 1) if number % 4 == 3 else pixels
            cv2.imwrite(str(folder / f"{split}2017" / f"{number}.jpg"), pixels)
            images.append({"id": number, "file_name": f"{number}.jpg", "width": pixels.shape[1], "height": len(pixels)})
            for box in rng.uniform(20, 240, (7, 4)).tolist():
                fields = {"image_id": number, "category_id": len(annotations) % CLASSES, "bbox": box}
                annotations.append({"id": len(annotations) + 1, "area": box[2] * box[3], "iscrowd": 0} | fields)
        categories = [{"id": index, "name": f"thing {index}"} for index in range(CLASSES)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (folder / "annotations" / f"instances_{split}2017.json").write_text(json.dumps(content))
    return folder


def _median_seconds(work: Callable[[], object]) -> float:
    if (warm_up := _seconds(work)) > 5:  # long enough that warming up is no part of it
        return warm_up
    return statistics.median(_seconds(work) for _ in range(max(round(1 / warm_up), 1)))


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start

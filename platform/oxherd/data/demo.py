"""The generated dataset that `oxherd train` uses when it is given none: shapes on a cluttered background."""

import json
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

CLASSES = ("circle", "square", "triangle")
SIDE = 192


def write_demo_dataset(folder: Path, train_images: int = 512, val_images: int = 96) -> Path:
    """In COCO's layout, unless the folder exists already."""
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
    try:
        _write_split(partial, "train", train_images, np.random.default_rng(0))
        _write_split(partial, "val", val_images, np.random.default_rng(1))
        partial.chmod(folder.parent.stat().st_mode)
        partial.rename(folder)
    except OSError:
        if not folder.exists():  # otherwise another process got there first, with the same files
            raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return folder


def _write_split(folder: Path, split: str, count: int, rng: np.random.Generator) -> None:
    (folder / split).mkdir()
    (folder / "annotations").mkdir(exist_ok=True)
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for number in range(1, count + 1):
        image, objects = _draw_scene(rng)
        name = f"{number:04}.jpg"
        (folder / split / name).write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
        images.append({"id": number, "file_name": name, "width": SIDE, "height": SIDE})
        for label, box in objects:
            annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": label + 1, "bbox": box})
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(CLASSES)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))


def _draw_scene(rng: np.random.Generator) -> tuple[NDArray[np.uint8], list[tuple[int, list[int]]]]:
    """An image, and each shape's class with its x, y, width and height."""
    image = cv2.resize(rng.integers(20, 120, (4, 4, 3), np.uint8), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    for start, end in rng.integers(0, SIDE, (6, 2, 2)).tolist():
        cv2.line(image, start, end, rng.integers(40, 200, 3).tolist(), 1, cv2.LINE_AA)

    objects: list[tuple[int, list[int]]] = []
    placed: list[tuple[NDArray[np.float64], float]] = []
    for _ in range(rng.integers(2, 8)):
        label, radius = int(rng.integers(len(CLASSES))), rng.uniform(0.08, 0.2) * SIDE
        centre = rng.uniform(radius, SIDE - radius, 2)
        if any(np.hypot(*(centre - other)) < 0.9 * (radius + reach) for other, reach in placed):
            continue
        corners = (48, 4, 3)[label]
        angles = rng.uniform(0, 2 * np.pi) + np.arange(corners) * 2 * np.pi / corners
        outline = (centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])).astype(np.int32)
        colour = rng.permutation([rng.integers(200, 256), rng.integers(60, 256), rng.integers(60, 256)])
        cv2.fillConvexPoly(image, outline, colour.tolist(), cv2.LINE_AA)
        placed.append((centre, radius))
        objects.append((label, list(cv2.boundingRect(outline))))
    return image.astype(np.uint8), objects

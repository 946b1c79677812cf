"""Datasets that are made from a real one, and a short training on them."""

import argparse
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import oxherd
from oxherd.data.dataset import Record


def add_training_arguments(parser: argparse.ArgumentParser, epochs: int) -> None:
    parser.add_argument("--data", required=True, help="a dataset of JPEG or PNG files, with a val split")
    parser.add_argument("--work", required=True, type=Path, help="a folder for data and runs; finished runs are reused")
    parser.add_argument("--weights", default="coco")
    parser.add_argument("--image-size", type=int, default=320)
    parser.add_argument("--epochs", type=int, default=epochs)


def write_images(records: Iterable[Record], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for record in records:
        (folder / Path(record.file_name).name).write_bytes(record.content.tobytes())
    return folder


def write_coco(splits: Mapping[str, Sequence[Record]], classes: Sequence[str], folder: Path) -> Path:
    for split, records in splits.items():
        images, annotations = [], []
        for number, record in enumerate(records):
            name = Path(record.file_name).name
            images.append({"id": number, "file_name": name, "width": record.width, "height": record.height})
            for (x1, y1, x2, y2), label in zip(record.boxes.tolist(), record.labels.tolist(), strict=True):
                box = {"image_id": number, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
                annotations.append({"id": len(annotations) + 1} | box)
        categories = [{"id": label, "name": name} for label, name in enumerate(classes)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        file = folder / split / "annotations.json"
        if not file.exists():
            write_images(records, folder / split)
            file.write_text(json.dumps(content))
        elif json.loads(file.read_text()) != content:
            raise SystemExit(f"{file} is from other data or settings. Give --work a new folder.")
    return folder


def train_on(data: Path, seed: int, arguments: argparse.Namespace) -> tuple[str, float]:
    """The model after the last epoch, and its AP."""
    run = oxherd.train(
        data=data,
        name=data.name,
        storage=arguments.work / "runs",
        weights=arguments.weights,
        image_size=arguments.image_size,
        epochs=arguments.epochs,
        evaluate={"every": arguments.epochs},
        batch_size=8,
        workers=1,
        threads=1,
        seed=seed,
    )
    return run.model, run.metrics["AP"]

"""Datasets that are made from a real one, and a short training on them."""

import argparse
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import oxherd
from benchmarks.exported import coco_document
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


def write_edited(splits: Mapping[str, Sequence[Record]], classes: Sequence[str], folder: Path) -> Path:
    """The images keep their names. A folder that holds the same already is left alone, so that its run is reused."""
    for split, records in splits.items():
        content = coco_document({Path(record.file_name).name: record for record in records}, classes)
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

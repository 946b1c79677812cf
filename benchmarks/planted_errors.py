"""Plants errors in a dataset's training labels, trains on them, and counts those that `audit` ranks first."""

import argparse
import csv
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import oxherd
from benchmarks.edited_data import add_training_arguments, train_on, write_edited
from oxherd.data.dataset import Record
from oxherd_runtime.box_overlap import ious

KINDS, EACH, FIRST_ROWS = ("missing", "wrong_class", "bad_box"), 10, 60
SHIFT = (0.35, 0.6)  # of the box's size, in any direction: an IoU of 0.2 to 0.48 with the true box


class Planted(NamedTuple):
    image: str
    kind: str
    boxes: np.ndarray  # [2, 4]: before and after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_training_arguments(parser, epochs=15)
    parser.add_argument("--seed", type=int, default=1, help="of the errors and the training; 0 was used for tuning")
    arguments = parser.parse_args()
    clean = oxherd.prepare(arguments.data, arguments.work / "clean")
    splits = {name: list(clean.split(name)) for name in clean.manifest.splits}
    splits["train"], planted = plant(splits["train"], len(clean.classes), arguments.seed)
    data = write_edited(splits, clean.classes, arguments.work / f"planted-{arguments.seed}")
    model, ap = train_on(data, arguments.seed, arguments)
    print(f"AP {ap:.3f}. Of {len(planted)} planted errors:")
    for split in ("all", "train"):
        out = arguments.work / f"audit-{arguments.seed}-{split}"
        oxherd.audit(model, data, out, split=split, storage=arguments.work / "runs", overwrite=True)
        with (out / "findings.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        ranks = np.array([rank_of(error, rows) for error in planted]).reshape(len(KINDS), EACH)
        kinds = ", ".join(f"{count} {kind}" for kind, count in zip(KINDS, (ranks < FIRST_ROWS).sum(1), strict=True))
        print(
            f"--split {split}: {(ranks < FIRST_ROWS).sum()} are in the first {FIRST_ROWS} rows ({kinds}), "
            f"and {np.isfinite(ranks).sum()} in all {len(rows)}."
        )


def plant(records: list[Record], classes: int, seed: int) -> tuple[list[Record], list[Planted]]:
    """Each error is in another image, on any of its boxes."""
    rng, records, planted = np.random.default_rng(seed), list(records), []
    rows = rng.permutation([row for row, record in enumerate(records) if len(record.labels)])
    for row, kind in zip(rows, np.repeat(KINDS, EACH).tolist(), strict=False):
        record = records[row]
        boxes, labels, index = record.boxes.copy(), record.labels.copy(), rng.integers(len(record.labels))
        if kind == "wrong_class":
            labels[index] = (labels[index] + rng.integers(1, classes)) % classes
        elif kind == "bad_box":
            angle, size = rng.uniform(0, 2 * np.pi), boxes[index, 2:] - boxes[index, :2]
            shift = rng.uniform(*SHIFT) * size * (np.cos(angle), np.sin(angle))
            leaves = (boxes[index, :2] + shift < 0) | (boxes[index, 2:] + shift > (record.width, record.height))
            boxes[index] += np.tile(np.where(leaves, -shift, shift), 2)
        planted.append(Planted(Path(record.file_name).name, kind, np.stack([record.boxes[index], boxes[index]])))
        kept = np.arange(len(labels)) != (index if kind == "missing" else -1)
        records[row] = replace(record, boxes=boxes[kept], labels=labels[kept], crowd=record.crowd[kept])
    return records, planted


def rank_of(error: Planted, rows: list[dict[str, str]]) -> float:
    """The first row, of any kind, whose box has an IoU of 0.5 with the true box or the planted one."""
    for rank, row in enumerate(rows):
        if Path(row["image"]).name == error.image:
            box = np.array([[float(row[corner]) for corner in ("x1", "y1", "x2", "y2")]])
            if ious(box, error.boxes).max() >= 0.5:
                return rank
    return np.inf


if __name__ == "__main__":
    main()

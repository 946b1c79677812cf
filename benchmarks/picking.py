"""Starts from a few labelled images, adds as many by `label --pick` or at random, and compares the models."""

import argparse
import statistics
from pathlib import Path

import numpy as np

import oxherd
from benchmarks.edited_data import add_training_arguments, train_on, write_edited, write_images
from oxherd.data.dataset import Record
from oxherd.data.ingest.model_labels import read_mark


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_training_arguments(parser, epochs=12)
    parser.add_argument("--images", type=int, default=50, help="to start from, and to add")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    results = [compare(seed, arguments) for seed in arguments.seeds]
    for seed, aps in zip(arguments.seeds, results, strict=True):
        print(f"seed {seed}: " + ", ".join(f"{name} AP {ap:.4f}" for name, ap in aps.items()))
    print("mean: " + ", ".join(f"{name} AP {statistics.mean(aps[name] for aps in results):.4f}" for name in results[0]))


def compare(seed: int, arguments: argparse.Namespace) -> dict[str, float]:
    """The added images get the dataset's own labels, as after a review. Every model starts from the same weights."""
    work, count = arguments.work, arguments.images
    clean = oxherd.prepare(arguments.data, work / "clean")
    train, val = clean.split("train"), list(clean.split("val"))
    shuffled = [train[row] for row in np.random.default_rng(seed).permutation(len(train))]
    start, pool = shuffled[:count], shuffled[count:]

    def trained_with(name: str, added: list[Record]) -> tuple[str, float]:
        print(f"seed {seed}, {name}: {sum(len(record.labels) for record in added)} boxes added", flush=True)
        data = write_edited({"train": start + added, "val": val}, clean.classes, work / f"{name}-{seed}")
        return train_on(data, seed, arguments)

    model, start_ap = trained_with("start", [])
    photos, out = write_images(pool, work / f"pool-{seed}"), work / f"pre-labels-{seed}"
    oxherd.label(model, photos, out, pick=count, overwrite=True)
    names = {Path(original).name for original in read_mark(out).originals.values()}
    picked = [record for record in pool if Path(record.file_name).name in names]
    return {
        "start": start_ap,
        "random": trained_with("random", pool[:count])[1],
        "picked": trained_with("picked", picked)[1],
    }


if __name__ == "__main__":
    main()

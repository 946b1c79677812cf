"""A class that the first batch of a dataset does not label: as unknown there, as background, and with full labels.

The training images are dealt into a COCO export and a YOLO export, which spells one class differently. Each side is one
`oxherd train` command, and is scored on the dataset's own validation split, which is fully labelled.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.against_yolo11n import oxherd
from benchmarks.exported import write_coco, write_yolo
from oxherd.data.dataset import Dataset
from oxherd.data.ingest.preparation import ensure_prepared

SIDES = ("full labels", "unknown", "background")


def write_first(dataset: Dataset, folder: Path, late: str, side: str) -> Path:
    """The even rows of the training split."""
    file = write_coco(dataset, folder) / "annotations" / "instances_train2017.json"
    content, late_id = json.loads(file.read_text()), dataset.classes.index(late)
    content["images"] = content["images"][::2]
    content["annotations"] = [box for box in content["annotations"] if box["image_id"] % 2 == 0]
    if side != "full labels":
        content["annotations"] = [box for box in content["annotations"] if box["category_id"] != late_id]
    if side == "unknown":
        del content["categories"][late_id]
    file.write_text(json.dumps(content))
    file.with_name("instances_val2017.json").write_text(json.dumps(content | _validation(folder, side, late_id)))
    return folder


def _validation(folder: Path, side: str, late_id: int) -> dict[str, list[object]]:
    """Every tenth image, so that the batch has a validation split of its own."""
    content = json.loads((folder / "annotations" / "instances_val2017.json").read_text())
    is_wanted = lambda box: box["image_id"] % 10 == 0 and (side == "full labels" or box["category_id"] != late_id)  # noqa: E731
    return {"images": content["images"][::10], "annotations": list(filter(is_wanted, content["annotations"]))}


def write_second(dataset: Dataset, folder: Path, respelt: str) -> Path:
    """The odd rows."""
    description = write_yolo(dataset, folder)
    for file in folder.glob("*/train/*"):
        if int(file.stem) % 2 == 0:
            file.unlink()
    description.write_text(description.read_text().replace(f'"{respelt}"', f'"{respelt}es"'))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--late", required=True, help="the class that the first batch lacks")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    arguments, flags = parser.parse_known_args()  # the other flags go to `oxherd train`
    with tempfile.TemporaryDirectory() as scratch:
        dataset, late = ensure_prepared(arguments.data, scratch), arguments.late
        respelt = next(name for name in dataset.classes if name != late)
        second, storage = write_second(dataset, Path(scratch, "second"), respelt), ["--storage", f"{scratch}/runs"]
        flags += ["--weights", arguments.weights, "--rename", f"{respelt}es={respelt}", *storage]
        firsts = {side: write_first(dataset, Path(scratch, side), late, side) for side in arguments.sides}
        results: dict[str, list[float]] = {side: [] for side in firsts}
        for seed in arguments.seeds:
            for side, first in firsts.items():
                run = oxherd("train", "--data", first, second, "--seed", seed, *flags)
                scores = oxherd("evaluate", run["model"], "--data", dataset.location, "--report", "none", *storage)
                results[side].append(scores["per_class"][late])
                print(
                    f"seed {seed}, {side}: {late} {results[side][-1]:.3f}, all {scores['metrics']['AP']:.3f}",
                    flush=True,
                )
    for side, aps in results.items():
        print(f"{side}: {statistics.mean(aps):.3f}")


if __name__ == "__main__":
    main()

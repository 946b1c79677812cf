"""How often `compare` is right about simulated models, and what it costs beyond prediction."""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.workloads import CLASSES, write_photos
from oxherd.api.compare import with_latencies
from oxherd.data.ingest.preparation import prepare
from oxherd.evaluation.comparison import Detected, compare_detections
from oxherd.evaluation.comparison_report import comparison_page
from oxherd.model.folder import Model, ModelInfo
from oxherd_models.yolox import YOLOX
from tests.evaluation.simulated_models import ERROR, detections, labels, simulated_change

BOXES, FALSE_ALARMS = 7.3, 90  # in an image: COCO's, and enough to make a hundred detections
BETTER = 0.07  # the box error of the better model
SIMULATED = ((8, 3), (20, 3), (100, 3), (100, 20))  # images and classes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000, help="that are timed; 0 skips the timing")
    parser.add_argument("--trials", type=int, default=100, help="of each simulation; 0 skips them")
    arguments = parser.parse_args()
    for images, classes in SIMULATED if arguments.trials else ():
        simulate(images, classes, arguments.trials)
    if arguments.images:
        time_comparison(arguments.images)


def simulate(images: int, classes: int, trials: int) -> None:
    for name, error in (("equal", ERROR), ("B better", BETTER)):
        changes = [simulated_change(seed, images, classes, error) for seed in range(trials)]
        gain, verdicts = np.mean([change.gain for change in changes]), Counter(change.verdict for change in changes)
        print(f"{images} images, {classes} classes, {name}: mean gain {gain:+.3f}, {dict(verdicts)}", flush=True)


def time_comparison(images: int) -> None:
    rng = np.random.default_rng(0)
    truth = labels(rng, images, CLASSES, BOXES)
    with tempfile.TemporaryDirectory() as scratch:
        dataset = prepare(str(write_photos(Path(scratch, "photos"), 1, images)), f"{scratch}/prepared")
        split = dataset.split("val")
        info = ModelInfo(size="nano", classes=dataset.classes, category_ids=dataset.category_ids, image_size=416)
        model = Model(info, YOLOX("nano", CLASSES).state_dict())
        a, b = (Detected("", info, detections(rng, truth, CLASSES, error, FALSE_ALARMS)) for error in (ERROR, BETTER))
        with timed(f"{len(split):,} images in all"):
            with timed("grouping, matching and the bootstrap"):
                result = compare_detections(a, b, dataset, "val")
            with timed("the latency of two nano models"):
                result = with_latencies(result, [model, model], split)
            with timed("the page"):
                comparison_page(result, a, b, split, dataset.classes, "")


@contextmanager
def timed(what: str) -> Iterator[None]:
    processor, clock = time.process_time(), time.perf_counter()
    yield
    print(
        f"{what}: {time.process_time() - processor:.1f} s of processor time, {time.perf_counter() - clock:.1f} s passed"
    )


if __name__ == "__main__":
    main()

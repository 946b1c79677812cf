"""Our side of `against_peer`."""

from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

from benchmarks.workloads import BATCH, SIDE, LossInputs, measure
from oxherd.config.resolve import resolve
from oxherd.data.augment import Augmenter
from oxherd.data.loader import BatchRequest, load_batches
from oxherd.data.order import SampleOrder
from oxherd.data.prepare import ensure_prepared
from oxherd_models.boxes import Targets
from oxherd_models.decode import Predictions
from oxherd_models.grid import make_grid
from oxherd_models.loss import yolox_loss
from oxherd_models.simota import SimOTA


def make_loss(inputs: LossInputs) -> Callable[[], object]:
    raw, boxes, labels = inputs
    predictions = Predictions(
        *(part.contiguous().requires_grad_() for part in (raw[..., :4], raw[..., 4], raw[..., 5:]))
    )
    grid, simota = make_grid(SIDE, SIDE), SimOTA("center", 1.5)
    return lambda: yolox_loss(predictions, Targets(boxes, labels), grid, simota, box_weight=5, l1_weight=0).total


def make_loader(photos: Path, scratch: Path) -> Iterator[object]:
    order = SampleOrder(ensure_prepared(str(photos), str(scratch / "prepared")).split("val"), seed=0)
    augmenter = Augmenter(order, resolve({"recipe": "paper", "model": "s"}).augment, 0, SIDE)
    requests = (BatchRequest(range(first, first + BATCH), SIDE, plain=False) for first in count(step=BATCH))
    return load_batches(augmenter, requests, processes=0, pin=False)


if __name__ == "__main__":
    measure(make_loss, make_loader)

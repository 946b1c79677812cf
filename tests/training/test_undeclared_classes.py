"""A class that a source does not label counts against the model neither in the loss nor in the score."""

import numpy as np
import pytest
import torch

from oxherd.api.prepare import open_data
from oxherd.config.dataset_options import DatasetConfig
from oxherd.config.schema import AugmentConfig
from oxherd.data.sampling.augment import Augmenter
from oxherd.data.sampling.order import SampleOrder
from oxherd.evaluation.scoring import detect_in_split
from oxherd.model.detector import Detector
from oxherd.storage.folders import Storage
from oxherd_models.boxes import FIRST_SOURCE, PADDING, Targets
from oxherd_models.decode import Predictions
from oxherd_models.grid import make_grid
from oxherd_models.loss import yolox_loss
from oxherd_models.simota import SimOTA
from oxherd_runtime.images.decoding import GREY
from tests.data.builders import Photo, encode, write_coco
from tests.training.runs import run

DARK, BRIGHT = 20, 220


@pytest.fixture(scope="module")
def two_batches(tmp_path_factory):
    """The first labels only cats, and is dark. The second labels dogs too, and is bright."""
    root, rng = tmp_path_factory.mktemp("batches"), np.random.default_rng(0)

    def batch(name, level, classes):
        boxes = [(label, 5 + 20 * index, 5, 25 + 20 * index, 30) for index, label in enumerate(classes)]
        pixels = (rng.integers(level - 20, level + 20, (48, 64, 1), np.uint8).repeat(3, 2) for _ in range(10))
        items = [Photo(f"{n}.png", boxes, content=encode(image, "PNG")) for n, image in enumerate(pixels)]
        return str(write_coco(root / name, {"train": items[:8], "val": items[8:]}, classes))

    sources = batch("first", DARK, ("cat",)), batch("second", BRIGHT, ("cat", "dog"))
    return open_data(sources, Storage.at(root / "runs"), DatasetConfig())


def test_only_cells_that_would_report_an_undeclared_class_there_are_spared():
    grid, generator = make_grid(64, 64), torch.Generator().manual_seed(0)
    objectness = torch.zeros(1, len(grid.cells), requires_grad=True)
    classes = torch.randn(1, len(grid.cells), 3, generator=generator)
    boxes = torch.tensor([[[0.0, 0, 30, 64], [34, 0, 64, 30], [0, 0, 0, 0]]])
    labels = torch.tensor([[FIRST_SOURCE, FIRST_SOURCE - 1, PADDING]])
    undeclared = torch.tensor([[False, False, True], [True, False, False]])
    predictions = Predictions(torch.zeros(1, len(grid.cells), 4), objectness, classes)
    yolox_loss(predictions, Targets(boxes, labels, undeclared), grid, SimOTA(), 5, 0).total.backward()

    x, y = ((grid.cells[:, :2] + 0.5) * grid.cells[:, 2:]).T
    reported = classes[0].argmax(1)
    spared = ((x < 30) & (reported == 2)) | ((x > 34) & (y < 30) & (reported == 0))
    assert spared.sum() > 10 and torch.equal(objectness.grad[0] == 0, spared)


@pytest.mark.parametrize("aim_prob", [0, 1])
def test_a_mosaic_marks_just_the_area_of_the_source_that_lacks_a_class(two_batches, aim_prob):
    settings = AugmentConfig(aim_prob=aim_prob, hue=0, saturation=0, value=0)
    augmenter, mixed = Augmenter(SampleOrder(two_batches.split("train"), 0), settings, 0, 64), 0
    for position in range(16):
        canvas, is_marked = np.empty((64, 64, 3), np.uint8), np.zeros((64, 64), bool)
        boxes, labels = augmenter.draw(position, False, canvas)
        for x1, y1, x2, y2 in boxes[labels == FIRST_SOURCE].round().astype(int):
            is_marked[y1:y2, x1:x2] = True
        assert np.array_equal(is_marked, canvas[..., 0] < (DARK + GREY) / 2) and labels.min() >= FIRST_SOURCE
        mixed += is_marked.any() and (canvas > GREY).any()
    assert mixed


def test_a_run_spares_them_and_scoring_leaves_their_detections_out(make_job, two_batches):
    state, _ = run(make_job(dataset=two_batches, epochs=1))
    model = state.model()
    for level in range(3):  # every cell reports a dog
        model.tensors[f"head.cls_preds.{level}.bias"] = torch.tensor([-9.0, 9.0])
    split = two_batches.split("val")
    found = detect_in_split(Detector(model), split, two_batches.classes, range(len(split)), 0)
    assert [(record.origin.name, bool(len(image.boxes))) for record, image in zip(split, found, strict=True)] == [
        *[("first", False)] * 2,
        *[("second", True)] * 2,
    ]

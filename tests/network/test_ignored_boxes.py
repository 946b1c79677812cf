import pytest
import torch

from oxherd_models.boxes import IGNORED, PADDING, Targets
from oxherd_models.decode import Predictions
from oxherd_models.grid import make_grid
from oxherd_models.loss import yolox_loss
from oxherd_models.simota import SimOTA

GRID = make_grid(64, 64)
CENTRES = (GRID.cells[:, :2] + 0.5) * GRID.cells[:, 2:]


def gradients(boxes, labels, rule="box_and_center"):
    """[cells, outputs]"""
    raw = torch.randn(1, len(CENTRES), 7, generator=torch.Generator().manual_seed(0), requires_grad=True)
    predictions = Predictions(raw[..., :4], raw[..., 4], raw[..., 5:])
    targets = Targets(torch.tensor([boxes], dtype=torch.float32), torch.tensor([labels]))
    yolox_loss(predictions, targets, GRID, SimOTA(rule), 5, 1).total.backward()
    return raw.grad[0]


@pytest.mark.parametrize("rule", ["box_and_center", "center"])
def test_cells_on_a_crowd_learn_nothing_unless_a_box_takes_them(rule):
    boxes = [[0, 0, 54, 64], [10, 10, 30, 34]]
    with_crowd, without = gradients(boxes, [IGNORED, 1], rule), gradients(boxes, [PADDING, 1], rule)
    on_crowd, is_positive = CENTRES[:, 0] < 54, without[:, 4] < 0
    assert (on_crowd & is_positive).any() and without[:, 4].all()
    assert torch.equal(with_crowd, torch.where((on_crowd & ~is_positive)[:, None], 0, without))


def test_a_difficult_object_between_cell_centres_still_spares_the_nearest_cell():
    spared = gradients([[21, 29, 23, 31]], [IGNORED])[:, 4] == 0
    assert CENTRES[spared].tolist() == [[20, 28]]

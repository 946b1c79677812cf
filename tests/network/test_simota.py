import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils._python_dispatch import TorchDispatchMode

from oxherd_models import simota
from oxherd_models.boxes import PADDING, Targets
from oxherd_models.decode import Predictions
from oxherd_models.grid import make_grid
from oxherd_models.loss import yolox_loss
from oxherd_models.simota import BACKGROUND, SimOTA, assign
from oxherd_models.yolox import YOLOX
from tests.network.plain_simota import cell_list, plain_assign, plain_loss_sums

PUBLISHED = [SimOTA("box_and_center", 2.5), SimOTA("center", 1.5)]
WITH_FIXED_SHAPES = [replace(settings, fixed_shapes=True) for settings in PUBLISHED]
both_rules = pytest.mark.parametrize(
    "settings", PUBLISHED + WITH_FIXED_SHAPES, ids=lambda settings: f"{settings.rule}, fixed {settings.fixed_shapes}"
)


def split(raw):
    return Predictions(raw[..., :4], raw[..., 4], raw[..., 5:])


def pad(boxes, labels):
    """With one spare slot, so that padding is always present."""
    spare = max(map(len, labels)) + 1
    boxes = pad_sequence([*boxes, boxes[0].new_zeros(spare, 4)], batch_first=True)
    labels = pad_sequence([*labels, labels[0].new_zeros(spare)], batch_first=True, padding_value=PADDING)
    return Targets(boxes[:-1], labels[:-1])


@pytest.fixture(scope="module")
def cases(shared_data):
    return dict(np.load(shared_data / "reference" / "simota_cases.npz"))


@both_rules
@pytest.mark.parametrize("numbers", [*([n] for n in range(16)), list(range(16))], ids=str)
def test_matches_and_losses_equal_the_published_code(cases, settings, numbers):
    def field(name):
        return [torch.from_numpy(cases[f"{n}/{name}"]) for n in numbers]

    predictions, grid = split(torch.stack(field("raw"))), make_grid(256, 256)
    targets = pad([boxes.float() for boxes in field("boxes")], [labels.long() for labels in field("labels")])
    match = torch.stack(field(f"{settings.rule}/match")).long()
    positives = (match >= 0).sum(1, keepdim=True)
    expected = (torch.stack(field(f"{settings.rule}/loss")) * positives.clamp(min=1)).sum(0) / positives.sum().clamp(
        min=1
    )

    assert torch.equal(assign(predictions, targets, grid, settings), match)
    sums = yolox_loss(predictions, targets, grid, settings, box_weight=5, l1_weight=1)
    torch.testing.assert_close(torch.stack(sums[:4]) / sums.positives.clamp(min=1), expected.float(), rtol=1e-4, atol=0)


def random_boxes(rng, count, height, width):
    sizes = np.exp(rng.uniform(np.log(0.5), np.log(max(height, width)), (count, 2)))
    corners = rng.uniform(0, 1, (count, 2)) * (width, height) - sizes / 2
    boxes = np.hstack([corners, corners + sizes])
    # Whole-pixel boxes put edges and centres exactly on cell centres, where < and <= differ.
    whole = np.hstack([np.floor(corners), np.ceil(corners + sizes)])
    return torch.from_numpy(np.where(rng.random((count, 1)) < 0.5, whole, boxes))


@pytest.mark.parametrize("seed", range(60))
def test_batched_code_equals_the_five_plain_steps(seed, monkeypatch):
    """In float64, where γ does not round neighbouring costs into ties."""
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(simota, "BOXES_PER_BLOCK", int(rng.choice([3, 128])))
    height, width = (int(side) for side in 32 * rng.integers(1, 4, 2))
    class_count, box_weight = int(rng.integers(1, 5)), rng.uniform(1, 10)
    settings = SimOTA(
        rule=PUBLISHED[seed % 2].rule,
        center_radius=float(rng.choice([rng.uniform(0.2, 4), 0.5, 1.0, 1.5, 2.5])),
        iou_weight=rng.uniform(0, 8),
        top_k=int(rng.integers(1, 30)),
    )
    cells, counts = cell_list(height, width), [0, 1, *rng.integers(0, 14, 2)]
    raw = torch.from_numpy(rng.normal(0, 1, (len(counts), len(cells), 5 + class_count)))
    raw[..., 2:4] += rng.uniform(0, 1.5)
    boxes = [random_boxes(rng, count, height, width) for count in counts]
    labels = [torch.from_numpy(rng.integers(0, class_count, count)) for count in counts]

    images = [(r.tolist(), b.tolist(), c.tolist(), cells) for r, b, c in zip(raw, boxes, labels, strict=True)]
    matches = [plain_assign(*image, settings) for image in images]
    sums = np.sum([plain_loss_sums(*image, match, box_weight) for image, match in zip(images, matches, strict=True)], 0)

    batch = split(raw), pad(boxes, labels), make_grid(height, width)
    assert assign(*batch, settings).tolist() == assign(*batch, replace(settings, fixed_shapes=True)).tolist() == matches
    np.testing.assert_allclose(torch.stack(yolox_loss(*batch, settings, box_weight, l1_weight=1)), sums, rtol=1e-7)


class OperationCount(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.operations[str(operation)] += 1
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("settings", WITH_FIXED_SHAPES, ids=lambda settings: settings.rule)
def test_nothing_is_read_back_and_operations_do_not_grow_with_boxes(settings):
    grid = make_grid(128, 128, "meta")

    def operations(images, boxes):
        with torch.device("meta"):
            model = YOLOX("nano", 80)
            predictions = model(torch.empty(images, 3, 128, 128, dtype=torch.uint8))
            targets = Targets(torch.empty(images, boxes, 4), torch.empty(images, boxes, dtype=torch.long))
        with OperationCount() as count:
            yolox_loss(predictions, targets, grid, settings, 5, 1).total.backward()
        assert all(parameter.grad is not None for parameter in model.parameters())
        return count.operations.total()

    assert operations(2, 100) <= operations(2, 3) == operations(2, 2) <= operations(2, 1)
    assert operations(2, 20) == operations(2, 100) == operations(16, 100)


@both_rules
@pytest.mark.parametrize(
    ("boxes", "positives"),
    [([], 0), ([[9, 9, 11, 11], [41, 17, 43, 19]], 2), ([[20, 20, 20, 20], [40, 9, 40, 50]], 2)],
    ids=["no boxes", "2-pixel boxes", "zero-size boxes"],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_awkward_batches_give_every_output_a_finite_gradient(settings, boxes, positives, dtype):
    raw = torch.randn(1, 84, 8, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()
    targets = pad([torch.tensor(boxes, dtype=dtype).reshape(-1, 4)], [torch.zeros(len(boxes), dtype=torch.long)])
    predictions = split(raw)

    sums = yolox_loss(predictions, targets, make_grid(64, 64), settings, 5, 1)

    assert sums.total.dtype == torch.float32 and sums.total.isfinite()
    assert sums.positives == positives
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(sums.total, predictions))


@both_rules
@pytest.mark.parametrize("logit", [-1e4, 1e4])
def test_saturated_outputs_still_match_and_stay_finite(settings, logit):
    raw = torch.full((1, 84, 8), logit, requires_grad=True)
    targets = pad([torch.tensor([[8.0, 8, 40, 40]])], [torch.tensor([1])])
    sums = yolox_loss(split(raw), targets, make_grid(64, 64), settings, 5, 1)
    sums.total.backward()
    assert sums.positives == 1 and sums.total.isfinite() and raw.grad.isfinite().all()


def test_boxes_large_enough_to_overflow_float16_areas_lose_nothing():
    raw = torch.randn(1, 8400, 6, generator=torch.Generator().manual_seed(0)).half()
    boxes, labels, grid = torch.tensor([[[0.0, 0, 640, 640]]]), torch.tensor([[0]]), make_grid(640, 640)
    half, full = (
        yolox_loss(split(raw.to(dtype)), Targets(boxes.to(dtype), labels), grid, SimOTA(), 5, 1).total
        for dtype in (torch.float16, torch.float32)
    )
    assert half == full


def test_a_box_between_cell_centres_gets_a_cell_beside_it():
    raw = torch.zeros(1, 336, 6)
    raw[0, 15, 4:] = 9  # a confident cell in the far corner, which a second box makes a candidate
    targets = Targets(torch.tensor([[[6.0, 102, 9, 105], [100, 0, 128, 28]]]), torch.tensor([[0, 0]]))
    raw[0, :, 2:4] = -20  # no overlap to steer the choice
    grid = make_grid(128, 128)
    (cell,) = grid.cells[assign(split(raw), targets, grid, SimOTA())[0] == 0]
    assert (((cell[:2] + 0.5) * cell[2] - torch.tensor([7.5, 103.5])).abs() < 2.5 * cell[2]).all()


def test_a_radius_too_small_to_reach_a_cell_leaves_the_box_unmatched():
    targets = Targets(torch.tensor([[[0.0, 0, 2, 2]]]), torch.tensor([[0]]))
    match = assign(split(torch.zeros(1, 84, 6)), targets, make_grid(64, 64), SimOTA("center", 0.1))
    assert (match == BACKGROUND).all()


CROWD = """
import resource, torch
from oxherd_models.boxes import Targets
from oxherd_models.decode import Predictions
from oxherd_models.grid import make_grid
from oxherd_models.loss import yolox_loss
from oxherd_models.simota import SimOTA

corners = torch.cartesian_prod(torch.arange(50) * 12.0, torch.arange(40) * 16.0)
targets = Targets(torch.cat([corners, corners + 9], 1).expand(4, -1, -1), torch.zeros(4, 2000, dtype=torch.long))
predictions = Predictions(torch.full((4, 8400, 4), 0.3), torch.zeros(4, 8400), torch.zeros(4, 8400, 80))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
sums = yolox_loss(predictions, targets, make_grid(640, 640), SimOTA(), 5, 1)
print(int(sums.positives), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in Linux's units")
def test_2000_boxes_an_image_are_all_assigned_in_bounded_memory():
    positives, peak_bytes = map(int, subprocess.check_output([sys.executable, "-c", CROWD]).split())
    assert positives == 4 * 2000
    assert peak_bytes < 2 * (4 * 2000 * 8400 * 4)  # pricing all boxes at once needs about six tensors of this size

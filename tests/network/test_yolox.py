import json

import pytest
import torch
from torch import nn

from oxherd_models.blocks import SPP, Conv, Focus
from oxherd_models.decode import decode_boxes, encode_boxes
from oxherd_models.grid import make_grid
from oxherd_models.sizes import SIZES
from oxherd_models.yolox import YOLOX

PARAMETERS = {"nano": 912_159, "tiny": 5_055_855, "s": 8_968_255, "m": 25_326_495, "l": 54_208_895, "x": 99_071_455}


@pytest.mark.parametrize("size", SIZES)
def test_every_size_has_the_published_parameter_count_and_one_prediction_a_cell(size):
    with torch.device("meta"):
        model = YOLOX(size, 80)
        predictions = model(torch.empty(2, 3, 64, 96, dtype=torch.uint8))
    cells = len(make_grid(64, 96).cells)
    assert sum(parameter.numel() for parameter in model.parameters()) == PARAMETERS[size]
    assert [output.shape for output in predictions] == [(2, cells, 4), (2, cells), (2, cells, 80)]


@pytest.mark.parametrize("size", SIZES)
def test_keys_and_shapes_are_megviis(shared_data, size):
    published = json.loads((shared_data / "reference" / "checkpoint_shapes.json").read_text())[size]
    with torch.device("meta"):
        assert {key: list(tensor.shape) for key, tensor in YOLOX(size, 80).state_dict().items()} == published


def test_focus_stacks_the_four_offsets_in_megviis_order():
    images, focus = torch.randint(256, (2, 3, 8, 12), dtype=torch.uint8), Focus(4).eval()
    offsets = [images[..., y::2, x::2] for y, x in [(0, 0), (1, 0), (0, 1), (1, 1)]]
    torch.testing.assert_close(focus(images), focus.conv(torch.cat(offsets, 1).float()), atol=1e-3, rtol=1e-4)


def test_repeated_pooling_equals_windows_of_5_9_and_13():
    spp, x = SPP(8).eval(), torch.randn(1, 8, 20, 20)
    reduced = spp.conv1(x)
    pools = [nn.functional.max_pool2d(reduced, side, 1, side // 2) for side in (5, 9, 13)]
    torch.testing.assert_close(spp(x), spp.conv2(torch.cat([reduced, *pools], 1)))


@pytest.mark.parametrize("groups", [1, 6])
def test_folded_batch_norm_gives_the_same_outputs_and_gradients(groups):
    layer, x = Conv(6, 6, 3, stride=2, groups=groups).double().eval(), torch.randn(2, 6, 9, 9).double()
    for tensor in (layer.bn.weight, layer.bn.bias, layer.bn.running_mean, layer.bn.running_var):
        nn.init.uniform_(tensor, 0.01, 2)
    folded, unfolded = layer(x), nn.functional.silu(layer.bn(layer.conv(x)))
    torch.testing.assert_close(folded, unfolded)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), list(layer.parameters())) for y in (folded, unfolded)))


def test_an_untrained_head_gives_everything_a_probability_of_one_percent():
    predictions = YOLOX("nano", 3).eval()(torch.zeros(1, 3, 64, 64))
    for logits in (predictions.objectness, predictions.classes):
        torch.testing.assert_close(logits.sigmoid(), torch.full_like(logits, 0.01))


def test_offsets_are_in_strides_from_the_cells_corner():
    cell, box = torch.tensor([2.0, 1, 16]), torch.tensor([32.0, 0, 48, 48])
    offsets = torch.tensor([0.5, 0.5, 0, torch.tensor(3.0).log()])
    torch.testing.assert_close(decode_boxes(offsets, cell), box)
    torch.testing.assert_close(encode_boxes(box, cell), offsets)

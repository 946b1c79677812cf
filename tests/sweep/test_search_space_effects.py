import pytest
import torch

from oxherd.api.sweep_inputs import open_sweep_inputs
from oxherd.config.keys import as_settings
from oxherd.config.resolve import resolve
from oxherd.config.space import built_in_space
from oxherd.config.sweep_options import SweepOptions
from oxherd.training.state import State
from oxherd.training.step import Stepper
from tests.training.runs import ALONE, first_batches

KEYS = list(built_in_space(resolve({}, 100)))


@pytest.fixture(scope="module")
def inputs(shapes, tmp_path_factory):
    settings = {"weights": "none", "image_size": 64, "augment.mixup_prob": 0.3}
    storage = tmp_path_factory.mktemp("runs")
    return open_sweep_inputs(settings | {"data": shapes.location, "storage": storage}, SweepOptions())


def weights_after_one_step(inputs, changes):
    job = inputs.job(changes)
    assert as_settings(job.config).items() >= changes.items()  # no recipe overrides a sampled value
    state = State(job, ALONE.device)
    Stepper(state, ALONE)(first_batches(state), 1.0, plain=False)
    return torch.cat([parameter.flatten() for parameter in state.network.parameters()])


@pytest.mark.parametrize("key", KEYS)
def test_both_ends_of_every_built_in_range_give_different_weights(inputs, key):
    low, high = inputs.space[key].values
    assert not torch.equal(weights_after_one_step(inputs, {key: low}), weights_after_one_step(inputs, {key: high}))


def test_equal_settings_give_equal_weights(inputs):
    assert torch.equal(weights_after_one_step(inputs, {}), weights_after_one_step(inputs, {}))

from itertools import combinations

import pytest
import torch

from oxherd.api.sweep_inputs import open_sweep_inputs
from oxherd.config.built_in_space import built_in_space
from oxherd.config.keys import as_settings
from oxherd.config.resolve import resolve
from oxherd.config.space import settings_at
from oxherd.config.sweep_options import SweepOptions
from oxherd.training.state import State
from oxherd.training.step import Stepper
from tests.training.runs import ALONE, first_batches

SPACE = built_in_space(resolve({}, 100))


@pytest.fixture(scope="module")
def inputs(shapes, tmp_path_factory):
    settings = {"weights": "none", "image_size": 64}
    storage = tmp_path_factory.mktemp("runs")
    return open_sweep_inputs(settings | {"data": shapes.location, "storage": storage}, SweepOptions())


def weights_after_one_step(inputs, changes):
    job = inputs.job(changes)
    assert as_settings(job.config).items() >= changes.items()  # no recipe overrides a sampled value
    state = State(job, ALONE.device)
    Stepper(state, ALONE)(first_batches(state), 1.0, plain=False)
    return torch.cat([parameter.flatten() for parameter in state.network.parameters()])


@pytest.mark.parametrize("name", SPACE)
def test_both_ends_of_every_built_in_range_and_all_choices_give_different_weights(inputs, name):
    weights = [weights_after_one_step(inputs, settings_at(SPACE, {name: value})) for value in SPACE[name].values]
    assert not any(torch.equal(*pair) for pair in combinations(weights, 2))


def test_equal_settings_give_equal_weights(inputs):
    assert torch.equal(weights_after_one_step(inputs, {}), weights_after_one_step(inputs, {}))

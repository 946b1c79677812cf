import pytest
import torch

from oxherd.config.resolve import resolve
from oxherd.training.batch_norm import SharedBatchNorm, fixes_statistics, shares_statistics
from oxherd.training.schedule import Schedule
from oxherd.training.world import World
from tests.training.runs import ALONE, after_step, run


@pytest.mark.parametrize(
    ("device", "workers", "accumulate", "shares", "fixes"),
    [
        ("cuda", 2, 1, False, False),
        ("cuda", 4, 1, True, False),
        ("cuda", 2, 4, True, True),
        ("cpu", 8, 1, True, False),
        ("cpu", 4, 1, False, True),
        ("cpu", 1, 2, False, False),
        ("cpu", 1, 4, False, True),
    ],
)
def test_only_passes_of_under_eight_images_are_treated_differently(device, workers, accumulate, shares, fixes):
    config, world = resolve({"optim.accumulate": accumulate}, 100), World(0, workers, torch.device(device))
    schedule = Schedule(config, 160, accumulate)
    assert (shares_statistics(schedule, world), fixes_statistics(schedule, world, 299)) == (shares, fixes)


@pytest.mark.parametrize(
    ("settings", "steps", "first_fixed"),
    [
        ({}, 200, 100),
        ({}, 2000, 1500),
        ({}, 10_000, 9000),
        ({"optim.name": "sgd"}, 200, 192),  # where the rate has fallen to a tenth
        ({"optim.lr": 0.012}, 200, 177),  # to a quarter
        ({"optim.lr": 0.003, "batch_size": 2, "optim.accumulate": 1}, 200, 177),
    ],
)
def test_statistics_are_fixed_only_late_and_at_a_rate_that_is_stable_without_them(settings, steps, first_fixed):
    config = resolve({"epochs": 1, "optim.accumulate": 8} | settings, 100)
    schedule = Schedule(config, steps * config.batch_size, config.optim.accumulate)
    assert [step for step in range(steps) if fixes_statistics(schedule, ALONE, step)] == list(range(first_fixed, steps))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_shared_layer_computes_what_torchs_does_with_the_same_tensors(dtype):
    x, incoming = torch.randn(2, 3, 5, 4, 4, generator=torch.Generator().manual_seed(0)).to(dtype)
    x, plain = (3 * x + 2).requires_grad_(), torch.nn.BatchNorm2d(5, momentum=1.0)
    shared = SharedBatchNorm(plain, ALONE)
    assert shared.weight is plain.weight and shared.running_var is plain.running_var

    def results(layer):
        y = layer(x)
        return y, *torch.autograd.grad(y, [x, layer.weight, layer.bias], incoming), layer.running_var.clone()

    torch.testing.assert_close(results(shared), results(plain), atol=torch.finfo(dtype).eps * 2 + 1e-5, rtol=1e-4)


def test_small_passes_end_the_run_on_the_running_statistics_and_resume_exactly(make_job):
    def job(folder):
        return make_job(folder, optim={"accumulate": 2, "lr": 2e-3})  # six steps

    halfway, _ = run(job("broken"), until=after_step(3))
    a_step_later, _ = run(job("broken"), until=after_step(4))
    (resumed, _), (unbroken, _) = run(job("broken")), run(job("unbroken"))

    torch.testing.assert_close(resumed.tensors(), unbroken.tensors(), rtol=0, atol=0)
    before, *later = (state.network.head.stems[0].bn for state in (halfway, a_step_later, unbroken))
    assert before.training and before.running_mean.any()
    for norm in later:
        assert torch.equal(norm.running_mean, before.running_mean) and not torch.equal(norm.weight, before.weight)

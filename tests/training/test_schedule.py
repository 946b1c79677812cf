import pytest

from oxherd.config.resolve import resolve
from oxherd.training.schedule import Schedule


def schedule(images, **settings):
    return Schedule(config := resolve(settings, images), images, config.optim.accumulate)


def test_the_papers_rate_warms_quadratically_falls_by_cosine_and_holds_through_the_plain_phase():
    paper = schedule(6400, recipe="paper", model="s")  # 100 steps an epoch
    assert paper.steps == 30_000
    expected = {249: 0.25, 499: 1, 14_500: 0.525, 28_500: 0.05, 29_999: 0.05}
    assert {step: paper.lr_scale(step) for step in expected} == pytest.approx(expected)
    assert (paper.is_plain(28_499), paper.is_plain(28_500)) == (False, True)


def test_the_linear_rate_is_flat_to_halfway():
    linear = schedule(160, epochs=10, **{"optim.warmup_steps": 10, "optim.final_lr_scale": 0})
    assert [linear.lr_scale(step) for step in (4, 9, 50, 75, 99)] == pytest.approx([0.5, 1, 1, 0.5, 0.02])


def test_the_input_size_holds_for_ten_steps_and_covers_its_range():
    sizes = [schedule(6400, recipe="paper", model="s").input_size(step) for step in range(0, 1000, 5)]
    assert sizes[::2] == sizes[1::2]
    assert set(sizes) == set(range(480, 801, 32))


@pytest.mark.parametrize(("images", "batch_size"), [(205, 8), (16, 16), (5, 16), (1, 4)])
def test_every_image_is_reached_and_the_last_step_is_evaluated(images, batch_size):
    plan = schedule(images, batch_size=batch_size, epochs=7)
    assert 0 <= plan.steps * batch_size - 7 * images < batch_size
    assert plan.ends_epoch(plan.steps, every=100) and plan.epochs_after(plan.steps) == 7
    assert sum(plan.ends_epoch(done) for done in range(1, plan.steps + 1)) == min(7, plan.steps)

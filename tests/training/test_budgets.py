"""`--minutes` and `--latency-ms`. The clock and the latencies are given, so nothing here is timed."""

from itertools import pairwise

import pytest

from oxherd import OxherdError
from oxherd.api.inputs import open_job
from oxherd.config.keys import as_settings, settings_yaml
from oxherd.config.resolve import chosen_for_a_sweep, chosen_settings
from oxherd.training import clock, loop, meter
from oxherd.training.budgets import within_latency
from oxherd.training.events import Evaluated, Finished, Replanned, Stepped
from oxherd.training.run_record import RunRecord
from oxherd.training.step import Stepper
from tests.training.runs import ALONE, after_step, in_workers, of_kind, run


class SimulatedTime:
    """Only steps and evaluations take any."""

    def __init__(self, patch, step_seconds, evaluation_seconds=1.0):
        self.now, self.plain = 0.0, []
        take_step, evaluate = Stepper.__call__, loop.evaluate

        def timed_step(stepper, batches, lr_scale, plain):
            self.now += step_seconds(len(self.plain))
            self.plain.append(plain)
            return take_step(stepper, batches, lr_scale, plain)

        def timed_evaluation(*arguments):
            self.now += evaluation_seconds
            return evaluate(*arguments)

        patch.setattr(Stepper, "__call__", timed_step)
        patch.setattr(loop, "evaluate", timed_evaluation)
        for module in (clock, meter):
            patch.setattr(module, "time", self)

    def time(self):
        return self.now

    monotonic = perf_counter = time


FOR_A_MINUTE = {"minutes": 1, "recipe": "finetune", "optim.freeze": "neck", "evaluate.every": 3}


@pytest.mark.parametrize(
    ("guessed_epochs", "step_seconds"),
    [
        (3, lambda step: 10 if step == 0 else 2),
        (40, lambda step: 1 if step < 10 else 3),
        (8, lambda step: 3 if step < 6 else 1.5),
    ],
    ids=["a slow first step", "a machine that gets busy", "a machine that gets free"],
)
def test_a_run_ends_on_time_with_its_decay_and_its_plain_phase(make_job, monkeypatch, guessed_epochs, step_seconds):
    time, job = SimulatedTime(monkeypatch, step_seconds), make_job(epochs=guessed_epochs, **FOR_A_MINUTE)
    _, events = run(job)
    assert time.now + clock.SECONDS_TO_PUBLISH == pytest.approx(60, rel=0.06)
    last, (finished,) = of_kind(events, Stepped)[-1], of_kind(events, Finished)
    assert last.metrics["train/lr"] < 0.2 * job.config.optim.lr
    assert last.step == of_kind(events, Replanned)[-1].total_steps == of_kind(events, Evaluated)[-1].step
    assert not finished.stopped_early
    assert sum(before != after for before, after in pairwise(time.plain)) == 1 and time.plain[-1]


def test_a_resumed_run_has_only_the_time_that_was_left(make_job, monkeypatch):
    time, job = SimulatedTime(monkeypatch, lambda step: 2), make_job(epochs=4, **FOR_A_MINUTE)
    run(job, until=after_step(12))
    time.now += 1000
    run(job)
    assert time.now - 1000 + clock.SECONDS_TO_PUBLISH == pytest.approx(60, rel=0.06)


def steps_on_a_clock_of_its_own(job, world):
    with pytest.MonkeyPatch.context() as patch:
        SimulatedTime(patch, lambda step: 5 + 4 * world.rank)
        return run(job, world)[0].progress.steps


@pytest.mark.slow
def test_all_workers_follow_the_leaders_clock(make_job, tmp_path):
    job = make_job(epochs=2, **FOR_A_MINUTE)
    leader, other = in_workers(2, tmp_path, {"steps": (steps_on_a_clock_of_its_own, job, {})})
    assert leader == other == {"steps": steps_on_a_clock_of_its_own(make_job("alone", epochs=2, **FOR_A_MINUTE), ALONE)}


def latency(size, side):
    return 1 + {"nano": 8, "tiny": 30, "s": 50}[size] * (side / 416) ** 2


@pytest.mark.parametrize(
    ("limit", "chosen"),
    [(5, ("nano", 256)), (13, ("nano", 480)), (20, ("nano", 512)), (60, ("tiny", 512)), (999, ("s", 512))],
)
def test_latency_goes_to_the_input_first_and_then_to_the_model(limit, chosen):
    assert within_latency(limit, ["nano", "tiny", "s"], 512, latency) == chosen


@pytest.mark.parametrize(("limit", "side"), [(5, 256), (9, 384), (13, 480)])
def test_a_busy_moment_in_the_first_timing_does_not_shrink_the_input(limit, side):
    slowdowns = iter([3])
    assert within_latency(limit, ["nano"], 640, lambda *sized: next(slowdowns, 1) * latency(*sized)) == ("nano", side)


def test_a_latency_that_nothing_meets_is_refused():
    with pytest.raises(OxherdError, match=r"takes 1\.2 ms on this machine even at 64 px"):
        within_latency(1, ["nano"], 512, latency)


def test_a_continued_run_keeps_what_its_budgets_chose_and_its_config_file_repeats_it(shapes, tmp_path):
    chosen = {"data": shapes.location, "weights": "none", "storage": tmp_path, "name": "x", "minutes": 0.1}
    first = open_job(chosen | {"latency_ms": 1e6, "model": "nano"})
    assert first.config.batch_size == 8
    stored = as_settings(first.config) | {"model": "tiny", "image_size": 96, "epochs": 77, "batch_size": 4}
    RunRecord(settings=stored, fingerprint=shapes.fingerprint).save(first.folder)
    again = open_job(chosen | {"latency_ms": 1e6}).config
    assert (again.model, again.image_size, again.epochs, again.batch_size) == ("tiny", 96, 77, 4)

    (file := tmp_path / "config.yaml").write_text(settings_yaml(stored))
    assert chosen_settings(file, {}).keys() & {"minutes", "epochs", "latency_ms", "image_size"} == {
        "minutes",
        "image_size",
    }


def test_a_budget_is_refused_beside_the_setting_that_it_chooses_and_a_sweep_keeps_its_own_minutes():
    for given in ({"minutes": 1, "epochs": 3}, {"latency_ms": 5, "image_size": 320}):
        with pytest.raises(OxherdError, match="Leave one of them out"):
            chosen_settings(None, given)
    options, baseline = chosen_for_a_sweep(None, {"minutes": 5, "epochs": 3})
    assert options.minutes == 5 and "minutes" not in baseline


def test_a_flag_overrides_its_counterpart_in_the_file(tmp_path):
    (file := tmp_path / "config.yaml").write_text("data: pets\nepochs: 3\nlatency_ms: 5")
    assert chosen_settings(file, {"minutes": 1, "image_size": 64}).keys() == {"data", "minutes", "image_size"}
    assert "epochs" in chosen_for_a_sweep(file, {"minutes": 1})[1]

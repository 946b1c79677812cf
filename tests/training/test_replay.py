"""A recorded step must do all that an ordinary one does, at every later step too."""

import pytest
import torch

from oxherd.training import optimizer
from oxherd.training.batch_norm import fixes_statistics
from oxherd.training.feed import training_batches, with_few_shapes
from oxherd.training.state import State
from oxherd.training.step import Stepper
from tests.training.recorder import CpuRecorder
from tests.training.runs import ALONE, in_workers

pytestmark = pytest.mark.slow

CHANGING = {"optim.ema_decay": 0.9, "optim.ema_ramp_steps": 5, "optim.warmup_steps": 5, "precision": "fp32"}


def trained(job, world=ALONE, recorder=None, steps=None):
    """The state and each step's totals, and the notices."""
    state, schedule, notices = State(job, world.device), job.schedule, []
    take_step, batches = (
        Stepper(state, world, recorder=recorder, tell=notices.append),
        training_batches(state, world),
    )
    totals = []
    for step in range(steps or schedule.steps):
        passes = [with_few_shapes(next(batches)) for _ in range(schedule.passes)]
        totals.append(take_step(passes, schedule.lr_scale(step), schedule.is_plain(step)))
    return state.tensors() | {"totals": torch.stack(totals)}, notices


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_30_replays_through_the_warm_up_and_into_the_last_phase_equal_ordinary_steps(make_job):
    job, recorder = make_job(epochs=10, augment={"mosaic_prob": 0}, **CHANGING), CpuRecorder()
    assert job.schedule.steps == 30 and 5 < job.schedule.first_plain_step < 29
    replayed, notices = trained(job, recorder=recorder)
    assert (recorder.recordings, recorder.replays, notices) == (1, 1 + 30, [])
    assert_identical(replayed, trained(job)[0])


def test_each_shape_and_fixed_statistics_get_a_recording_of_their_own(make_job):
    settings = {"batch_size": 4, "optim.accumulate": 2, "optim.name": "sgd", "optim.final_lr_scale": 0, "seed": 1}
    settings |= {"augment.multiscale_up": 1, "augment.mosaic_prob": 0, "epochs": 2, "optim.freeze": "backbone"}
    job, recorder = (
        make_job(**CHANGING | settings, optim={"schedule": "cosine"}, augment={"plain_epochs": 0.5}),
        CpuRecorder(),
    )
    schedule = job.schedule
    kinds = {(schedule.input_size(step), fixes_statistics(schedule, ALONE, step)) for step in range(schedule.steps)}
    replayed, notices = trained(job, recorder=recorder)
    assert (recorder.recordings, notices) == (len(kinds), []) and len(kinds) == 3
    assert_identical(replayed, trained(job)[0])


class Forgetful(CpuRecorder):
    """Its replays lack one operation."""

    def __init__(self, forgotten):
        super().__init__()
        self._forgotten = forgotten

    def _replay(self, calls, result):
        super()._replay([call for call in calls if self._forgotten not in str(call[0])], result)


class OutOfMemory(CpuRecorder):
    def record(self, work):
        super().record(work)
        raise torch.OutOfMemoryError


@pytest.mark.parametrize(
    ("recorder", "reason"),
    [
        (Forgetful("_fused_adamw_"), "another result than an ordinary step, for network/weight"),
        (Forgetful("_foreach_sub_"), "another result than an ordinary step, for network/weight"),
        (OutOfMemory(), "too much of the GPU's memory"),
    ],
    ids=["no AdamW", "no Muon", "no memory"],
)
def test_a_bad_recording_is_noticed_and_changes_nothing(make_job, recorder, reason):
    job = make_job(**CHANGING)
    tensors, (notice,) = trained(job, recorder=recorder, steps=2)
    assert reason in notice
    assert_identical(tensors, trained(job, steps=2)[0])


def test_a_step_that_cannot_be_recorded_runs_in_the_ordinary_way(make_job, monkeypatch):
    step = optimizer.Optimizer.step
    monkeypatch.setattr(optimizer.Optimizer, "step", lambda self, lr, skip: bool(skip) or step(self, lr, skip))
    job = make_job(optim={"name": "sgd"}, **CHANGING)
    tensors, (notice,) = trained(job, recorder=CpuRecorder(), steps=2)
    assert "could not be recorded" in notice and tensors["totals"].all(0).any()


def replayed_or_not(job, world, gives_up=()):
    return trained(job, world, OutOfMemory() if world.rank in gives_up else CpuRecorder(), steps=3)[0]


def with_ddp(job, world):
    return trained(job, world, steps=3)[0]


def test_two_workers_replay_what_ddp_computes_even_if_one_gives_up(make_job, tmp_path):
    job = make_job(batch_size=8, **CHANGING)
    calls = {
        "ddp": (with_ddp, job, {}),
        "both replay": (replayed_or_not, job, {}),
        "one replays": (replayed_or_not, job, {"gives_up": [1]}),
    }
    leader, other = in_workers(2, tmp_path, calls)
    for results in (leader, other):
        assert_identical(results["both replay"], leader["ddp"])
        assert_identical(results["one replays"], leader["ddp"])

"""Which failures are worth another try. Each is caused for real, in workers that talk through Gloo."""

import os
import signal
from dataclasses import replace
from datetime import timedelta

import pytest
import torch

from oxherd.training import world as worlds
from oxherd.training.events import Stepped
from oxherd.training.outcome import End, with_outcome
from oxherd.training.process import train_as
from tests.training.runs import ALONE, in_workers

pytestmark = pytest.mark.slow


def end_of(job, world, after_a_step=lambda: None):
    def stops_after(event):
        return isinstance(event, Stepped) and after_a_step()

    try:
        *_, outcome = with_outcome(train_as(job, world, stops_after))
    except RuntimeError as error:
        return type(error)
    return outcome.end


def with_a_peer_that_dies(job, world):
    def die():
        torch.save({}, f"{job.folder}/../{world.rank}.pt")
        os._exit(0)

    return end_of(job, world.with_lifeline(), die if world.rank else lambda: None)


def with_a_bug_in_one_worker(job, world):
    worlds.LIFELINE_TIMEOUT = timedelta(seconds=2)
    world = world.with_lifeline()
    if world.rank:
        return end_of(job, world)
    end = end_of(job, world, lambda: torch.zeros(2) @ torch.zeros(3))
    torch.save({"run": end}, f"{job.folder}/../0.pt")
    os._exit(0)


def test_a_peers_death_is_a_loss(make_job, tmp_path):
    (tmp_path / "run").mkdir()
    assert in_workers(2, tmp_path, {"run": (with_a_peer_that_dies, make_job(), {})})[0] == {"run": End.LOST}


def test_a_bug_is_raised_as_it_is_and_only_its_echo_in_the_other_worker_is_a_loss(make_job, tmp_path):
    (tmp_path / "run").mkdir()
    ends = in_workers(2, tmp_path, {"run": (with_a_bug_in_one_worker, make_job(), {})})
    assert ends == [{"run": RuntimeError}, {"run": End.LOST}]


def test_a_loaders_death_is_a_loss(make_job):
    def kill_the_loader():
        for loader in set(torch.multiprocessing.active_children()) - before:
            os.kill(loader.pid, signal.SIGKILL)

    job, before = make_job(epochs=20), set(torch.multiprocessing.active_children())
    assert (
        end_of(replace(job, placement=replace(job.placement, loader_processes=1)), ALONE, kill_the_loader) is End.LOST
    )


@pytest.mark.parametrize(("code", "end"), [(209, End.FAILED), (710, End.FAILED), (214, End.LOST)])
def test_missing_kernels_and_assertions_last_but_a_hardware_fault_is_a_loss(make_job, code, end):
    """Only a GPU can raise these. `tests/gpu` causes a real one."""

    def fail():
        error = torch.AcceleratorError("CUDA error")
        error.error_code = code
        raise error

    assert end_of(make_job(), ALONE, fail) is end


def test_divergence_and_a_storage_that_cannot_be_written_are_told_apart(make_job, tmp_path):
    (tmp_path / "file").touch()
    assert end_of(make_job(epochs=10, optim={"lr": 1e30}), ALONE) is End.DIVERGED
    assert end_of(make_job("file/run"), ALONE) is End.STORAGE_FAILED
    assert end_of(make_job("stopped"), ALONE, lambda: True) is End.STOPPED
    assert end_of(make_job("whole"), ALONE) is End.FINISHED

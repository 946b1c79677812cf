"""Which failures are worth another try."""

import pytest
import torch
from ray.train import WorkerGroupError

from oxherd import OxherdError
from oxherd.cluster.process import WorkerLost, explaining_failures
from oxherd.cluster.worker_group import _cause
from oxherd.config.schema import Config
from oxherd.training.meter import Diverged


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer"), WorkerLost),
        (torch.distributed.DistNetworkError("Connection reset by peer"), WorkerLost),
        (RuntimeError("DataLoader worker (pid 7) is killed by signal: Killed."), WorkerLost),
        (torch.AcceleratorError("CUDA error: uncorrectable ECC error encountered"), WorkerLost),
        (torch.OutOfMemoryError("CUDA out of memory"), OxherdError),
        (RuntimeError("DataLoader worker (pid 7) is killed by signal: Bus error. Out of shared memory"), OxherdError),
        (RuntimeError("Caught RuntimeError in DataLoader worker process 0."), RuntimeError),
        (RuntimeError("shapes cannot be multiplied"), RuntimeError),
        (Diverged("Training diverged"), Diverged),
    ],
)
def test_only_the_loss_of_a_process_or_device_is_retried(raised, expected):
    with pytest.raises(Exception) as caught, explaining_failures(Config()):
        raise raised
    assert caught.type is expected


def test_one_workers_own_error_outranks_the_others_losing_it():
    lost, own = WorkerLost("lost"), OxherdError("disk full")
    assert _cause(WorkerGroupError("", {0: lost, 1: own})) is own
    assert _cause(WorkerGroupError("", {0: lost, 1: lost})) is lost
    assert isinstance(_cause(WorkerGroupError("", {0: lost, 1: KeyError()})), WorkerGroupError)

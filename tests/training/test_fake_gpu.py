"""The CUDA path, as far as it can be followed without a GPU. `tests/gpu` needs one."""

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException

from oxherd.data.sampling.loader import Batch
from oxherd.model import torch_backend
from oxherd.training.checkpoint import Snapshot
from oxherd.training.state import State
from oxherd.training.step import TOTALS, Stepper
from oxherd.training.world import World
from tests.training.fake_gpu import GPU, Transfers, fake_gpu

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch"),
]


def empty_batch(images, boxes):
    return Batch(
        torch.empty(images, 64, 64, 3, dtype=torch.uint8, device=GPU),
        torch.empty(images, boxes, 4, device=GPU),
        torch.empty(images, boxes, dtype=torch.long, device=GPU),
    )


def test_fake_tensors_refuse_mixed_devices_and_host_reads():
    with fake_gpu():
        on_gpu = torch.ones(2, device=GPU)
        with pytest.raises(RuntimeError, match="device"):
            on_gpu + torch.ones(2)
        with pytest.raises(DataDependentOutputException):
            float(on_gpu.sum())
        with Transfers() as transfers:
            on_gpu.cpu()
    assert len(transfers.operations) == 1


@pytest.mark.parametrize(
    ("settings", "boxes"),
    [
        ({"recipe": "finetune", "precision": "bf16", "optim.freeze": "stage1"}, 200),
        ({"recipe": "paper", "precision": "fp16", "assign.rule": "center", "optim.accumulate": 2}, 3),
    ],
    ids=["Muon and bf16", "SGD and fp16"],
)
def test_a_step_moves_nothing_between_host_and_gpu_and_a_checkpoint_moves_once_for_each_type(make_job, settings, boxes):
    job = make_job(**settings)
    with fake_gpu():
        state = State(job, GPU)
        take_step, batches = Stepper(state, World(device=GPU)), [empty_batch(4, boxes)] * job.schedule.passes
        with Transfers() as in_the_step:
            totals = take_step(batches, 0.5, plain=True)
        with Transfers() as in_saving:
            saved = Snapshot.of(state).tensors
    assert (totals.device, totals.shape, in_the_step.operations) == (GPU, (len(TOTALS),), [])
    assert {tensor.device for tensor in state.tensors().values()} == {GPU}
    assert saved.keys() == state.tensors().keys() and all(tensor.is_cpu for tensor in saved.values())
    assert len(in_saving.operations) == len({tensor.dtype for tensor in saved.values()})


def test_prediction_sends_the_images_to_the_gpu_and_nothing_else_either_way_until_nms(make_job, monkeypatch):
    """NMS must count the boxes, so it is tested on real values, in `tests/model`."""
    job, given_to_nms = make_job(), []
    monkeypatch.setattr(torch_backend, "suppress_on_device", lambda decoded, *settings: given_to_nms.extend(decoded))
    with fake_gpu():
        model = State(job, GPU).model().changed({"average_boxes": False})
        with Transfers() as transfers:
            torch_backend.torch_backend(model, GPU)(np.zeros((2, 64, 64, 3), np.uint8), 0.5)
    assert len(transfers.operations) == 1
    assert [(output.device, len(output)) for output in given_to_nms] == [(GPU, 2)] * 3

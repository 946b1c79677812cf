"""What only a real GPU can show. These need neither Ray nor MLflow."""

from dataclasses import replace

import pytest
import torch

from oxherd.training import replay
from oxherd.training.events import Evaluated, Finished, Notice, Stepped
from oxherd.training.optimizer import Optimizer
from oxherd.training.outcome import End, with_outcome
from oxherd.training.placement import Placement
from oxherd.training.process import train_as
from oxherd.training.world import World
from tests.training.runs import after_step, in_workers, of_kind, run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = World(device=torch.device("cuda:0"))


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.fixture
def replays(monkeypatch):
    counted, original = [], replay._Recording.replay
    monkeypatch.setattr(replay._Recording, "replay", lambda self: counted.append(1) or original(self))
    return counted


def assert_same_weights(actual, expected):
    for key in ("network/head.stems.0.conv.weight", "average/head.stems.0.bn.running_var"):
        assert (actual[key] - expected[key]).norm() <= 1e-3 * expected[key].norm()


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": "finetune", "optim.freeze": "stage1"},
        {"recipe": "paper", "precision": "fp16", "optim.accumulate": 2, "assign.rule": "center"},
    ],
    ids=["Muon and bf16", "SGD, fp16 and many sizes"],
)
def test_a_replayed_run_that_is_resumed_ends_like_an_ordinary_one(make_job, replays, settings):
    settings = settings | {"epochs": 10}
    expected, _ = run(make_job("ordinary", cuda_graphs=False, **settings), GPU)
    assert not replays
    run(make_job(**settings), GPU, until=after_step(11))
    actual, events = run(make_job(**settings), GPU)
    assert of_kind(events, Notice) == [] and of_kind(events, Evaluated) and len(replays) > 20
    assert_same_weights(actual.tensors(), expected.tensors())


def in_a_worker(job, world):
    torch.backends.cudnn.deterministic = True
    state, events = run(job, replace(world, device=GPU.device))
    return {key: tensor.cpu() for key, tensor in state.tensors().items()}, of_kind(events, Notice)


def test_two_workers_on_one_gpu_replay_what_ddp_computes(make_job, tmp_path):
    settings = {"batch_size": 16, "epochs": 4, "optim.ema_decay": 0.9}
    calls = {
        "ddp": (in_a_worker, make_job("ddp", cuda_graphs=False, **settings), {}),
        "replayed": (in_a_worker, make_job(**settings), {}),
    }
    leader, other = in_workers(2, tmp_path, calls)
    assert leader["replayed"][1] == []
    torch.testing.assert_close(leader["replayed"][0], other["replayed"][0], rtol=0, atol=0)
    assert_same_weights(leader["replayed"][0], leader["ddp"][0])


def test_a_share_too_small_for_graphs_gets_a_notice_and_a_finished_run_gives_its_memory_back(make_job):
    job = replace(make_job(image_size=416), placement=Placement("cuda", gpu_share=0.001))
    most, events = 0, []
    for event in train_as(job, GPU, lambda event: False):
        most, events = max(most, torch.cuda.memory_reserved()), [*events, event]
    (notice,) = of_kind(events, Notice)
    assert "memory" in notice.text and of_kind(events, Finished)
    assert torch.cuda.memory_reserved() < most / 2


def with_a_host_read(job, world):
    step = Optimizer.step
    Optimizer.step = lambda self, lr_scale, skip: step(self, lr_scale * skip.item() + lr_scale, skip)
    events = list(with_outcome(train_as(job, GPU, lambda event: False)))
    torch.empty(2**30, dtype=torch.uint8, device=GPU.device)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < 2**30
    return events


def with_an_assertion(job, world):
    def read_past_the_end(event):
        if isinstance(event, Stepped):
            torch.zeros(1, device=GPU.device)[torch.tensor([5], device=GPU.device)].cpu()

    return list(with_outcome(train_as(job, GPU, read_past_the_end)))[-1]


def test_a_failed_recording_is_survived_and_an_assertion_in_a_kernel_is_not_tried_again(make_job, tmp_path):
    calls = {"read": (with_a_host_read, make_job("read"), {}), "assertion": (with_an_assertion, make_job(), {})}
    (results,) = in_workers(1, tmp_path, calls)
    (notice,) = of_kind(results["read"], Notice)
    assert "could not be recorded" in notice.text and results["read"][-1].end is End.FINISHED
    assert results["assertion"].end is End.FAILED and "CUDA_LAUNCH_BLOCKING" in results["assertion"].error

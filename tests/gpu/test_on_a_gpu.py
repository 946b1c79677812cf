"""What only a real GPU can show. These need neither Ray nor MLflow."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from oxherd.evaluation.scoring import detect_in_split
from oxherd.model.detector import Detector
from oxherd.training import replay
from oxherd.training.batch_size import fitting_batch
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


@pytest.mark.parametrize(
    ("model", "precision", "gigabytes"), [("nano", "fp32", 4), ("s", "bf16", 8), ("x", "bf16", 16)]
)
def test_the_automatic_batch_fits_the_memory_and_uses_a_fair_part_of_it(make_job, model, precision, gigabytes):
    settings = {"model": model, "precision": precision, "image_size": 640, "cuda_graphs": False, "compile": "never"}
    batch = fitting_batch(make_job(**settings).config, 3, 100_000, memory := gigabytes << 30)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    run(make_job(batch_size=batch, epochs=6, **settings), GPU, until=after_step(3))
    assert memory / 5 < torch.cuda.max_memory_reserved() < memory


@pytest.mark.parametrize("tile", [0, 96])
def test_a_trained_model_finds_the_same_averaged_boxes_as_on_a_cpu(make_job, shapes, tile):
    settings = {"image_size": 96, "tile": tile, "epochs": 30 if tile else 150, "evaluate.every": 150}
    model = run(make_job(**settings), GPU)[0].model()
    assert model.info.average_boxes and model.info.tile == tile
    on_cpu, on_gpu = (
        list(detect_in_split(Detector(model, device), shapes.split("train"), shapes.classes, range(8), 0.1))
        for device in ("cpu", GPU.device)
    )
    expected, actual = (np.concatenate([image.boxes for image in images]) for images in (on_cpu, on_gpu))
    assert len(expected) >= 8
    np.testing.assert_allclose(actual, expected, atol=0.05)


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

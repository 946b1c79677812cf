import pytest
import torch

from oxherd.data.demo import write_demo_dataset
from oxherd.data.ingest.preparation import prepare
from oxherd.model.folder import Model
from oxherd.model.megvii import read_megvii_checkpoint
from oxherd.training.events import Evaluated
from oxherd.training.loop import evaluate
from oxherd.training.state import State
from oxherd.training.step import Stepper
from tests.training.runs import ALONE, final_tensors_and_events, first_batches, gradients, in_workers, of_kind

pytestmark = pytest.mark.slow


def with_working_statistics(job):
    """Random weights whose frozen BatchNorm passes a signal, as trained ones do."""
    network = State(job, ALONE.device).network
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    network(torch.randint(256, (8, 3, 64, 64), generator=torch.Generator().manual_seed(0)))
    return Model(job.model_info(0, {}), network.state_dict())


def assert_same_gradients(actual, expected):
    assert expected.norm() > 0
    assert (actual - expected).norm() <= 1e-5 * expected.norm()


def step_with_live_statistics(job, world=ALONE):
    """The first step's gradients, and what BatchNorm measured."""
    state = State(job, world.device)
    _, statistics = Stepper(state, world).backward(first_batches(state, world), l1_weight=1.0)
    return torch.cat([gradient.flatten() for gradient in state.optimizer.gradients]), statistics


def test_two_workers_compute_what_one_does(make_job, tmp_path):
    frozen = {"pretrained": with_working_statistics(make_job()), "optim.freeze_batch_norm": True, "precision": "fp32"}
    live = {"precision": "fp32", "optim.freeze": "backbone", "pretrained": frozen["pretrained"]}
    calls = {
        "gradients": (gradients, make_job(**frozen), {}),
        "accumulated": (gradients, make_job(**frozen, optim={"accumulate": 2}), {}),
        "one has no boxes": (gradients, make_job(**frozen), {"without_boxes": [1]}),
        "none has boxes": (gradients, make_job(**frozen), {"without_boxes": [0, 1]}),
        "two images each": (step_with_live_statistics, make_job(batch_size=4, **live), {}),
        "whole run": (final_tensors_and_events, make_job(optim={"ema_decay": 0.9}), {}),
    }
    leader, other = in_workers(2, tmp_path, calls)

    for name in ("gradients", "one has no boxes", "none has boxes"):
        function, job, keywords = calls[name]
        assert_same_gradients(leader[name], function(job, **keywords))
    assert_same_gradients(leader["accumulated"], leader["gradients"])
    for shared, alone in zip(
        leader["two images each"], step_with_live_statistics(calls["two images each"][1]), strict=True
    ):
        assert (shared - alone).norm() <= 1e-3 * alone.norm()
    # Including BatchNorm's statistics, so that the leader's checkpoint is everyone's.
    torch.testing.assert_close(leader["whole run"][0], other["whole run"][0], rtol=0, atol=0)
    assert of_kind(leader["whole run"][1], Evaluated) == of_kind(other["whole run"][1], Evaluated) != []


def scores(job, world=ALONE):
    analysis = evaluate(State(job, world.device), world)
    return analysis and analysis.scores


def test_more_workers_than_images_give_the_same_metrics(make_job, reference_weights, tmp_path):
    source = write_demo_dataset(tmp_path / "source", train_images=3, val_images=2)
    job = make_job(
        dataset=prepare(str(source), str(tmp_path / "prepared")),
        pretrained=read_megvii_checkpoint(reference_weights),
        image_size=192,
        evaluate={"score_threshold": 0},
    )
    expected = scores(job)
    assert expected.metrics["AP"] > 0
    assert [result["scores"] for result in in_workers(3, tmp_path, {"scores": (scores, job, {})})] == [
        expected,
        None,
        None,
    ]

"""What makes a step fast must not change what it computes."""

import pytest
import torch
from torch._dynamo.testing import CompileCounter

from oxherd.api.inputs import open_job, with_batch
from oxherd.api.sweep_inputs import open_sweep_inputs
from oxherd.config.resolve import resolve
from oxherd.config.sweep_options import SweepOptions
from oxherd.training import step
from oxherd.training.acceleration import repays_compiling
from oxherd.training.batch_size import _bytes_needed, fitting_batch
from oxherd.training.feed import training_batches, with_few_shapes
from oxherd.training.network import starting_network
from oxherd.training.run_record import RunRecord
from oxherd.training.schedule import Schedule
from oxherd.training.state import State
from oxherd.training.world import World
from oxherd_models.boxes import Targets
from oxherd_models.grid import make_grid
from oxherd_models.loss import yolox_loss
from oxherd_models.simota import SimOTA
from tests.training.runs import ALONE, first_batches

GPU = World(device=torch.device("cuda"))


def loss_of(network, batch, grid, simota):
    predictions = network(batch.images.permute(0, 3, 1, 2))
    return yolox_loss(predictions, Targets(batch.boxes, batch.labels), grid, simota, 5, 1).total


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["box_and_center", "center"])
def test_the_network_and_its_loss_are_one_graph(make_job, rule):
    state, counter = State(make_job(), ALONE.device), CompileCounter()
    arguments = state.network, *first_batches(state), make_grid(64, 64), SimOTA(rule)
    torch._dynamo.reset()
    loss = torch.compile(loss_of, backend=counter, fullgraph=True, dynamic=False)(*arguments)
    assert counter.frame_count == 1 and counter.op_count > 300
    torch.testing.assert_close(loss, loss_of(*arguments))


@pytest.mark.slow
def test_a_compiled_run_has_a_graph_for_each_shape_and_not_for_each_step(make_job, monkeypatch):
    counter, compile_ = CompileCounter(), torch.compile
    monkeypatch.setattr(torch, "compile", lambda part, **options: compile_(part, backend=counter, **options))
    torch._dynamo.reset()
    state = State(make_job(epochs=3, **{"augment.plain_epochs": 0}), ALONE.device)
    stepper, batches = (
        step.Stepper(state, ALONE, compiled=True),
        list(training_batches(state, Schedule(state.job.config, 24), ALONE)),
    )
    for number, batch in enumerate(batches):
        stepper([batch], 1 / (1 + number), plain=False)
    padded = {with_few_shapes(batch).labels.shape for batch in batches}
    assert counter.frame_count == 1 + len(padded) and len(padded) < len({batch.labels.shape for batch in batches})


def test_padding_the_boxes_leaves_the_loss_alone(make_job):
    state = State(make_job(), ALONE.device)
    (batch,) = first_batches(state)
    padded = with_few_shapes(batch)
    assert batch.labels.shape[1] < padded.labels.shape[1] in (16, 32)
    torch.testing.assert_close(*(loss_of(state.network, each, make_grid(64, 64), SimOTA()) for each in (batch, padded)))


def test_only_a_long_run_on_a_gpu_is_compiled():
    config = resolve({"model": "s", "batch_size": 64})
    multiscale = resolve({"model": "s", "batch_size": 64, "recipe": "paper"})
    assert repays_compiling(config, 20_000, GPU) and repays_compiling(multiscale, 500_000, GPU)
    assert not repays_compiling(config, 500, GPU) and not repays_compiling(multiscale, 20_000, GPU)
    assert not repays_compiling(config, 10**7, ALONE) and repays_compiling(resolve({"compile": "always"}), 1, ALONE)


def test_the_memory_that_an_image_is_thought_to_need_covers_what_autograd_really_keeps():
    config, kept = resolve({"weights": "none", "image_size": 128, "precision": "fp32"}), {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        predictions = starting_network(config, ["a"], None)(torch.zeros(16, 3, 128, 128))
    assert predictions and 0.95 < 16 * _bytes_needed(config, 1)[1] / sum(kept.values()) < 1.3


@pytest.mark.parametrize(
    ("settings", "images", "gigabytes", "expected"),
    [
        ({"model": "s"}, 100_000, 80, 64),
        ({"model": "s", "workers": 8}, 100_000, 80, 512),
        ({"model": "x"}, 100_000, 16, 8),  # all that fits
        ({"model": "s"}, 200, 80, 16),  # a larger batch would leave few steps
        ({"model": "s", "workers": 3}, 100_000, None, 12),
        ({"model": "x", "image_size": 4096}, 100_000, 1, 1),
    ],
)
def test_the_automatic_batch_follows_the_memory_and_the_dataset(settings, images, gigabytes, expected):
    config = resolve(settings | {"batch_size": "auto"})
    assert fitting_batch(config, 80, images, gigabytes and gigabytes * 10**9) == expected


def test_a_continued_run_or_sweep_keeps_the_batch_that_was_chosen_for_it(shapes, tmp_path):
    chosen = {"data": shapes.location, "weights": "none", "batch_size": "auto", "storage": tmp_path}
    job = open_job(chosen | {"workers": 3})
    assert with_batch(chosen, job)["batch_size"] == 12
    RunRecord(settings={"batch_size": 48}, fingerprint="").save(job.folder)
    assert with_batch(chosen, job)["batch_size"] == 48

    first = open_sweep_inputs(chosen | {"workers": 3}, SweepOptions())
    RunRecord(settings=first.identity, fingerprint="").save(first.baseline.folder)
    again = open_sweep_inputs(chosen, SweepOptions())
    assert again.identity == first.identity and again.job({}).config.batch_size == 12

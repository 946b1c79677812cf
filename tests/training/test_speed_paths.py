"""What makes a step fast must not change what it computes."""

import bisect

import pytest
import torch
from torch._dynamo.testing import CompileCounter, CompileCounterWithBackend

from oxherd.api.inputs import open_job
from oxherd.api.sweep_inputs import open_sweep_inputs
from oxherd.config.resolve import resolve
from oxherd.config.sweep_options import SweepOptions
from oxherd.errors import OxherdError
from oxherd.training import step
from oxherd.training.batch_size import _bytes_needed, fitting_batch
from oxherd.training.compiling import Compiler, repays_compiling
from oxherd.training.feed import training_batches, with_few_shapes
from oxherd.training.network import starting_network
from oxherd.training.run_record import RunRecord
from oxherd.training.state import State
from oxherd.training.world import World
from oxherd_models.boxes import Targets
from oxherd_models.grid import make_grid
from oxherd_models.loss import yolox_loss
from oxherd_models.simota import SimOTA
from tests.training.runs import ALONE, first_batches

GPU = World(device=torch.device("cuda"))
FOR_EVER = 10**9  # steps


def loss_of(network, batch, grid, simota):
    predictions = network(batch.images.permute(0, 3, 1, 2))
    return yolox_loss(predictions, Targets(batch.boxes, batch.labels), grid, simota, 5, 1).total


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["box_and_center", pytest.param("center", marks=pytest.mark.long)])
def test_the_network_and_its_loss_are_one_graph(make_job, rule):
    state, counter = State(make_job(), ALONE.device), CompileCounterWithBackend("eager")
    arguments = state.network, *first_batches(state), make_grid(64, 64), SimOTA(rule, fixed_shapes=True)
    torch._dynamo.reset()
    loss = torch.compile(loss_of, backend=counter, fullgraph=True, dynamic=False)(*arguments)
    assert counter.frame_count == 1 and counter.op_count > 300
    assert "cumsum" not in counter.graphs[0].code  # torch 2.11 cannot compile it here for a GPU
    torch.testing.assert_close(loss, loss_of(*arguments))


@pytest.mark.slow
def test_a_compiled_run_has_a_graph_for_each_shape_and_not_for_each_step(make_job, monkeypatch):
    counter, compile_ = CompileCounter(), torch.compile
    monkeypatch.setattr(torch, "compile", lambda part, **options: compile_(part, backend=counter, **options))
    torch._dynamo.reset()
    state = State(make_job(epochs=3, **{"augment.plain_epochs": 0}), ALONE.device)
    stepper, batches = (
        step.Stepper(state, ALONE, compiled=True),
        list(training_batches(state, ALONE)),
    )
    for number, batch in enumerate(batches):
        stepper([batch], 1 / (1 + number), plain=False)
    padded = {with_few_shapes(batch).labels.shape for batch in batches}
    assert counter.frame_count == 1 + len(padded) and len(padded) < len({batch.labels.shape for batch in batches})


@pytest.mark.slow
def test_without_a_c_compiler_auto_says_so_and_goes_on_and_always_is_an_error(make_job, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "nothing compiled"))
    notices, values = [], torch.arange(3.0)
    with torch._inductor.config.patch({"cpp.cxx": (None, "/no/such/compiler")}):
        torch._dynamo.reset()
        sine = Compiler("auto", notices.append)(lambda x: x.sin())
        assert torch.equal(sine(values), values.sin()) and torch.equal(sine(values[:2]), values[:2].sin())
        with pytest.raises(OxherdError, match=r"compile is always.*C\+\+ compiler"):
            Compiler("always", notices.append)(lambda x: x.cos())(values)
    (notice,) = notices
    assert "without torch.compile" in notice and "C++ compiler" in notice


def test_always_refuses_workers_that_share_their_statistics(make_job):
    state = State(make_job(compile="always", batch_size=2, precision="fp32"), ALONE.device)
    with pytest.raises(OxherdError, match="so few images"):
        step.Stepper(state, World(size=2), compiled=True)


def test_padding_the_boxes_leaves_the_loss_alone(make_job):
    state = State(make_job(), ALONE.device)
    (batch,) = first_batches(state)
    padded = with_few_shapes(batch)
    assert batch.labels.shape[1] < padded.labels.shape[1]
    torch.testing.assert_close(*(loss_of(state.network, each, make_grid(64, 64), SimOTA()) for each in (batch, padded)))


def steps_that_repay_compiling(world=GPU, **settings):
    config = resolve({"model": "s", "batch_size": 64, "image_size": 640} | settings, 1000)
    return bisect.bisect(range(FOR_EVER), False, key=lambda steps: repays_compiling(config, steps, world))


def test_compiling_follows_the_setting_and_is_never_automatic_on_a_cpu():
    assert steps_that_repay_compiling(ALONE) == steps_that_repay_compiling(compile="never") == FOR_EVER
    assert steps_that_repay_compiling(ALONE, compile="always") == steps_that_repay_compiling(compile="always") == 0


def test_compiling_repays_sooner_with_more_work_on_each_gpu_and_later_with_more_input_sizes():
    usual = steps_that_repay_compiling()
    assert 1 < usual < 300 * 118_287 / 64  # the paper's run on COCO
    assert steps_that_repay_compiling(batch_size=128) == pytest.approx(usual / 2, abs=1)
    assert steps_that_repay_compiling(image_size=1280) == pytest.approx(usual / 4, abs=1)
    assert steps_that_repay_compiling(model="x") < usual
    assert steps_that_repay_compiling(World(size=2, device=GPU.device)) == pytest.approx(2 * usual, abs=2)
    three_sizes = {"augment.multiscale_down": 1, "augment.multiscale_up": 1}
    assert steps_that_repay_compiling(**three_sizes) == pytest.approx(3 * usual, abs=3)


def bytes_kept_for_backward(config, batch, side):
    """By a real forward pass."""
    kept = {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        starting_network(config, ["a"], None)(torch.zeros(batch, 3, side, side))
    return sum(kept.values())


def auto_config(**settings):
    return resolve({"weights": "none", "image_size": 128, "precision": "fp32", "batch_size": "auto"} | settings, 1000)


def test_the_memory_that_an_image_is_thought_to_need_covers_what_autograd_really_keeps():
    config = auto_config()
    assert 0.95 < 16 * _bytes_needed(config, 1)[1] / bytes_kept_for_backward(config, 16, 128) < 1.3


@pytest.mark.parametrize(("megabytes", "multiscale_up"), [(100, 0), (400, 0), (400, 4)])
def test_the_automatic_batch_fits_the_memory_at_the_largest_input_size_and_uses_it(megabytes, multiscale_up):
    config, memory = auto_config(**{"augment.multiscale_up": multiscale_up}), megabytes * 10**6
    batch = fitting_batch(config, 1, 100_000, memory)
    assert memory / 8 < bytes_kept_for_backward(config, batch, 128 + 32 * multiscale_up) < memory


@pytest.mark.parametrize("memory", [None, 1, 10**11], ids=["cpu", "too small", "ample"])
def test_the_automatic_batch_divides_among_the_workers_and_their_accumulation_steps(memory):
    batch = fitting_batch(auto_config(workers=3, **{"optim.accumulate": 5}), 1, 100_000, memory)
    assert batch > 0 and batch % (3 * 5) == 0


def test_the_automatic_batch_grows_with_the_dataset_only_on_a_gpu():
    def batch(images, memory):
        return fitting_batch(auto_config(), 1, images, memory)

    assert batch(200, None) == batch(100_000, None) == batch(200, 10**11) < batch(100_000, 10**11)


def test_a_continued_run_or_sweep_keeps_the_batch_that_was_chosen_for_it(shapes, tmp_path):
    chosen = {"data": shapes.location, "weights": "none", "batch_size": "auto", "storage": tmp_path}
    job = open_job(chosen | {"workers": 3, "name": "x"})
    assert job.config.batch_size == 12
    RunRecord(settings={"batch_size": 48, "image_size": 64}, fingerprint=shapes.fingerprint).save(job.folder)
    assert open_job(chosen | {"name": "x"}).config.batch_size == 48

    first = open_sweep_inputs(chosen | {"workers": 3}, SweepOptions())
    RunRecord(settings=first.identity, fingerprint="").save(first.baseline.folder)
    again = open_sweep_inputs(chosen, SweepOptions())
    assert again.baseline.folder == first.baseline.folder and again.job({}).config.batch_size == 12

import math
from dataclasses import replace

import pytest
import torch

from oxherd.data.sampling.loader import Batch
from oxherd.model import class_naming
from oxherd.model.class_naming import with_classes_of
from oxherd.model.megvii import numbered_classes, read_megvii_checkpoint
from oxherd.training.muon import Muon
from oxherd.training.network import starting_network
from oxherd.training.optimizer import Optimizer
from oxherd.training.parameter_group import ParameterGroup
from oxherd.training.state import State
from oxherd.training.step import TOTALS, Stepper
from oxherd_models.boxes import IGNORED
from tests.training.runs import ALONE, first_batches, gradients


def snapshot(state, part=""):
    tensors = state.tensors().items()
    return {key: tensor.clone() for key, tensor in tensors if key.startswith(part) and "num_batches" not in key}


def changed(before, after):
    return {key for key in before if not torch.equal(before[key], after[key])}


@pytest.mark.parametrize("optimiser", ["muon", "adamw", "sgd"])
@pytest.mark.parametrize("good_steps_first", [0, 1])
def test_a_non_finite_step_is_counted_and_changes_nothing_else(make_job, optimiser, good_steps_first):
    state = State(make_job(optim={"name": optimiser}), ALONE.device)
    step, (batch,) = Stepper(state, ALONE), first_batches(state)
    for _ in range(good_steps_first):
        step([batch], 1.0, False)
    before = snapshot(state)

    totals = step([batch._replace(images=batch.images * math.nan)], 1.0, False)

    assert changed(before, snapshot(state)) == {"step/skipped_steps", "step/skipped_in_a_row"}
    assert not totals.any()
    assert step([batch], 1.0, False).isfinite().all()
    assert (state.skipped_steps, state.skipped_in_a_row) == (1, 0)
    assert all(tensor.isfinite().all() for tensor in state.tensors().values())
    assert "network/head.stems.0.conv.weight" in changed(before, snapshot(state))


def test_fp16_halves_its_loss_scale_until_gradients_fit(make_job):
    state = State(make_job(precision="fp16", batch_size=2), ALONE.device)
    step, batches = Stepper(state, ALONE), first_batches(state)
    state.loss_scale.fill_(2.0**20)
    while not step(batches, 1.0, False).any():
        assert state.loss_scale == 2.0 ** (20 - state.skipped_steps) > 2**-10
    assert state.skipped_steps > 0
    assert all(tensor.isfinite().all() for tensor in state.tensors().values())


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_gives_nearly_the_float32_gradients(make_job, reference_weights, precision):
    settings = {"pretrained": read_megvii_checkpoint(reference_weights), "batch_size": 2}
    settings["optim"] = {"freeze_batch_norm": True, "freeze": "neck"}
    mixed, full = (gradients(make_job(precision=each, **settings)) for each in (precision, "fp32"))
    assert 0 < (mixed - full).norm() < 0.25 * full.norm()


def test_frozen_layers_compute_in_float32_so_that_training_sees_what_evaluation_will(make_job):
    state, outputs = State(make_job(optim={"freeze": "stage1"}), ALONE.device), []
    state.network.stages()["stage1"].register_forward_hook(lambda layer, inputs, output: outputs.append(output))
    for mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            predictions = state.network(first_batches(state)[0].images.permute(0, 3, 1, 2))
    assert predictions.offsets.dtype == torch.bfloat16 and torch.equal(*outputs)


def test_frozen_layers_keep_their_weights_and_statistics_and_the_rest_learn(make_job):
    state = State(make_job(optim={"freeze": "stage1"}), ALONE.device)
    before = snapshot(state, "network/backbone")
    Stepper(state, ALONE)(first_batches(state), 1.0, False)
    assert before.keys() - changed(before, snapshot(state)) == {
        key for key in before if ".stem." in key or ".dark2." in key
    }


@pytest.mark.parametrize(
    ("optim", "steps", "momentum"),
    [
        ({"lr": 1e-3}, 0, 1),
        ({"lr": 1e-3}, 500, 0.03),
        ({"lr": 1e-2}, 500, 0.3),
        ({"lr": 1e-2, "name": "sgd"}, 500, 0.03),
    ],
)
def test_running_statistics_keep_up_at_the_start_and_at_high_rates(make_job, optim, steps, momentum):
    state, seen = State(make_job(optim=optim, precision="fp32"), ALONE.device), []
    batches, state.progress.steps = first_batches(state), steps
    norm = state.network.backbone.backbone.stem.conv.bn
    norm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].mean((0, 2, 3))))
    Stepper(state, ALONE)(batches, 1.0, False)
    torch.testing.assert_close(norm.running_mean, momentum * seen[0], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("recipe", "is_background"), [("scratch", False), ("finetune", False), ("paper", True)])
def test_only_the_papers_recipe_trains_a_crowd_as_background(make_job, recipe, is_background):
    state = State(make_job(recipe=recipe), ALONE.device)
    images = first_batches(state)[0].images
    all_crowd = Batch(images, torch.tensor([0.0, 0, 64, 64]).expand(8, 1, 4), torch.full((8, 1), IGNORED))
    totals = dict(zip(TOTALS, Stepper(state, ALONE)([all_crowd], 1.0, False), strict=True))
    assert (totals["objectness"] > 0, totals["boxes"], state.skipped_steps) == (is_background, 0, 0)


def test_only_filters_decay(make_job):
    def after_one_step(weight_decay):
        state = State(make_job(optim={"weight_decay": weight_decay}), ALONE.device)
        Stepper(state, ALONE)(first_batches(state), 1.0, False)
        return snapshot(state, "network")

    without = after_one_step(0)
    assert changed(without, after_one_step(0.5)) == {key for key, tensor in without.items() if tensor.ndim == 4}


def test_the_moving_average_follows_the_papers_formula_and_is_what_users_get(make_job):
    state = State(make_job(optim={"ema_decay": 0.9, "ema_ramp_steps": 3}), ALONE.device)
    step, batches, key = Stepper(state, ALONE), first_batches(state), "head.stems.0.bn.running_mean"
    expected = state.network.state_dict()[key].clone()
    for updates in (1, 2, 3):
        step(batches, 1.0, False)
        decay = 0.9 * (1 - math.exp(-updates / 3))
        expected = decay * expected + (1 - decay) * state.network.state_dict()[key]
    torch.testing.assert_close(state.model().tensors[key], expected)


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_the_optimiser_agrees_with_torchs_class_and_names_its_state_alike(make_job, name):
    settings = {"name": name, "lr": 0.01, "momentum": 0.8, "weight_decay": 0.1}
    config = make_job(optim=settings | {"backbone_lr_scale": 1, "class_lr_scale": 1}).config
    ours, theirs = (starting_network(config, ["a"], None) for _ in range(2))
    groups = [
        {"params": [weights for weights in theirs.parameters() if (weights.ndim > 1) == decays], "weight_decay": decay}
        for decays, decay in ((True, 0.1), (False, 0))
    ]
    optimizer = Optimizer(ours, config.optim)
    reference = {
        "adamw": lambda: torch.optim.AdamW(groups, lr=0.005, betas=(0.8, 0.999)),
        "sgd": lambda: torch.optim.SGD(groups, lr=0.005, momentum=0.8, nesterov=True),
    }[name]()
    generator = torch.Generator().manual_seed(0)
    for _ in range(3):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.grad = torch.randn(mine.shape, generator=generator)
            other.grad = mine.grad.clone()
        optimizer.step(torch.tensor(0.5), skip=torch.tensor(False)), reference.step()

    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    states = {key: reference.state[weights] for key, weights in theirs.named_parameters()}
    expected = {f"{key}.{kind}": tensor for key, state in states.items() for kind, tensor in state.items()}
    torch.testing.assert_close(optimizer.tensors(ours), expected)


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (48, 16, 1, 1)])
def test_muon_agrees_with_torchs_on_the_flattened_filters(shape):
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(2, *shape, generator=generator)
    ours = [bank.clone().contiguous(memory_format=torch.channels_last).requires_grad_() for bank in start]
    theirs = [bank.flatten(1).clone().requires_grad_() for bank in start]
    muon = Muon([ParameterGroup(ours, peak_lr=0.1, weight_decay=0.1)], momentum=0.9)
    reference = torch.optim.Muon(theirs, lr=0.1, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn(shape, generator=generator)
            other.grad = mine.grad.flatten(1).clone()
        muon.step(torch.tensor, skipped=torch.tensor(0.0)), reference.step()
    moved, expected = torch.stack(ours) - start, torch.stack(theirs).view_as(start) - start
    assert (moved - expected).norm() < 0.03 * expected.norm()  # torch's orthogonalises in bfloat16


def test_new_classes_keep_everything_else_and_reuse_rows_whose_names_match(make_job, reference_weights):
    pretrained, config = read_megvii_checkpoint(reference_weights), make_job().config
    tensors = starting_network(config, ["Traffic_Light", "yak", "person"], pretrained).state_dict()
    fresh = starting_network(config, ["a", "b", "c"], None).state_dict()
    for key, tensor in tensors.items():
        old = pretrained.tensors[key]
        assert torch.equal(tensor, torch.stack([old[9], fresh[key][1], old[0]]) if "cls_preds" in key else old)


def test_assumed_names_are_mentioned_only_if_a_class_takes_a_row_by_them(reference_weights, monkeypatch):
    pretrained, said = read_megvii_checkpoint(reference_weights), []
    monkeypatch.setattr(class_naming, "notify", said.append)
    class_naming.say_if_assumed_names_match(pretrained, "nano.pth", ["yak", "gnu"])
    assert said == []
    class_naming.say_if_assumed_names_match(pretrained, "nano.pth", ["Traffic_Light", "yak", "person"])
    assert len(said) == 1 and said[0].endswith(": Traffic_Light, person.")


def test_a_checkpoint_without_names_keeps_its_rows_when_the_count_fits(make_job):
    model = State(make_job(seed=5), ALONE.device).model()
    model = replace(model, info=model.info.model_copy(update={"classes": numbered_classes(3)}))
    model = with_classes_of(model, "three.pth", make_job().dataset.classes)
    torch.testing.assert_close(
        starting_network(make_job().config, make_job().dataset.classes, model).state_dict(), model.tensors
    )

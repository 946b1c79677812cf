"""Which space a sweep gets, and that it keeps it. Latencies are given, so nothing here is timed."""

import json
import shutil

import pytest

from oxherd import OxherdError
from oxherd.api import budgets, sweep_inputs, weights
from oxherd.config import built_in_space
from oxherd.config.first_space import first_built_in_space
from oxherd.config.keys import as_settings
from oxherd.config.space import searched_keys, space_yaml
from oxherd.config.sweep_options import SweepOptions
from oxherd.model.folder import Model, save_model
from oxherd.training.network import starting_network
from oxherd.training.run_record import RunRecord, read_record

MS_AT_192_PX = {"nano": 4, "tiny": 8, "s": 16, "m": 64, "l": 128, "x": 256}


@pytest.fixture
def begin(shapes, tmp_path):
    def begin(space=None, **chosen):
        chosen = {"data": shapes.location, "weights": "none", "storage": tmp_path} | chosen
        if space:
            (tmp_path / "space.yaml").write_text(space)
        inputs = sweep_inputs.open_sweep_inputs(chosen, SweepOptions(space=space and tmp_path / "space.yaml"))
        record = RunRecord(settings=inputs.identity, fingerprint=inputs.baseline.dataset.fingerprint)
        if not inputs.starts.first.record:
            record.save(inputs.baseline.folder)
        else:
            assert inputs.starts.first.record.differences(record.settings, record.fingerprint) == []
        return inputs

    return begin


@pytest.fixture
def machine(monkeypatch):
    """The milliseconds of each model, which can be changed."""
    speeds = dict(MS_AT_192_PX)
    for module in (budgets, sweep_inputs):
        monkeypatch.setattr(module, "latency_on_this_machine", lambda _: lambda m, side: speeds[m] * (side / 192) ** 2)
    return speeds


def sizes_of(inputs):
    configs = (inputs.job(preset).config for preset in inputs.space["size"].presets.values())
    return [(config.model, config.image_size) for config in configs]


def model_like(job):
    return Model(job.model_info(0, {}), starting_network(job.config, job.dataset.classes, None).state_dict())


def test_a_sweep_keeps_its_space_when_the_built_in_one_changes(begin, monkeypatch):
    first = begin()
    monkeypatch.setitem(built_in_space.FACTORS, "optim.lr", (0.9, 1.1))
    again = begin()
    assert (again.baseline.folder, again.space) == (first.baseline.folder, first.space)
    assert begin(name="new").space["optim.lr"] != first.space["optim.lr"]


def test_a_sweep_on_the_first_built_in_space_keeps_it_but_one_on_an_edited_copy_is_another_sweep(begin):
    space = first_built_in_space(as_settings(begin(name="other").baseline.config))
    edited = begin(space_yaml(space).replace("[1.0, 6.0]", "[1.0, 7.0]"))
    stored = begin(space_yaml(space))  # it is named and recorded as the built-in space then was
    again = begin()
    assert again.space == space and again.baseline.folder == stored.baseline.folder != edited.baseline.folder


def test_a_sweep_from_before_its_recipe_set_box_averaging_is_found_again(begin):
    averaging = begin(recipe="paper", **{"evaluate.average_boxes": True})  # Config's default, which no name holds
    folder = averaging.baseline.folder
    assert begin(recipe="paper").baseline.folder != folder
    record = read_record(folder)
    del record.settings["evaluate.average_boxes"]
    record.save(folder)
    assert begin(recipe="paper").baseline.folder == folder


def test_a_setting_that_is_given_is_not_searched_even_at_its_default_value(begin):
    free = begin()
    fixed = begin(**{"optim.lr": free.baseline.config.optim.lr})
    assert free.space.keys() - fixed.space.keys() == {"optim.lr"}
    with pytest.raises(OxherdError, match="You gave every setting"):
        begin(**{key: as_settings(free.baseline.config)[key] for key in searched_keys(free.space)})


def test_handed_classes_are_never_flipped_or_turned(begin, shapes_source, tmp_path):
    data = shutil.copytree(shapes_source, tmp_path / "signs")
    for file in data.glob("annotations/*.json"):
        labels = json.loads(file.read_text())
        labels["categories"][0]["name"] = "turn left"
        file.write_text(json.dumps(labels))
    assert "orientation" in begin().space
    assert "orientation" not in begin(data=data).space | begin(data=data, **{"augment.flip_prob": 0.5}).space


def test_a_latency_limit_adds_the_sizes_that_meet_it_and_they_outlast_a_slower_machine(begin, machine):
    inputs = begin(latency_ms=10)
    assert (inputs.chosen["model"], inputs.chosen["image_size"]) == ("tiny", 192)
    assert sizes_of(inputs) == [("nano", 224), ("tiny", 128), ("tiny", 192), ("s", 128)]
    machine.update(dict.fromkeys(machine, 1000))
    again = begin(latency_ms=10)
    assert (again.baseline.config, sizes_of(again)) == (inputs.baseline.config, sizes_of(inputs))


def test_given_weights_or_a_given_model_fix_the_models_size(begin, machine, make_job, tmp_path):
    save_model(model_like(make_job(image_size=416)), tmp_path / "nano")
    for fixed in ({"weights": str(tmp_path / "nano")}, {"model": "nano"}):
        assert sizes_of(begin(latency_ms=10, **fixed)) == [("nano", 128), ("nano", 192), ("nano", 224)]


def test_each_size_starts_from_its_own_weights_and_one_that_has_none_is_left_out(
    begin, machine, make_job, monkeypatch, capsys
):
    models = {size: model_like(make_job(model=size, image_size=416)) for size in ("nano", "tiny")}

    def read(reference, config):
        if config.model not in models:
            raise OxherdError("Could not download it.")
        return models[config.model]

    monkeypatch.setattr(weights, "_read", read)
    for _ in range(2):
        inputs = begin(latency_ms=10, weights="coco")
        jobs = [inputs.job(preset) for preset in inputs.space["size"].presets.values()]
        assert [job.pretrained.info.size for job in jobs] == ["nano", "tiny", "tiny"]
    assert capsys.readouterr().err.count("YOLOX-s meets the latency, but is left out") == 1


def test_a_given_space_may_not_break_the_limit(begin, machine):
    assert list(begin("image_size: {int: [64, 128], step: 32}", latency_ms=5).space) == ["image_size"]
    with pytest.raises(OxherdError, match=r"allows YOLOX-s at 192 px, which takes 16\.0 ms"):
        begin("model: {choice: [nano, s]}", latency_ms=5)

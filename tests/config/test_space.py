from pathlib import Path

import pytest

from oxherd import OxherdError
from oxherd.config.resolve import resolve
from oxherd.config.space import Range, check_space, read_space, space_yaml

EXAMPLES = sorted((Path(__file__).parents[2] / "pipelines" / "spaces").glob("*.yaml"))


@pytest.fixture
def read(tmp_path):
    def read(text, **chosen):
        (tmp_path / "space.yaml").write_bytes(text.encode())
        space = read_space(tmp_path / "space.yaml")
        check_space(space, lambda changes: resolve(chosen | changes, 100))
        return space

    return read


def test_every_kind_of_range_is_read_with_its_settings_type(read):
    text = """\ufeff# as saved on Windows\r
optim.lr: {log: [1e-4, 1e-2]}\r
assign:\r
  top-k: {integer: [5, 15]}\r
  iou_weight:\r
    uniform:\r
      - 1\r
      - 6\r
image_size: {int: [320, 640], step: 64}\r
optim.freeze_batch_norm: {choice: [no, yes]}\r
blur: {presets: {never: {}, often: {augment: {blur-prob: 0.5, blur_sigma: 2}}}}\r
"""
    assert read(text) == {
        "optim.lr": Range("log", (1e-4, 1e-2)),
        "assign.top_k": Range("int", (5, 15)),
        "assign.iou_weight": Range("uniform", (1.0, 6.0)),
        "image_size": Range("int", (320, 640), 64),
        "optim.freeze_batch_norm": Range("choice", (False, True)),
        "blur": Range.of_presets({"never": {}, "often": {"augment.blur_prob": 0.5, "augment.blur_sigma": 2.0}}),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("assign.centre_radius: {uniform: [1, 2]}", "Did you mean assign.center_radius"),
        ("augment.mixup_prob: {uniform: [0, 2]}", "mixup_prob cannot be '2'"),
        ("optim.lr: {log: [1e-2, 1e-4]}", "the lower first"),
        ("augment.rotation: {log: [0, 10]}", "log scale"),
        ("assign.top_k: {uniform: [5, 15]}", r"whole number. Write \{int: \[5, 15\]\}"),
        ("assign.top_k: {int: [5, 15], step: 4}", "step that divides"),
        ("assign.rule: {choice: [center, centre]}", "cannot be 'centre'"),
        ("assign.rule: {uniform: [box_and_center, center]}", "two numbers"),
        ("assign.iou_weight: [1, 6]", "not clear how to search"),
        ("assign.iou_weight: {uniform: [1, 6], q: 1}", "unknown option, q"),
        ("image_size: {int: [320, 640]}", "multiple of 32"),
        ("augment.scale_min: {uniform: [0.5, 1.8]}", "above augment.scale_max"),
        ("batch_size: {choice: [8, 16, 7]}", "does not divide"),
        ("workers: {choice: [1, 2]}", "nothing to search"),
        ("dataset.val_fraction: {uniform: [0.1, 0.3]}", "cannot be compared"),
        ("", "names no setting"),
        ("x: {presets: {a: {}}}", "names no setting"),
        ("x: {presets: [a, b]}", "not clear how to search x"),
        ("x: {presets: {a: {workers: 2}}}", "nothing to search"),
        ("x: {presets: {a: {augment.scale_min: 1.8}}}", "above augment.scale_max"),
        ("x: {presets: {a: {epochs: 2}}}\nepochs: {int: [1, 3]}", "epochs is given twice"),
        ("epochs: {presets: {a: {epochs: 2}}}", "cannot name a choice of presets"),
    ],
)
def test_a_bad_space_is_refused_with_the_key_and_the_cause(read, text, message):
    with pytest.raises(OxherdError, match=message):
        read(text, workers=2)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_spaces_are_valid_and_are_written_back_unchanged(read, example):
    space = read(example.read_text())
    assert read(space_yaml(space)) == space

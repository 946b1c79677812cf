"""The usual mistakes each end in a few lines that name the cause and the fix, before Ray starts."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from oxherd.cli import main
from oxherd.model.folder import save_model
from oxherd.training.state import State
from oxherd_runtime import engines
from tests.read_only import read_only
from tests.training.runs import ALONE


@pytest.fixture
def message_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ray.init", lambda *arguments, **options: pytest.fail("Ray was started"))

    def run(command):
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        message = str(ended.value)
        assert len(message) < 300 and message.count("\n") < 3
        return message

    return run


@pytest.fixture
def model(make_job, tmp_path):
    save_model(State(make_job(), ALONE.device).model(), tmp_path / "model")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --data nowhere", "No dataset at .*nowhere. Check the path"),
        ("train --weights nowhere.pth", "No model at .*nowhere.pth. Give a model folder"),
        ("train --config nowhere.yaml", "nowhere.yaml: it does not exist. Check the path"),
        ("export nowhere --out a.onnx", "No model at .*nowhere"),
        ("train --epoch 3", "Unknown setting epoch. Did you mean epochs"),
        ("tune --trails 3", "Unknown setting trails. Did you mean trials"),
        ("train --imgsz 640", "Unknown setting imgsz. Did you mean image_size"),
        ("train --assign.centre-radius 2", "Did you mean assign.center_radius"),
        ("train -b 8", "Unknown setting b. Did you mean batch_size"),
        ("train --num_workers 4", "Did you mean loader_processes"),
        ("train --imgsz 640 --batch 8 --lr0 1", r"image_size.*\n.*batch_size.*\n.*optim.lr"),
        ("tune --iterations 3", "Did you mean trials"),
        ("predict m a.jpg --out o --save", "Did you mean annotate"),
        ("train --resume", "repeat its command with its --name"),
        ("train --device 0", "Pass --device cuda, and choose the GPUs"),
        ("train --model yolox_s.pth", "given with --weights"),
        ("train --image-size 640x480", "the longer side alone"),
        ("train --image-size 640 480", "Unexpected argument 480. A flag takes one value"),
        ("train --batch-size -1", "--batch-size auto"),
        ("train --workers 0", "--loader-processes"),
        ("train --run 3", "There is no flag --run here"),
        ("evaluate --model m --data d", "required: MODEL"),
        ("predict m a.jpg --out o --model z", "There is no flag --model here"),
        ("predict m --conf 0.5 a.jpg --out o", "Did you mean score_threshold"),
        ("train --image-size 500", "image_size cannot be '500': it should be a multiple of 32"),
        ("train --batch-size 10 --workers 4", "does not divide among 4 workers.*Make it a multiple of 4"),
        ("train --device cuda --workers 16", r"16 workers can never fit .* GPUs?\. (Check the GPU|Lower)"),
        ("train --workers 1024 --batch-size 1024", r"CPU cores?. Lower --workers"),
        ("train --storage /dev/null/runs", "Cannot create .*Pass another --storage"),
        ("train --storage my%20runs", "MLflow would misread %20"),
    ],
)
def test_a_mistake_in_the_command(message_for, command, message):
    assert re.search(message, message_for(command))


def test_a_datasets_yaml_given_as_the_config(message_for):
    Path("data.yaml").write_text("train: images/train\nval: images/val\nnames: {0: cat}")
    assert "data.yaml describes a dataset. Give it with --data" in message_for("train --config data.yaml")


def test_a_wrong_input(message_for, model):
    assert "No images or videos at phots. Give" in message_for("predict model phots --out found")


def test_a_missing_extra(message_for, model, monkeypatch):
    monkeypatch.setattr(engines, "find_spec", lambda name: name != "openvino")
    assert "pip install openvino" in message_for("benchmark model --backend openvino")


@pytest.mark.parametrize(
    "command",
    [
        "train --storage {}",
        "train --storage {}/runs",
        "prepare {source} --out {}/shards",
        "export model --out {}/a.pth",
        "evaluate model --data {source} --report {}/a.html",
    ],
)
def test_a_read_only_folder(message_for, command, model, shapes_source, tmp_path):
    (folder := tmp_path / "locked").mkdir()
    with read_only(folder):
        message = message_for(command.format(folder, source=shapes_source))
    assert re.search("(read-only|Read-only|Permission denied).*(Pass another|Choose)", message)
    assert "partial" not in message


def test_no_verb_shows_the_help(capsys):
    with pytest.raises(SystemExit, match="0"):
        main([])
    assert "Train a detector" in capsys.readouterr().out


def test_a_command_that_has_loaded_triton_ends_in_silence():
    script = "from oxherd import cli; cli.main = lambda arguments: __import__('torch._dynamo'); cli.program()"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr == b""

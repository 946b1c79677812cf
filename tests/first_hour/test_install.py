"""From nothing to a prediction, outside the checkout. These install what is committed, and need a package index."""

import json
import os
import subprocess
import sys

import pytest

import oxherd
from oxherd.model.folder import Model, ModelInfo, save_model
from oxherd_models.yolox import YOLOX
from tests.commands import flags
from tests.first_hour.examples import ROOT

pytestmark = pytest.mark.long

ENVIRONMENT = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "MAKEFLAGS", "VIRTUAL_ENV")}


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def install(source, requirement, folder):
    """Into a new environment, whose folder of programs it returns."""
    programs = folder / "env" / "bin"
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", requirement, cwd=folder)
        (requirement,) = folder.glob("oxherd*.whl")
    run(programs / "pip", "install", "--no-compile", requirement, cwd=folder)
    return programs


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_tunes_and_predicts(source, shapes_source, tmp_path):
    programs = install(source, f"git+{ROOT.as_uri()}", tmp_path)
    assert len(list(tmp_path.glob("env/lib/*/site-packages/oxherd*/py.typed"))) == 3

    def cli(*arguments):
        return json.loads(run(programs / "oxherd", *arguments, "--json", cwd=tmp_path).stdout.splitlines()[-1])

    tiny = flags({"data": shapes_source, "weights": "none", "image_size": 64, "epochs": 1})
    for command, model in [("train", cli("train", *tiny)), ("tune", cli("tune", *tiny, "--trials", 2))]:
        cli("predict", model["model"], shapes_source / "val", "--out", command)
        assert len((tmp_path / command / "detections.jsonl").read_text().splitlines()) == 5
    assert cli("export", model["model"], "--out", "a.onnx")["latency_ms"] > 0


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_runtime_installs_alone_and_runs_an_export(source, tmp_path):
    info = ModelInfo(size="nano", classes=["cat"], category_ids=[1], image_size=64)
    save_model(Model(info, YOLOX("nano", 1).state_dict()), tmp_path / "model")
    oxherd.export(tmp_path / "model", tmp_path / "a.onnx")
    programs = install(source, f"git+{ROOT.as_uri()}#subdirectory=models", tmp_path)

    assert not list(tmp_path.glob("env/lib/*/site-packages/torch"))
    assert "ms an image" in run(programs / "python", "-m", "oxherd_runtime", "a.onnx", cwd=tmp_path).stdout


def test_a_fresh_clone_with_nothing_beside_it_passes_the_readmes_two_commands(tmp_path):
    run("git", "clone", ROOT, "oxherd", cwd=tmp_path)
    assert "Best model: AP 0." in run("make", "demo", cwd=tmp_path / "oxherd").stderr
    assert " passed" in run("make", "test", cwd=tmp_path / "oxherd").stdout

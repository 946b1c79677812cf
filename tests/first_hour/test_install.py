"""From nothing to a prediction, outside the checkout. These install what is committed, and need a package index."""

import json
import os
import subprocess
import sys

import pytest

from tests.commands import flags
from tests.first_hour.examples import ROOT

pytestmark = pytest.mark.long

ENVIRONMENT = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "MAKEFLAGS", "VIRTUAL_ENV")}


def run(*command, cwd, succeeds=True):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stdout[-3000:] + done.stderr[-3000:]
    return done


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_tunes_and_predicts(source, shapes_source, tmp_path):
    programs, requirement = tmp_path / "env" / "bin", f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", requirement, cwd=tmp_path)
        (requirement,) = tmp_path.glob("oxherd-*.whl")
    run(programs / "pip", "install", "--no-compile", requirement, cwd=tmp_path)
    assert len(list(tmp_path.glob("env/lib/*/site-packages/oxherd*/py.typed"))) == 2

    def oxherd(*arguments):
        return json.loads(run(programs / "oxherd", *arguments, "--json", cwd=tmp_path).stdout.splitlines()[-1])

    tiny = flags({"data": shapes_source, "weights": "none", "image_size": 64, "epochs": 1})
    for command, model in [("train", oxherd("train", *tiny)), ("tune", oxherd("tune", *tiny, "--trials", 2))]:
        oxherd("predict", model["model"], shapes_source / "val", "--out", command)
        assert len((tmp_path / command / "detections.jsonl").read_text().splitlines()) == 5
    refusal = run(programs / "oxherd", "export", model["model"], "--out", "a.onnx", cwd=tmp_path, succeeds=False).stderr
    assert "[onnx]" in refusal and "Traceback" not in refusal


def test_a_fresh_clone_with_nothing_beside_it_passes_the_readmes_two_commands(tmp_path):
    run("git", "clone", ROOT, "oxherd", cwd=tmp_path)
    assert "Best model: AP 0." in run("make", "demo", cwd=tmp_path / "oxherd").stderr
    assert " passed" in run("make", "test", cwd=tmp_path / "oxherd").stdout

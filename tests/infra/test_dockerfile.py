"""infra/Dockerfile, read but not built."""

import re
import subprocess
import sys
import tomllib

import pytest

from tests.infra.files import ROOT, program


def instructions(stage):
    """Those of the stage and of the base that it starts from, as (keyword, rest)."""
    text = (ROOT / "infra/Dockerfile").read_text().replace("\\\n", "")
    stages = dict(re.findall(r"^FROM \S+ AS (\w+)$(.*?)(?=^FROM|\Z)", text, re.MULTILINE | re.DOTALL))
    return re.findall(r"^([A-Z]+) (.*)", stages["base"] + stages[stage], re.MULTILINE)


def arguments(stage, keyword):
    return [rest for word, rest in instructions(stage) if word == keyword]


def test_the_linter_finds_nothing():
    command = [program("dockerfile-utils", "npm: dockerfile-utils"), "lint", "infra/Dockerfile"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, "")


@pytest.mark.parametrize("stage", ["oxherd", "mlflow"])
def test_the_image_runs_as_a_numbered_user_other_than_root(stage):
    assert int(arguments(stage, "USER")[-1]) > 0


@pytest.mark.parametrize("stage", ["oxherd", "mlflow"])
def test_every_install_is_pinned(stage):
    installs = re.findall(r"pip install[^&\n]*", "\n".join(arguments(stage, "RUN")))
    assert installs
    assert all("--constraint constraints.txt" in install or "--no-deps" in install for install in installs)


def test_the_build_context_is_just_what_is_copied():
    copied = {source for copy in arguments("oxherd", "COPY") for source in copy.split()[:-1]}
    first, *patterns = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if line[:1] not in "#"]
    assert first == "*"
    assert copied == {pattern[1:] for pattern in patterns if pattern.startswith("!")}
    assert copied >= {"models", "pipelines", "platform"}
    assert all((ROOT / source).exists() for source in copied)


def test_the_dependency_layer_lists_all_that_oxherd_needs():
    (script,) = re.findall(r'python -c "(.*?)"', "\n".join(arguments("oxherd", "RUN")))
    listed = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert listed.stdout.splitlines() == project["dependencies"] + project["optional-dependencies"]["onnx"]


def test_a_stopped_job_has_time_to_save_and_nothing_reports_usage():
    variables = " ".join(arguments("oxherd", "ENV")).split()
    assert {"RAY_JOB_STOP_WAIT_TIME_S=60", "RAY_USAGE_STATS_ENABLED=0", "MLFLOW_DISABLE_TELEMETRY=true"} <= {*variables}

"""The product as users run it: real processes, a real embedded Ray cluster, a real MLflow store."""

import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import requests
from mlflow import MlflowClient

import oxherd
from oxherd.cluster.connect import connect
from oxherd.cluster.visibility import require_job_visible
from oxherd.config.keys import fields
from oxherd.config.schema import Config
from oxherd.terminal.training_view import show_next_steps
from tests.commands import assert_all_end, flags, logged_steps, training_workers

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
OXHERD = [sys.executable, "-m", "oxherd"]
CLASS_NAMES = ["circle (red), +1", "[bold]square@home", "三角形"]
UNSET = {
    "dataset.classes",
    "dataset.rename",
    "minutes",
    "latency_ms",
    "augment.custom",
    "weights_mirror",
    "min_workers",
    "dataset.images",
    "dataset.pixel_range",
}
SMALL = ["--weights", "none", "--image-size", "64", "--batch-size", "8", "--threads", "1"]


def last_json(output):
    return json.loads(output.splitlines()[-1])


def run_and_kill_a_worker(command, **options):
    """After the first evaluation."""
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options) as driver:
        shown = ""
        while "AP50" not in shown:
            line = driver.stderr.readline()
            assert line, shown
            shown += line
        training_workers(driver.children(recursive=True))[-1].kill()
        shown += driver.stderr.read()
        return subprocess.CompletedProcess(command, driver.wait(), driver.stdout.read(), shown)


@pytest.fixture(scope="module")
def trained(shapes_source, tmp_path_factory):
    """One run of the pipeline script, in an empty folder with an empty home. Its sockets are traced."""
    folder, home = tmp_path_factory.mktemp("work dir é 100%_"), tmp_path_factory.mktemp("home")
    data = shutil.copytree(shapes_source, folder / "my data")
    for labels in data.glob("annotations/*.json"):
        content = json.loads(labels.read_text())
        content["categories"] = [{"id": index + 1, "name": name} for index, name in enumerate(CLASS_NAMES)]
        labels.write_text(json.dumps(content))

    command = [sys.executable, str(ROOT / "pipelines" / "train.py"), "--data", "my data", *SMALL, "--epochs", "12"]
    command += ["--image-size", "128", "--optim.warmup-steps", "2", "--augment.plain-epochs", "12"]
    command += ["--workers", "2", "--name", "first", "--register", "shapes", "--json"]
    trace = home.parent / "sockets.trace"
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-s0", "--trace=connect,bind,sendto,sendmmsg", f"-o{trace}"]
    # Without the switches that this test suite sets, since the product must be quiet by itself.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "MLFLOW_", "GLOO_"))}
    place = {"cwd": folder, "env": environment | {"HOME": str(home)}}
    options = place | {"capture_output": True, "text": True}
    done = run_and_kill_a_worker((tracer if shutil.which("strace") else []) + command, **place)
    assert done.returncode == 0, done.stderr
    result = last_json(done.stdout)
    client = MlflowClient(result["tracking_uri"])
    return SimpleNamespace(**locals())


def test_the_result_has_the_promised_keys_and_stdout_holds_nothing_else(trained):
    result = trained.result
    assert len(trained.done.stdout.splitlines()) == 1
    assert (result["steps"], result["resumed_from_step"], result["registered"]) == (36, 0, "models:/shapes/1")
    assert result["train_seconds"] > 0 and 0 < result["metrics"]["AP"] <= result["metrics"]["AP50"] <= 1
    assert (Path(result["model"]) / "model.safetensors").is_file()


def test_the_run_outlives_its_killed_worker_and_logs_each_step_once(trained):
    assert re.search(r"A worker was lost.*Continuing from step", trained.done.stderr, re.DOTALL)
    assert logged_steps(trained.client, trained.result["run_id"]) == sorted({*range(3, 37, 3), 10, 20})


def test_stderr_is_plain_lines_without_chatter_and_nothing_lands_outside_the_storage(trained):
    shown = trained.done.stderr
    assert {*map(int, re.findall(r"^epoch +(\d+)/12  AP ", shown, re.MULTILINE))} == {2, 4, 6, 8, 10, 12}
    assert "runs/train/first/best" in shown and "oxherd ui" in shown
    assert not re.search(r"\x1b|INFO|WARN|Warning|pid=|Successfully|mlflow\.", shown), shown
    assert sorted(path.name for path in trained.folder.iterdir()) == ["my data", "runs"]
    assert [path for path in trained.home.rglob("*") if path.is_file() and ".cache" not in path.parts] == []


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_embedded_cluster_listens_on_loopback_and_contacts_no_other_host(trained):
    calls = [line for line in trained.trace.read_text().splitlines() if "AF_INET" in line]
    assert sum("bind(" in call for call in calls) > 5 < sum("connect(" in call for call in calls)
    assert [call for call in calls if not re.search(r'"(127\.0\.0\.1|::1|::ffff:127\.0\.0\.1)"', call)] == []
    assert [call for call in calls if "htons(53)" in call] == []


def test_one_mlflow_run_holds_the_config_the_lineage_and_the_curves(trained):
    client = trained.client
    (run,) = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    assert (run.info.run_id, run.info.run_name, run.info.status) == (trained.result["run_id"], "first", "FINISHED")
    assert run.data.params.keys() == {key for key, _ in fields(Config)} - UNSET
    assert (run.data.params["assign.center_radius"], run.data.params["workers"]) == ("2.5", "2")
    assert run.data.tags["code_version"].startswith(oxherd.__version__)
    assert run.inputs.dataset_inputs[0].dataset.digest == run.data.tags["dataset_fingerprint"]
    assert run.data.metrics.keys() >= {
        *("loss/total", "loss/box", "loss/objectness", "loss/classes", "loss/l1", "val/AP", "val/AP50", "val/AR100"),
        *("train/positives_per_box", "train/lr", "speed/images_per_second", "speed/data_wait"),
        *("class_AP/circle _red__ _1", "class_AP/_bold_square_home", "class_AP/三角形"),
    }
    history = client.get_metric_history(run.info.run_id, "val/AP")
    assert [metric.step for metric in history] == [6, 12, 18, 24, 30, 36]
    assert run.data.metrics["best/AP"] == max(metric.value for metric in history) == trained.result["metrics"]["AP"]
    assert {"config.yaml", "dataset"} <= {artifact.path for artifact in client.list_artifacts(run.info.run_id)}


PREDICT = """
import json, sys, mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/shapes/1")
found = model.predict(pandas.DataFrame({"image": [open(sys.argv[2], "rb").read()]}), params={"score_threshold": 0.001})
assert "ray" not in sys.modules and "artifacts" in sys.modules["oxherd"].__file__
print(found.iloc[0].to_json())
"""


def test_the_registered_model_predicts_in_a_new_process_from_its_own_copy_of_the_code(trained, tmp_path):
    image = trained.data / "val" / "0001.jpg"
    output = subprocess.check_output(
        [sys.executable, "-c", PREDICT, trained.result["tracking_uri"], image], cwd=tmp_path
    )
    found, (expected,) = last_json(output), oxherd.load(trained.result["model"]).predict([image], 0.001)
    assert found["labels"] == expected.labels != []
    np.testing.assert_allclose(found["boxes"], expected.boxes, atol=0.01)
    assert not list((trained.folder / "runs").rglob("*.pkl"))


@pytest.mark.parametrize("model", ["{model}", "models:/shapes/1", "models:/shapes", "runs:/{run_id}/model"])
def test_every_way_to_name_the_model_scores_what_training_reported(trained, model):
    scores = oxherd.evaluate(model.format(**trained.result), trained.data, storage=trained.folder / "runs")
    assert scores.metrics == pytest.approx(trained.result["metrics"], abs=1e-4)


def test_evaluate_adds_metrics_to_the_run_only_for_the_model_as_it_was_trained(trained):
    storage, model = trained.folder / "runs", trained.result["model"]
    scores = oxherd.evaluate(model, trained.data, split="train", storage=storage)
    assert oxherd.evaluate(model, trained.data, split="train", image_size=64, storage=storage).metrics != scores.metrics
    run = trained.client.get_run(trained.result["run_id"])
    key = f"evaluate/my data-{run.data.tags['dataset_fingerprint'][:8]}/train/AP"
    assert [point.value for point in trained.client.get_metric_history(run.info.run_id, key)] == [scores.metrics["AP"]]
    assert "test/AP" not in run.data.metrics


def test_the_registered_model_has_a_description_whose_code_runs(trained, tmp_path, monkeypatch, capsys):
    description = trained.client.get_model_version("shapes", "1").description
    assert description in trained.client.get_registered_model("shapes").description
    facts = ("my data", "&#91;bold&#93;square&#64;home, 三角形", f"{trained.result['latency_ms']:.1f} ms")
    assert all(fact in description for fact in facts)
    shutil.copy(trained.data / "val" / "0001.jpg", tmp_path / "image.jpg")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*)```", description, re.DOTALL)[1], {})
    (expected,) = oxherd.load(trained.result["model"]).predict(["image.jpg"])
    assert capsys.readouterr().out == f"{expected.labels} {expected.scores} {expected.boxes}\n"


def test_a_larger_epochs_is_answered_with_the_way_to_go_on_and_no_setting_of_the_recipe(trained):
    settings = {"weights": "none", "image_size": 128, "batch_size": 8, "optim.warmup_steps": 2, "name": "first"}
    settings |= {"augment.plain_epochs": 12, "data": trained.data, "storage": trained.folder / "runs"}
    with pytest.raises(oxherd.OxherdError, match=r"differs: epochs was 12 and is now 50\. A run cannot") as refusal:
        oxherd.train(**settings, epochs=50)
    assert f"--weights '{trained.result['model']}'" in str(refusal.value)
    with pytest.raises(oxherd.OxherdError, match=r"differs: augment.plain_epochs was 12.0 and is now 1.5\. Repeat"):
        oxherd.train(**{key: value for key, value in settings.items() if key != "augment.plain_epochs"}, epochs=12)


def test_a_model_that_is_not_in_the_registry_is_a_short_error(trained):
    with pytest.raises(oxherd.OxherdError, match="could not find models:/shapes/7"):
        oxherd.load("models:/shapes/7", storage=trained.folder / "runs")


def test_repeating_a_finished_run_changes_nothing_and_other_settings_are_refused(trained):
    again = subprocess.run(trained.command, **trained.options)
    assert "already finished" in again.stderr
    assert last_json(again.stdout) == trained.result | {"resumed_from_step": 36}
    assert len(trained.client.search_model_versions()) == 1

    other = subprocess.run([*trained.command, "--optim.lr", "0.5"], **trained.options)
    assert (
        other.returncode == 1 and "optim.lr was 0.01 and is now 0.5" in other.stderr and "Traceback" not in other.stderr
    )


def test_a_store_that_lacks_the_run_gets_a_new_one_with_every_metric(trained, tmp_path):
    uri, options = f"sqlite:///{tmp_path}/other.db", trained.options
    again = subprocess.run(trained.command, **options | {"env": options["env"] | {"MLFLOW_TRACKING_URI": uri}})
    result, first = last_json(again.stdout), trained.result
    assert "does not have this run" in again.stderr and result["run_id"] != first["run_id"]
    assert (result["metrics"], result["registered"]) == (first["metrics"], "models:/shapes/1")
    for key in ("loss/total", "val/AP", "best/AP"):
        expected = logged_steps(trained.client, first["run_id"], key)
        assert logged_steps(MlflowClient(uri), result["run_id"], key) == expected != []


def test_the_ui_serves_the_runs_on_loopback_and_a_busy_port_is_refused(trained):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = [*OXHERD, "ui", "--port", str(port)]
        assert "Pass another --port" in subprocess.run(command, **trained.options).stderr

    server = psutil.Popen(command, cwd=trained.folder, start_new_session=True)
    try:
        for _ in range(120):
            with suppress(requests.ConnectionError):
                requests.get(f"http://127.0.0.1:{port}/health", timeout=30)
                break
            time.sleep(0.5)
        query = {"run_id": trained.result["run_id"], "path": "config.yaml"}
        assert "epochs: 12" in requests.get(f"http://127.0.0.1:{port}/get-artifact", query, timeout=30).text
        assert "mlflow.workflowType" in requests.get(f"http://127.0.0.1:{port}/", timeout=30).text
        listeners = [c for p in [server, *server.children(True)] for c in p.net_connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in listeners} == {"127.0.0.1"}
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def test_ctrl_c_on_a_terminal_saves_and_leaves_no_process_and_python_continues_the_run(shapes, tmp_path):
    terminal, program_side = pty.openpty()
    command = [*OXHERD, "train", *SMALL, *flags({"data": shapes.location, "epochs": 10, "name": "x"})]
    command += ["--storage", tmp_path]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    driver = psutil.Popen(command, stdout=program_side, stderr=program_side, env=environment, start_new_session=True)
    os.close(program_side)
    shown = b""
    while b"AP50" not in shown:
        shown += os.read(terminal, 4096)
    processes = driver.children(recursive=True)
    os.killpg(driver.pid, signal.SIGINT)
    with suppress(OSError):
        while chunk := os.read(terminal, 4096):
            shown += chunk

    assert driver.wait() == 130
    assert b"starting" in shown and b"ETA" in shown and b"--name x" in shown and b"Traceback" not in shown
    assert_all_end(processes)
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    (interrupted,) = client.search_runs([client.get_experiment_by_name("oxherd").experiment_id])
    assert interrupted.info.status == "KILLED"

    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    settings = {"weights": "none", "image_size": 64, "batch_size": 8, "epochs": 10, "threads": 1, "storage": tmp_path}
    run = oxherd.train(data=shapes.location, name="x", **settings)
    assert (run.run_id, run.steps) == (interrupted.info.run_id, 30) and 3 <= run.resumed_from_step < 30
    steps = [metric.step for metric in client.get_metric_history(run.run_id, "loss/total")]
    assert steps == sorted({*range(3, 31, 3), 10, 20})
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before
    assert "MLFLOW_TRACKING_URI" not in os.environ and "RAY_AUTH_TOKEN" not in os.environ

    with pytest.raises(oxherd.OxherdError, match="Training diverged"):
        oxherd.train(data=shapes.location, name="y", optim={"lr": 1e30}, **settings)
    assert client.search_runs([interrupted.info.experiment_id], "run_name = 'y'")[0].info.status == "FAILED"


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("RAY_ADDRESS", "http://127.0.0.1:8265", "only `ray job submit` can use"), ("RAY_TMPDIR", None, "too long")],
)
def test_an_environment_that_ray_cannot_start_in_is_named(variable, value, message, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, value or str(tmp_path))
    with pytest.raises(oxherd.OxherdError, match=message), connect():
        pass


def test_the_suggested_evaluation_holds_out_the_images_that_training_did(make_job, capsys):
    show_next_steps(make_job(**{"dataset.split_seed": 3}), None, None)
    assert re.search(r"oxherd evaluate .* --dataset.split-seed=3", capsys.readouterr().err)


def test_a_worker_that_cannot_see_the_drivers_storage_refuses_to_train(make_job):
    with pytest.raises(oxherd.OxherdError, match=r"cannot see.*--storage"):
        require_job_visible(make_job())

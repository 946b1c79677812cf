"""Sweeps on a real embedded cluster, with a real store."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import optuna
import psutil
import pytest
import ray
import torch
from mlflow import MlflowClient

import oxherd
from oxherd.api.inputs import open_job
from oxherd.cluster.connect import connect
from oxherd.cluster.ray_tune import _PlanSearcher
from oxherd.cluster.reservation import wait_for_room
from oxherd.config.keys import read_settings
from oxherd.config.resolve import chosen_settings
from oxherd.model.folder import read_model_folder
from tests.commands import assert_all_end
from tests.servers import wait_until
from tests.sweep.quick_trials import quick_trials

pytestmark = pytest.mark.slow

TUNE = [sys.executable, str(Path(__file__).parents[2] / "pipelines" / "tune.py")]


@pytest.fixture(scope="module")
def settings(shapes_source, tmp_path_factory):
    return quick_trials(shapes_source, tmp_path_factory.mktemp("sweep"))


def children(client, parent):
    experiment = client.get_run(parent).info.experiment_id
    runs = client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{parent}'")
    return sorted(runs, key=lambda run: run.info.run_name)


def trials_at_a_kill(command, tmp_path):
    driver = psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    ended = (line for line in driver.stderr if line.startswith("trial "))
    next(ended), next(ended)
    (study_file,) = tmp_path.glob("runs/tune/*/study.db")

    def stored_trials():
        return optuna.load_study(study_name="sweep", storage=f"sqlite:///{study_file}").trials

    processes = driver.children(recursive=True)
    while stored_trials()[-1].state.is_finished():
        assert driver.poll() is None
        time.sleep(0.05)
    driver.kill()
    assert_all_end(processes)
    at_the_kill = stored_trials()
    assert {"RUNNING"} < {trial.state.name for trial in at_the_kill}
    return at_the_kill


@pytest.mark.parametrize("is_killed", [False, pytest.param(True, marks=pytest.mark.long)], ids=["unbroken", "killed"])
def test_a_sweep_ends_extends_confirms_and_reports(settings, tmp_path, is_killed):
    space = tmp_path / "space.yaml"  # some trials find nothing, and so are pruned
    space.write_text("optim.lr: {log: [1e-4, 1e-2]}\nevaluate.score_threshold: {choice: [0.001, 0.98, 0.99]}")
    flags = [word for key, value in (settings | {"space": space}).items() for word in (f"--{key}", str(value))]
    command = [*TUNE, *flags, "--threads", "1", "--register", "tuned", "--json", "--trials", "6"]
    at_the_kill = trials_at_a_kill(command, tmp_path) if is_killed else []

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and len(done.stdout.splitlines()) == 1, done.stderr + done.stdout
    (study_file,) = tmp_path.glob("runs/tune/*/study.db")
    resumed = json.loads(done.stdout)
    client = MlflowClient(resumed["tracking_uri"])
    assert len(resumed["trials"]) == len({json.dumps(trial["params"]) for trial in resumed["trials"]}) == 6
    assert all(
        old.params.items() <= new["params"].items() for old, new in zip(at_the_kill, resumed["trials"], strict=False)
    )
    assert [run.info.run_id for run in children(client, resumed["run_id"])] == [t["run_id"] for t in resumed["trials"]]
    assert client.search_runs([client.get_run(resumed["run_id"]).info.experiment_id], "status = 'RUNNING'") == []
    assert not resumed["confirmed"] and resumed["verdict"].startswith(("not confirmed", "no gain"))
    assert client.get_model_version("tuned", "1").tags["sweep_verdict"] == resumed["verdict"]

    same = settings | {"space": space, "storage": tmp_path / "runs"}
    sweep = oxherd.tune(**same, threads=1, trials=10, confirm=2, leaders=1, keep=1)

    assert sweep.run_id == resumed["run_id"] and len(sweep.trials) == 10
    assert [trial.metrics for trial in sweep.trials[:6]] == [trial["metrics"] for trial in resumed["trials"]]
    assert {trial.state for trial in sweep.trials} == {"finished", "pruned"}
    assert (sweep.trials[0].state, sweep.trials[0].steps) == ("finished", 6)
    for trial, child in zip(sweep.trials, children(client, sweep.run_id), strict=True):
        assert (child.data.tags["state"], child.info.status) in {("finished", "FINISHED"), ("pruned", "KILLED")}
        assert child.data.tags["state"] == trial.state and (trial.steps < 6) == (trial.state == "pruned")
        assert {key: float(child.data.params[key]) for key in trial.params} == trial.params
        assert [point.step for point in client.get_metric_history(child.info.run_id, "val/AP")] == [
            *range(2, trial.steps + 1, 2)
        ]

    assert [(gain.split, gain.seeds) for gain in sweep.confirmation] == [("val", 2), ("test", 2)]
    leader = sweep.trials[sweep.confirmation[0].trial]
    assert [run.data.params["seed"] for run in children(client, leader.run_id)] == ["1", "2"]
    rerun = oxherd.train(**settings | leader.params, seed=1, threads=1, storage=tmp_path / "alone")
    on_test = oxherd.evaluate(rerun.model, settings["data"], split="test", storage=tmp_path / "alone").metrics["AP"]
    logged = children(client, leader.run_id)[0].data.metrics
    assert logged["rerun/AP"] == rerun.metrics["AP"] != on_test == pytest.approx(logged["test/AP"], abs=1e-6)
    assert sorted(path.name for path in study_file.parent.glob("trials/*")) == [
        "trial-000",
        f"trial-{leader.number:03}",
    ]
    logged = {file.path for path in (None, "plots") for file in client.list_artifacts(sweep.run_id, path)}
    assert logged >= {
        "best.yaml",
        "leaderboard.csv",
        *(f"plots/{name}.png" for name in ("history", "importance", "parallel_coordinates")),
    }
    assert client.get_model_version("tuned", "1").run_id == resumed["best"]["run_id"]
    written = read_settings(sweep.config)
    changes = {key: float(written[key]) for key in sweep.best.params if key in written}
    assert changes == sweep.changes
    assert open_job(chosen_settings(sweep.config, {"storage": tmp_path / "alone"})).config.epochs == 3

    again = oxherd.tune(**same, register="confirmed")
    assert (again.trials, again.best, again.confirmation) == (sweep.trials, sweep.best, sweep.confirmation)
    assert client.get_model_version("confirmed", "1").run_id == sweep.best.run_id
    assert_mlflow_says_only_what_is_so(client, sweep)
    earlier = oxherd.models.versions("tuned", storage=tmp_path / "runs")[0]
    replaced = f"not confirmed: trial {sweep.best.number} has replaced it as the best"
    assert earlier.sweep_verdict == (sweep.verdict if earlier.run_id == sweep.best.run_id else replaced)


def assert_mlflow_says_only_what_is_so(client, sweep):
    parent, best = client.get_run(sweep.run_id), client.get_run(sweep.best.run_id)
    runs = client.search_runs([parent.info.experiment_id])
    finished = {trial.run_id: trial.metrics["AP"] for trial in sweep.trials if trial.state == "finished"}
    assert {run.info.run_id: run.data.metrics["best/AP"] for run in runs if "best/AP" in run.data.metrics} == finished
    assert sum("stopped/AP" in run.data.metrics for run in runs) == len(sweep.trials) - len(finished)

    winners = {"winner" if sweep.confirmed else "unconfirmed winner": 1} if sweep.best.number else {}
    roles = {"sweep": 1, "baseline": 1, "trial": len(sweep.trials) - 1 - len(winners), "rerun": 4} | winners
    assert Counter(run.data.tags["role"] for run in runs) == roles

    gain, metrics = sweep.confirmation[0], parent.data.metrics
    assert (metrics["gain/val"], metrics["gain_margin/val"]) == ((gain.gain, gain.margin) if winners else (0, 0))
    assert {name: metrics[f"importance/{name}"] for name in sweep.importance} == sweep.importance != {}
    assert all(key in parent.data.tags["mlflow.note.content"] for key in sweep.changes)
    model = client.get_logged_model(best.outputs.model_outputs[0].model_id)
    for tags in (parent.data.tags, best.data.tags, model.tags, client.get_model_version("confirmed", "1").tags):
        assert tags["sweep_verdict"] == sweep.verdict
    report = Path(client.download_artifacts(best.info.run_id, "report.html", str(Path(sweep.config).parents[3])))
    assert sweep.verdict in report.read_text() and sweep.verdict in Path(sweep.config).read_text()


@pytest.mark.long
def test_a_trial_in_a_reused_actor_gives_the_weights_that_train_gives(settings, tmp_path, monkeypatch):
    process_ids, on_result = set(), _PlanSearcher.on_trial_result

    def noting_the_process(self, trial_id, result):
        process_ids.add(result["pid"])
        return on_result(self, trial_id, result)

    monkeypatch.setattr(_PlanSearcher, "on_trial_result", noting_the_process)
    settings = settings | {"threads": 1, "storage": tmp_path}
    with connect():
        sweep = oxherd.tune(**settings, trials=3, concurrency=1, reduction=1)
        trained = oxherd.train(**settings | sweep.trials[2].params)

    assert len(process_ids) == 1
    in_the_sweep = read_model_folder(Path(sweep.config).parent / "trials" / "trial-002" / "best")
    torch.testing.assert_close(in_the_sweep.tensors, read_model_folder(Path(trained.model)).tensors, rtol=0, atol=0)
    assert trained.metrics == sweep.trials[2].metrics != sweep.trials[1].metrics


@pytest.mark.long
def test_diverged_trials_are_recorded_and_killed_ones_go_on_and_the_clock_pauses_the_rest(settings, tmp_path):
    (tmp_path / "space.yaml").write_text("loss.box_weight: {log: [1e38, 3e38]}")  # overflows
    sweep = settings | {"space": tmp_path / "space.yaml", "storage": tmp_path, "trials": 4, "reduction": 1}
    sweep |= {"epochs": 8, "evaluate.every": 4}

    def kill_the_actor_during(*numbers):
        for number in numbers:
            while not list(tmp_path.glob(f"tune/*/trials/trial-{number:03}/checkpoints")):
                time.sleep(0.02)
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if "Trainable" in "".join(process.cmdline()):
                        process.kill()
                        killed.append(number)

    killed = []
    threading.Thread(target=kill_the_actor_during, args=(0, 2), daemon=True).start()
    with connect():
        first = oxherd.tune(**sweep | {"trials": 1}, threads=1)
        paused = oxherd.tune(**sweep, concurrency=1, minutes=0.02, threads=1)
        result = oxherd.tune(**sweep, concurrency=1, threads=1)

    assert set(killed) == {0, 2} and (first.best.state, first.best.steps) == ("finished", 16)
    assert [trial.state for trial in paused.trials] == ["finished", "unfinished"]
    assert [trial.state for trial in result.trials] == ["finished", "failed", "failed", "failed"]
    assert all("diverged" in trial.error for trial in result.trials[1:]) and result.best.number == 0
    assert "loss.box_weight" not in read_settings(result.config)  # the baseline's is the recipe's, not a choice
    runs = children(MlflowClient(result.tracking_uri), result.run_id)
    assert [run.info.status for run in runs] == ["FINISHED", "FAILED", "FAILED", "FAILED"]


@pytest.mark.long
def test_two_worker_trials_are_pruned_without_leaking_a_core(settings, tmp_path):
    (tmp_path / "space.yaml").write_text("evaluate.score_threshold: {choice: [0.99]}")  # finds nothing, and so scores 0
    with connect(least_cpus=2):
        sweep = oxherd.tune(
            **settings | {"epochs": 6},
            workers=2,
            concurrency=1,
            trials=4,
            space=tmp_path / "space.yaml",
            storage=tmp_path,
        )
        for _ in range(100):
            if (free := ray.available_resources().get("CPU")) == ray.cluster_resources()["CPU"]:
                break
            time.sleep(0.1)
        assert free == ray.cluster_resources()["CPU"]
        # Ray itself can leak a group that is removed as soon as it is made, so a stopped trial must ask for none.
        groups, stop = len(ray.util.placement_group_table()), threading.Event()
        stop.set()
        assert list(wait_for_room({"CPU": 1}, 2, 2, stop)) == [] and len(ray.util.placement_group_table()) == groups
    assert [trial.state for trial in sweep.trials] == ["finished", "finished", "pruned", "pruned"]
    assert all(run.data.params["workers"] == "2" for run in children(MlflowClient(sweep.tracking_uri), sweep.run_id))


def test_ctrl_c_ends_a_sweep_whose_trials_are_waiting_for_room(settings, tmp_path):
    def interrupt_once_a_trial_is_queued():
        wait_until(lambda: list(tmp_path.glob("tune/*/study.db")))
        os.kill(os.getpid(), signal.SIGINT)

    with connect():
        ray.get(ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}]).ready())
        threading.Thread(target=interrupt_once_a_trial_is_queued, daemon=True).start()
        with pytest.raises(KeyboardInterrupt, match="repeat the command"):
            oxherd.tune(**settings, trials=2, storage=tmp_path)

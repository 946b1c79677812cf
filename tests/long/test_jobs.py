"""Submitted jobs on two nodes, with S3 and an MLflow server on Postgres."""

import shutil

import pytest

import oxherd
from oxherd.storage import locations
from tests.long.conftest import MLFLOW_PASSWORD
from tests.long.two_nodes import CHECKOUT, SECOND
from tests.s3_server import SECRET

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def edited_checkout(tmp_path_factory):
    """Its workers log a metric that the installed code does not, and its driver prints another word."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("platform", "models", "pipelines"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file, old, new in [
        ("training/meter", "train/lr", "train/edited"),
        ("terminal/training_view", "Next:", "Edited:"),
    ]:
        path = folder / "platform" / "oxherd" / f"{file}.py"
        path.write_text(path.read_text().replace(old, new))
    return folder


def test_a_submitted_run_uses_both_nodes_and_the_submitted_code(cluster, services, small, edited_checkout, monkeypatch):
    job = cluster.submit("train", small | {"epochs": 4, "workers": 2, "register": "trained"}, edited_checkout)
    result = job.result()

    assert (result["steps"], result["registered"]) == (12, "models:/trained/1")
    assert result["model"].startswith(services.bucket) and "Edited:" in job.output
    run = services.client.get_run(result["run_id"])
    assert run.info.status == "FINISHED" and "train/edited" in run.data.metrics
    assert cluster.cached_shards("head") and cluster.cached_shards("second")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", services.mlflow.uri)
    assert oxherd.load("models:/trained@champion").info == oxherd.load(result["model"]).info

    stored = locations.filesystem(services.bucket).find(services.bucket)
    logs = [log for log in cluster.folder.glob("ray/session_latest/logs/*") if log.is_file()]
    assert any(key.endswith("MLmodel") for key in stored) and any("job-driver" in log.name for log in logs)
    texts = [job.output.encode(), repr(run).encode(), *(locations.read(f"s3://{key}") for key in stored)]
    for secret in (MLFLOW_PASSWORD, SECRET):
        assert not any(secret.encode() in text for text in [*texts, *(log.read_bytes() for log in logs)])


def test_a_submitted_sweep_uses_both_nodes_and_registers_its_winner(cluster, services, small, edited_checkout):
    job = cluster.submit("tune", small | {"epochs": 3, "trials": 4, "register": "tuned"}, edited_checkout)
    result = job.result()

    assert "2 or more at a time" in job.output and result["registered"] == "models:/tuned/1"
    assert len(result["trials"]) == 4 and {trial["state"] for trial in result["trials"]} <= {"finished", "pruned"}
    assert all("train/edited" in services.client.get_run(trial["run_id"]).data.metrics for trial in result["trials"])
    assert services.client.get_model_version("tuned", "1").run_id == result["best"]["run_id"]
    assert locations.exists(result["config"].replace("best.yaml", "study.db"))


def test_the_plain_command_runs_the_checkout_that_the_cluster_was_started_from(cluster):
    assert (
        cluster.submit("train", {"epochs": 1, "image_size": 64, "workers": 2}, working_dir=None).result()["steps"] == 32
    )


@pytest.mark.parametrize("kept_on_the_head", ["storage", "data", "database", "embedded database"])
def test_what_only_the_head_can_see_is_refused_before_training(cluster, small, shapes, kept_on_the_head):
    disk = cluster.heads_disk
    shutil.copytree(shapes.location, disk / "data", dirs_exist_ok=True)
    settings, variables, message = {
        "storage": ({"storage": disk, "data": shapes.location}, [], f"{SECOND} cannot see the storage.*Pass --storage"),
        "data": ({"data": disk / "data"}, [], f"{SECOND} cannot see the dataset.*Pass --data"),
        "database": ({}, [f"MLFLOW_TRACKING_URI=sqlite:///{disk}/my.db"], "SQLite.*Set MLFLOW_TRACKING_URI"),
        "embedded database": ({}, ["MLFLOW_TRACKING_URI="], "SQLite.*Set MLFLOW_TRACKING_URI"),
    }[kept_on_the_head]
    job = cluster.submit("train", small | settings, variables=variables)
    job.wait_for(f"Error: .*{message}")
    assert job.status() != 0 and "Traceback" not in job.output and "YOLOX-nano" not in job.output


def test_the_default_storage_outlives_the_jobs_working_directory(cluster, small):
    job = cluster.submit("train", small | {"epochs": 1}, variables=["OXHERD_STORAGE=", "MLFLOW_TRACKING_URI="])
    result, storage = job.result(), cluster.folder / "head" / "oxherd-runs"
    assert result["model"].startswith(str(storage)) and result["tracking_uri"] == f"sqlite:///{storage}/mlflow.db"

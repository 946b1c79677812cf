"""From no worker node at all, under Ray's real autoscaler."""

import json
import re
from itertools import combinations

import mlflow
import pytest

import oxherd
from tests.commands import assert_same_weights
from tests.long.autoscaler import autoscaled, shipped_device
from tests.servers import wait_until

pytestmark = pytest.mark.long


def test_the_plain_command_finishes_on_a_node_that_was_started_for_it():
    with autoscaled({"CPU": 2}, 1) as cluster:
        result = cluster.submit("train", {}).result()
        assert result["steps"] == 320 and result["metrics"]["AP"] > 0.3 and len(cluster.workers()) == 1


@pytest.mark.parametrize("head_cpus", [None, 2], ids=["the shipped head", "a head with CPUs"])
def test_where_nodes_have_a_gpu_the_run_asks_for_one(small, head_cpus):
    variables = {"OXHERD_DEVICE": shipped_device()} if head_cpus else {}
    with autoscaled({"CPU": 2, "GPU": 1}, 1, variables, head_cpus) as cluster:
        job = cluster.submit("train", small | {"epochs": 1})
        job.wait_for("Error: .*torch finds no GPU")  # the node only claims to have one
        assert job.status() != 0 and "1 x cuda" in job.output and "Traceback" not in job.output
        assert any(bundle.get("GPU") == 1 for bundle in cluster.reservations())


def test_more_workers_than_are_up_are_waited_for_and_an_elastic_run_grows(small):
    with autoscaled({"CPU": 1}, 3) as cluster:
        blocker = cluster.submit("train", small | {"epochs": 150, "workers": 2, "evaluate.every": 50})
        blocker.wait_for("images/s")
        job = cluster.submit("train", small | {"epochs": 3000, "workers": "1:2", "evaluate.every": 10})
        job.wait_for("Training on 1 of up to 2")
        assert blocker.result()["steps"] == 450
        job.wait_for("More workers are available")
        job.wait_for("Training on 2 of up to 2")
        assert "lost" not in job.output


def test_a_sweep_grows_to_two_trials_at_once(small):
    with autoscaled({"CPU": 1}, 2) as cluster:
        result = cluster.submit("tune", small | {"epochs": 100, "trials": 3, "reduction": 1}).result()
        client = mlflow.MlflowClient(result["tracking_uri"])
        times = [[p.timestamp for p in client.get_metric_history(t["run_id"], "loss/total")] for t in result["trials"]]
        assert [trial["state"] for trial in result["trials"]] == ["finished"] * 3 and len(cluster.workers()) == 2
        assert any(max(min(a), min(b)) < min(max(a), max(b)) for a, b in combinations(times, 2))


def test_predict_gets_its_nodes(small, shapes_source, tmp_path):
    model = oxherd.train(**small, epochs=1, storage=tmp_path).model
    photos = tmp_path / "photos"
    photos.mkdir()
    for number in range(2000):
        (photos / f"{number}.jpg").symlink_to(shapes_source / "train" / "0001.jpg")
    with autoscaled({"CPU": 1}, 2) as cluster:
        result = cluster.submit("predict", {"out": tmp_path / "out", "workers": 2}, model, photos).result()
        assert (result["images"], result["failed"], len(cluster.workers())) == (2000, {}, 2)


def test_a_run_leaves_a_drained_node_in_mid_epoch_without_repeating_a_step_or_changing_a_bit(tmp_path):
    settings = {"epochs": 2, "image_size": 192, "batch_size": 8, "threads": 1, "precision": "fp32", "log_every": 1}
    unbroken = oxherd.train(**settings, storage=tmp_path)
    with autoscaled({"CPU": 1}, 2) as cluster:
        job = cluster.submit("train", settings | {"max_restarts": 0, "name": "spot"})
        wait_until(cluster.training_processes)
        client = mlflow.MlflowClient(f"sqlite:///{cluster.folder}/runs/mlflow.db")
        (run_id,) = json.loads((cluster.folder / "runs/train/spot/run.json").read_text())["run_ids"]
        wait_until(lambda: client.get_metric_history(run_id, "loss/total"))
        (node,) = cluster.workers()
        cluster.drain(node, seconds=60)
        left_at = int(job.wait_for(r"being drained.* step (\d+)")[1])
        assert int(job.wait_for(r"Continuing from step (\d+)")[1]) == left_at and left_at % 64
        result = job.result()
        assert "lost" not in job.output and node["node_id"] not in [each["node_id"] for each in cluster.workers()]
        assert_same_weights(result["model"].removesuffix("/best"), unbroken.model.removesuffix("/best"))


def test_a_trial_leaves_a_drained_node_too(small):
    with autoscaled({"CPU": 1}, 2) as cluster:
        job = cluster.submit("tune", small | {"epochs": 150, "trials": 1, "max_restarts": 0})
        wait_until(lambda: list(cluster.folder.glob("runs/tune/*/trials/*/checkpoints/*")))
        (node,) = cluster.workers()
        cluster.drain(node, seconds=120)
        (trial,) = job.result()["trials"]
        assert (trial["state"], trial["steps"]) == ("finished", 450) and re.search("being drained", job.output)

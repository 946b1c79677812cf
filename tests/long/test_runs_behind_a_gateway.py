"""Whole runs, through a real proxy in front of a real MLflow server."""

import itertools
import time

import pytest
from mlflow import MlflowClient

import oxherd
from tests.commands import logged_steps
from tests.gateway import gateway_to, in_json, page
from tests.long.conftest import every_logged_step
from tests.tracking.conftest import server  # noqa: F401

pytestmark = pytest.mark.long


@pytest.fixture
def gateway(server, monkeypatch):  # noqa: F811
    with gateway_to(server.address) as gateway:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", gateway.uri)
        yield gateway


def test_half_a_minute_of_outage_in_training_and_again_in_publishing_loses_nothing(gateway, small, tmp_path):
    replies = itertools.cycle([page(502), page(503), in_json(429)])
    starts, ends_at = ["metrics/get-history", "artifacts/MLmodel"], 0

    def refuse(path):
        nonlocal ends_at
        if starts and starts[0] in path:
            del starts[0]
            ends_at = time.monotonic() + 30
        return next(replies) if time.monotonic() < ends_at else None

    gateway.refuse = refuse
    run = oxherd.train(**small, epochs=10, storage=tmp_path, register="shapes")

    client = MlflowClient(gateway.uri)
    assert not starts and client.get_run(run.run_id).info.status == "FINISHED"
    assert logged_steps(client, run.run_id) == every_logged_step(10)
    assert [version.run_id for version in client.search_model_versions("name = 'shapes'")] == [run.run_id]
    assert oxherd.load("models:/shapes", storage=tmp_path).info == oxherd.load(run.model).info


def test_a_401_ends_a_run_at_its_start_or_in_the_middle(gateway, small, tmp_path):
    for refused in ("/", "metrics/get-history"):
        gateway.refuse = lambda path, refused=refused: in_json(401) if refused in path else None
        with pytest.raises(oxherd.OxherdError, match=r"401 Unauthorized.*MLFLOW_TRACKING_TOKEN"):
            oxherd.train(**small, epochs=1000, storage=tmp_path, name="denied")
        assert not (tmp_path / "train" / "denied" / "last").exists()

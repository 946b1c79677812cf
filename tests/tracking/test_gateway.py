"""A real MLflow server behind a real proxy."""

import itertools
import os
import re
from contextlib import closing

import pytest

import oxherd
from oxherd import OxherdError
from oxherd.errors import Unavailable
from oxherd.model.folder import Model, ModelInfo
from oxherd.storage import retries
from oxherd.storage.folders import Storage
from oxherd.storage.retries import retried, waiting_out_outages
from oxherd.terminal.training_view import show_next_steps
from oxherd.tracking import outbox as outbox_module
from oxherd.tracking.logged_model import log_model
from oxherd.tracking.metric_log import MetricLog
from oxherd.tracking.model_versions import list_versions, register_model
from oxherd.tracking.outbox import Outbox
from oxherd.tracking.store import AccessDenied, open_store
from oxherd.tracking.tracked_run import create_run, log_files
from oxherd.tracking.views import save_runs_view
from oxherd.training.events import Stepped
from oxherd_models.yolox import YOLOX
from tests.commands import logged_steps
from tests.gateway import gateway_to, in_json, page, self_signed
from tests.servers import free_ports, mlflow_server

pytestmark = pytest.mark.slow

OUTAGES = [page(502), page(503), in_json(429)]


@pytest.fixture
def store(gateway, tmp_path):
    return open_store(Storage.at(tmp_path), create=True)


@pytest.fixture
def run_id(store):
    return create_run(store, store.experiment_id("oxherd"), "run")


@pytest.mark.parametrize("body", [page, in_json])
@pytest.mark.parametrize(
    ("status", "kind"),
    [(status, Unavailable) for status in (408, 429, 500, 502, 503, 504)]
    + [(401, AccessDenied), (403, AccessDenied), (400, OxherdError), (413, OxherdError), (501, OxherdError)],
)
def test_a_reply_is_classed_by_its_status_whatever_its_body(gateway, store, run_id, body, status, kind):
    gateway.refuse = lambda path: body(status)
    for call in (
        lambda: store.client.log_metric(run_id, "loss", 1),
        lambda: store.client.create_registered_model("pets"),
    ):
        with pytest.raises(OxherdError, match=f"it answered {status}") as caught, store.errors("answer"):
            call()
        assert caught.type is kind

    gateway.refuse = lambda path: body(status) if "mlflow-artifacts" in path else None
    with pytest.raises(OxherdError, match=str(status)) as caught, store.errors("take a file"):
        log_files(store, run_id, {"a.txt": b"a"})
    assert caught.type is kind


def test_an_outage_loses_no_point(gateway, store, run_id, monkeypatch):
    monkeypatch.setattr(outbox_module, "SECONDS_BETWEEN_TRIES", 0)
    replies = itertools.cycle([*OUTAGES, None, None, None, None])
    gateway.refuse = lambda path: next(replies)
    with closing(Outbox(1, lambda notice: None)) as outbox:
        log = MetricLog(store, outbox, lambda: run_id, [])
        for step in range(1, 9):
            log.record(Stepped(step, 1, {"loss/total": 1 / step}))
            log.flush()
        outbox.drain()
    gateway.refuse = lambda path: None
    assert logged_steps(store.client, run_id) == [*range(1, 9)]


def test_a_model_is_registered_once_and_whole_though_each_stage_meets_an_outage(gateway, store, run_id, monkeypatch):
    monkeypatch.setattr(retries, "LONGEST_PAUSE_SECONDS", 0)
    lineage = {"run_id": run_id, "dataset_fingerprint": "abc"}
    info = ModelInfo(size="nano", classes=["cat"], category_ids=[1], image_size=64, metrics={"AP": 0.5})
    info = info.model_copy(update={"lineage": lineage})
    model = Model(info, YOLOX("nano", 1).state_dict())
    script = [("logged-models$", page(502)), ("mlflow-artifacts", page(503)), ("versions/create", in_json(429))]
    script += [("alias", page(502)), ("set-tag", None), ("set-tag", page(503))]
    gateway.refuse = lambda path: script.pop(0)[1] if script and re.search(script[0][0], path) else None

    with waiting_out_outages(5, lambda notice: None):
        uri = retried(lambda: register_model(store, run_id, log_model(store, run_id, model), "cats", info))()

    (version,) = list_versions(store, "cats")
    assert not script and uri == version.uri and version.aliases == ["champion"]
    assert (version.dataset_fingerprint, version.metrics) == ("abc", {"AP": 0.5})
    assert oxherd.load(f"runs:/{run_id}/model", storage=store.storage.root).info == info


def test_the_runs_have_an_address_on_the_server_even_if_it_refuses_a_view(gateway, store, make_job, capsys):
    experiment_id = store.experiment_id("with a view")
    gateway.refuse = lambda path: in_json(403) if "set-experiment-tag" in path else None
    assert "orderByKey=metrics.%60best%2FAP%60" in save_runs_view(store, experiment_id)

    gateway.refuse = lambda path: None
    show_next_steps(make_job(), None, store.address_of(save_runs_view(store, experiment_id)))
    shown = capsys.readouterr().err
    key = re.search(rf"{gateway.uri}/#/experiments/{experiment_id}/runs\?.*viewStateShareKey=(\w+)", shown)[1]
    assert f"mlflow.sharedViewState.{key}" in store.client.get_experiment(experiment_id).tags
    assert "oxherd ui" not in shown  # which refuses a server


def test_a_token_that_expires_ends_the_run_at_its_next_point(gateway, store, run_id):
    gateway.refuse = lambda path: in_json(401)
    with closing(Outbox(10, lambda notice: None)) as outbox:
        outbox.put(create_run, store, "0", "run").exception()
        log = MetricLog(store, outbox, lambda: run_id, [])
        with pytest.raises(AccessDenied, match=r"401 Unauthorized.*MLFLOW_TRACKING_TOKEN"):
            log.record(Stepped(1, 1, {"loss/total": 1.0}))
            log.flush()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(page(401), "401 Unauthorized"), (in_json(403), "permissions"), (page(200), "login"), (page(404), "MLflow 2")],
)
def test_the_server_is_checked_at_the_start(gateway, tmp_path, reply, cause):
    gateway.refuse = lambda path: reply
    with pytest.raises(OxherdError, match=cause) as caught:
        open_store(Storage.at(tmp_path), create=True)
    assert not isinstance(caught.value, Unavailable)


@pytest.mark.skipif("MLFLOW_2" not in os.environ, reason="needs MLFLOW_2, a folder with MLflow 2 installed in it")
def test_an_mlflow_2_server_is_refused_at_the_start(tmp_path, monkeypatch):
    with mlflow_server(tmp_path, str(tmp_path / "store"), str(tmp_path), PYTHONPATH=os.environ["MLFLOW_2"]) as old:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", old.uri)
        assert open_store(Storage.at(tmp_path)).client.get_experiment("0").name == "Default"
        with pytest.raises(OxherdError, match="Upgrade the server to MLflow 3"):
            open_store(Storage.at(tmp_path), create=True)


def test_a_closed_port_is_an_outage(no_retries, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(Unavailable, match="does not answer"):
        open_store(Storage.at(tmp_path), create=True)


def test_an_untrusted_certificate_is_no_outage_and_the_advice_works(server, no_retries, tmp_path, monkeypatch):
    with gateway_to(server.address, self_signed(tmp_path / "gateway.pem")) as gateway:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", gateway.uri)
        with pytest.raises(OxherdError, match=r"not trusted.*MLFLOW_TRACKING_SERVER_CERT_PATH") as caught:
            open_store(Storage.at(tmp_path), create=True)
        assert not isinstance(caught.value, Unavailable)
        monkeypatch.setenv("MLFLOW_TRACKING_SERVER_CERT_PATH", str(tmp_path / "gateway.pem"))
        open_store(Storage.at(tmp_path), create=True)

import pytest

from tests.gateway import gateway_to
from tests.servers import mlflow_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with mlflow_server(folder, f"sqlite:///{folder}/server.db", str(folder / "artifacts")) as server:
        yield server


@pytest.fixture
def no_retries(monkeypatch):
    """Of the libraries' own, so that every failure reaches Oxherd, and at once."""
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")


@pytest.fixture
def gateway(server, no_retries, monkeypatch):
    with gateway_to(server.address) as gateway:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", gateway.uri)
        yield gateway

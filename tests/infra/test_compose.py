"""infra/compose.yaml, as Compose itself resolves it. No Docker engine is needed."""

import json
import os
import subprocess

import pytest
from mlflow.server.security_utils import is_allowed_host_header

from tests.infra.files import ROOT, load, program

SECRETS = {name: f"chosen-{name}" for name in ("POSTGRES_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY")}


def compose_config(variables):
    # The example takes the place of the developer's own infra/.env.
    command = [program("docker-compose", "conda-forge: docker-compose"), "--env-file", "infra/.env.example"]
    command += ["--file", "infra/compose.yaml", "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env={"PATH": os.defpath} | variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    result = compose_config(SECRETS)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    result = compose_config({name: value for name, value in SECRETS.items() if name != missing})
    assert result.returncode != 0
    assert missing in result.stderr


def test_every_password_and_key_is_the_users(services):
    variables = [item for service in services.values() for item in service["environment"].items()]
    used = {value for name, value in variables if "PASSWORD" in name or "KEY" in name}
    assert used == set(SECRETS.values())
    # Without a key of its own, SeaweedFS lets everyone in.
    assert services["s3"]["environment"]["AWS_SECRET_ACCESS_KEY"] == SECRETS["S3_SECRET_KEY"]


def test_only_mlflow_and_s3_are_published_and_only_on_loopback(services):
    ports = [(name, port.get("host_ip")) for name, service in services.items() for port in service.get("ports", [])]
    assert sorted(ports) == [("mlflow", "127.0.0.1"), ("s3", "127.0.0.1")]
    assert not any("network_mode" in service for service in services.values())


def test_telemetry_is_off(services):
    assert services["mlflow"]["environment"]["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert "-master.telemetry=false" in services["s3"]["command"]


@pytest.mark.parametrize(
    ("host", "allowed"),
    [("127.0.0.1:5000", True), ("localhost:5000", True), ("mlflow:5000", True), ("example.com:5000", False)],
)
def test_mlflow_answers_to_its_own_names_alone(host, allowed):
    command = load("infra/compose.yaml")["services"]["mlflow"]["command"]
    (hosts,) = [word.removeprefix("--allowed-hosts=") for word in command if word.startswith("--allowed-hosts=")]
    assert is_allowed_host_header(hosts.split(","), host) == allowed


def test_mlflow_waits_for_its_database_and_bucket(services):
    def awaited(name):
        return {other: wait["condition"] for other, wait in services[name]["depends_on"].items()}

    assert awaited("mlflow") == {"postgres": "service_healthy", "bucket": "service_completed_successfully"}
    assert awaited("bucket") == {"s3": "service_healthy"}
    assert all("healthcheck" in services[name] for name in ("postgres", "s3", "mlflow"))


@pytest.mark.parametrize(("name", "folder"), [("postgres", "/var/lib/postgresql/data"), ("s3", "/data")])
def test_data_is_in_a_named_volume(services, name, folder):
    (volume,) = services[name]["volumes"]
    assert (volume["type"], volume.get("source"), volume["target"]) == ("volume", name, folder)

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient

from tests.long.two_nodes import HEAD, TwoNodes, make_network
from tests.s3_server import new_bucket, running_s3
from tests.servers import mlflow_server, postgres_server

MLFLOW_PASSWORD = "an-mlflow-password"  # the server ignores it; it is in the URI to show that it never leaks


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    """S3, and an MLflow server on Postgres with its artifacts there."""
    make_network()
    with running_s3(HEAD) as s3, postgres_server() as database:
        bucket = new_bucket()
        with mlflow_server(tmp_path_factory.mktemp("mlflow"), database.uri, f"{bucket}/mlflow") as mlflow:
            uri = mlflow.uri.replace("://", f"://someone:{MLFLOW_PASSWORD}@")
            variables = {"MLFLOW_TRACKING_URI": uri, "OXHERD_STORAGE": f"{bucket}/runs"}
            yield SimpleNamespace(
                s3=s3, mlflow=mlflow, client=MlflowClient(mlflow.uri), bucket=bucket, variables=variables
            )


@pytest.fixture(scope="module")
def nodes(services):
    with ExitStack() as stack:
        yield TwoNodes(stack, services.variables)


@pytest.fixture
def cluster(nodes):
    nodes.start_second_node()
    return nodes


@pytest.fixture(scope="session")
def small(shapes_source):
    """Three steps an epoch."""
    return {"data": shapes_source, "weights": "none", "image_size": 64, "batch_size": 8, "threads": 1}


def every_logged_step(epochs):
    return sorted({*range(3, 3 * epochs + 1, 3), *range(10, 3 * epochs + 1, 10)})

"""Failures and leases on a real S3 server."""

import logging
import subprocess
import sys

import boto3
import pytest
import torch

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.dataset import Dataset
from oxherd.data.ingest.preparation import prepare
from oxherd.data.sampling.augment import Augmenter
from oxherd.data.sampling.loader import BatchRequest, load_batches
from oxherd.data.sampling.order import SampleOrder
from oxherd.errors import OxherdError, StorageFailure, Unavailable
from oxherd.notices import LOGGER
from oxherd.storage import claim, locations
from oxherd.storage.retries import waiting_out_outages
from tests.gateway import gateway_to, page, self_signed
from tests.s3_server import new_bucket, s3_bucket, s3_server  # noqa: F401
from tests.servers import free_ports, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def bucket(s3_bucket, monkeypatch):  # noqa: F811
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    return s3_bucket


def kind_of_failure(bucket, endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    with pytest.raises(StorageFailure) as caught:
        locations.write(f"{bucket}/file", b"content")
    return caught.type


def test_a_closed_port_is_an_outage(bucket, monkeypatch):
    assert kind_of_failure(bucket, f"http://127.0.0.1:{free_ports(1)[0]}", monkeypatch) is Unavailable


@pytest.mark.parametrize(("status", "kind"), [(503, Unavailable), (429, Unavailable), (413, StorageFailure)])
def test_a_gateways_reply_is_classed_by_its_status(bucket, s3_server, monkeypatch, status, kind):  # noqa: F811
    with gateway_to(s3_server.address) as gateway:
        gateway.refuse = lambda path: page(status)
        assert kind_of_failure(bucket, gateway.uri, monkeypatch) is kind


def test_a_wrong_key_is_no_outage(bucket, s3_server, monkeypatch):  # noqa: F811
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with gateway_to(s3_server.address) as gateway:  # another address, and so a new client
        assert kind_of_failure(bucket, gateway.uri, monkeypatch) is StorageFailure


def test_a_missing_object_reads_as_empty_and_a_forbidden_one_is_an_error(bucket, s3_server, monkeypatch):  # noqa: F811
    locations.write(f"{bucket}/labels.txt", b"content")
    files = [f"{bucket}/gone.txt", f"{bucket}/labels.txt"]
    assert list(locations.read_each(files)) == [b"", b"content"]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with gateway_to(s3_server.address) as gateway:
        monkeypatch.setenv("AWS_ENDPOINT_URL", gateway.uri)
        with pytest.raises(StorageFailure, match=r"labels\.txt"):
            list(locations.read_each(files[1:]))


def test_an_untrusted_certificate_is_no_outage(bucket, s3_server, tmp_path, monkeypatch):  # noqa: F811
    with gateway_to(s3_server.address, self_signed(tmp_path / "gateway.pem")) as gateway:
        assert kind_of_failure(bucket, gateway.uri, monkeypatch) is StorageFailure


def test_on_a_versioned_bucket_the_holder_writes_only_to_answer_a_newcomer(s3_server, monkeypatch):  # noqa: F811
    bucket = new_bucket()
    monkeypatch.setattr(claim, "HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(claim, "SILENT_BEATS", 1000)
    s3, name, folder = boto3.client("s3"), locations.name_of(bucket), f"{bucket}/train/a"
    s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    reads, read_each = [], locations.read_each
    monkeypatch.setattr(locations, "read_each", lambda files: reads.append(files) or read_each(files))

    def versions_after_some_beats():
        reads.clear()
        wait_until(lambda: len(reads) > 10)
        return len(s3.list_object_versions(Bucket=name)["Versions"])

    with claim.claim(folder) as still_held:
        assert versions_after_some_beats() == 1
        for versions in (3, 5):  # a knock and its answer each time
            with pytest.raises(OxherdError, match="another process"), claim.claim(folder):
                pass
            assert versions_after_some_beats() == versions
        still_held()
    assert not locations.exists(f"{folder}/.lease") and not locations.exists(f"{folder}/.knock")


def test_the_loaders_processes_wait_out_an_outage(bucket, s3_server, shapes_source, make_job, tmp_path, monkeypatch):  # noqa: F811
    job = make_job()
    location = prepare(str(shapes_source), f"{bucket}/shapes").location
    remote = Dataset.open(location, DatasetConfig(cache_dir=str(tmp_path / "empty cache")))
    requests = [BatchRequest(range(start, start + 4), 64, False) for start in (0, 4)]

    def batches(dataset):
        augmenter = Augmenter(SampleOrder(dataset.split("train"), 0), job.config.augment, 0, 64)
        return load_batches(augmenter, requests, processes=2, largest=requests[0])

    (notices := tmp_path / "notices").touch()
    monkeypatch.setattr(LOGGER, "handlers", [logging.FileHandler(notices, delay=True)])
    with waiting_out_outages(5), s3_server.down():
        waiting = batches(remote)
        wait_until(lambda: "Trying again" in notices.read_text(), seconds=60)
    torch.testing.assert_close(list(waiting), list(batches(job.dataset)), rtol=0, atol=0)


def test_classing_an_error_imports_no_library(tmp_path):
    program = f"""
import sys
from oxherd.storage.transient import is_storage_error, may_pass
try:
    open({str(tmp_path / "missing")!r})
except OSError as error:
    assert is_storage_error(error) and not may_pass(error)
assert not {{"aiohttp", "botocore", "mlflow", "requests", "sqlalchemy"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)

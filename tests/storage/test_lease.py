import boto3
import pytest

from oxherd import OxherdError
from oxherd.storage import claim, locations
from tests.s3_server import s3_bucket, s3_server  # noqa: F401
from tests.servers import wait_until

pytestmark = pytest.mark.slow


def test_on_a_versioned_bucket_the_holder_writes_only_to_answer_a_newcomer(s3_bucket, monkeypatch):  # noqa: F811
    monkeypatch.setattr(claim, "HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(claim, "SILENT_BEATS", 1000)
    s3, name, folder = boto3.client("s3"), locations.name_of(s3_bucket), f"{s3_bucket}/train/a"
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

import os
import signal
import threading
from dataclasses import replace
from multiprocessing import get_context

import pytest
import torch

import oxherd
from oxherd import OxherdError
from oxherd.model.folder import read_model_folder
from oxherd.storage import claim, locations
from oxherd.training.events import Notice, Started
from tests.s3_server import s3_bucket, s3_server  # noqa: F401
from tests.servers import wait_until
from tests.training.runs import after_step, of_kind, run

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def impatient_client(monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")


def test_an_outage_ends_in_an_error_or_is_outlasted_and_the_weights_are_the_same(make_job, s3_server, s3_bucket):  # noqa: F811
    local = make_job(epochs=3)
    job = replace(local, folder=f"{s3_bucket}/runs [1]/a")
    run(job, until=after_step(2))

    hasty = replace(job, config=job.config.model_copy(update={"outage_minutes": 0}))
    with pytest.raises(OxherdError, match=r"Cannot write s3://.*Gave up"):
        run(hasty, until=lambda event: isinstance(event, Started) and s3_server.kill())
    s3_server.start()

    def outage(event):
        if after_step(4)(event):
            s3_server.kill()
        if isinstance(event, Notice):
            s3_server.start()

    state, events = run(job, until=outage)
    assert events[0].step == 2 and "Trying again" in of_kind(events, Notice)[0].text
    torch.testing.assert_close(state.tensors(), run(local)[0].tensors(), rtol=0, atol=0)
    torch.testing.assert_close(read_model_folder(job.best).tensors, read_model_folder(local.best).tensors)
    # The server may finish an upload of step 3 that the client gave up on, even after that checkpoint was removed.
    steps = {int(name.split("-")[1]) for name in locations.contents_of(job.checkpoints)}
    assert steps - {3} == {6, 9} and len(locations.contents_of(local.checkpoints)) == 2
    assert (
        oxherd.load(job.best).info == oxherd.load(f"{job.best}/model.json").info == read_model_folder(local.best).info
    )

    locations.remove(job.checkpoints)
    assert locations.contents_of(job.best) and not locations.contents_of(job.checkpoints)


def test_a_live_driver_keeps_its_name_and_a_dead_one_does_not(s3_bucket, monkeypatch):  # noqa: F811
    monkeypatch.setattr(claim, "HEARTBEAT_SECONDS", 0.2)
    folder = f"{s3_bucket}/train/b"

    def hold():
        with claim.claim(folder):
            threading.Event().wait()

    driver = get_context("fork").Process(target=hold)
    driver.start()
    wait_until(lambda: locations.exists(f"{folder}/.lease"))
    with pytest.raises(OxherdError, match="b is training in another process"), claim.claim(folder):
        pass
    os.kill(driver.pid, signal.SIGKILL)
    driver.join()

    with claim.claim(folder) as still_held:
        still_held()
    assert not locations.exists(f"{folder}/.lease")


def test_a_driver_whose_lease_was_taken_finds_out(s3_bucket, monkeypatch):  # noqa: F811
    monkeypatch.setattr(claim, "HEARTBEAT_SECONDS", 0.2)
    folder = f"{s3_bucket}/train/c"
    with pytest.raises(OxherdError, match="another process"), claim.claim(folder) as still_held:
        wait_until(lambda: locations.write(f"{folder}/.lease", b"a rival") or still_held(), seconds=30)
    assert locations.read(f"{folder}/.lease") == b"a rival"

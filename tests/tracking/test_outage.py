from contextlib import closing

import pytest

from oxherd import OxherdError
from oxherd.errors import Unavailable
from oxherd.storage.folders import Storage
from oxherd.tracking.metric_log import MetricLog
from oxherd.tracking.outbox import Outbox
from oxherd.tracking.store import open_store
from oxherd.tracking.tracked_run import create_run, find_run, log_files
from oxherd.training.events import Started, Stepped
from tests.commands import logged_steps
from tests.servers import mlflow_server, wait_until

pytestmark = pytest.mark.slow


def steps(*numbers):
    return tuple(Stepped(number, 1, {"loss/total": 1 / number}) for number in numbers)


def test_metrics_wait_out_an_outage_and_are_never_doubled(tmp_path, monkeypatch):
    with mlflow_server(tmp_path, f"sqlite:///{tmp_path}/server.db", str(tmp_path)) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri.replace("://", "://me:hunter2@") + "/")
        store, notices = open_store(Storage.at(tmp_path)), []
        run_id = create_run(store, store.experiment_id("oxherd"), "run")
        assert find_run(store, ["0" * 32, run_id]) == (run_id, False)

        with closing(Outbox(0, notices.append)) as outbox:
            log = MetricLog(store, outbox, lambda: run_id, [])
            with server.down():
                for event in steps(1, 2, 3, 2, 3, 4):  # as after a lost worker
                    log.record(event)
                    log.flush()
                with pytest.raises(OxherdError, match=r"does not answer.*repeat the command") as gave_up:
                    outbox.drain()
                with pytest.raises(Unavailable), store.errors("take a file"):
                    log_files(store, run_id, {"a.txt": b"a"})
            wait_until(lambda: not outbox.outage)
            outbox.drain()
            assert logged_steps(store.client, run_id) == [1, 2, 3, 4]
            assert len(notices) == 2 and "hunter2" not in f"{notices} {gave_up.value}"

            resumed = MetricLog(store, outbox, lambda: run_id, [])  # as after a killed driver, which had not sent 5
            resumed.record(Started(5, 9, steps(1, 2, 3, 4, 5)))
            resumed.flush()
            outbox.drain()
            assert logged_steps(store.client, run_id) == [1, 2, 3, 4, 5]

            store.client.delete_run(run_id)
            resumed.record(*steps(6))
            resumed.flush()
            with pytest.raises(OxherdError, match="could not take the run's metrics") as refused:
                outbox.drain()
            assert not isinstance(refused.value, Unavailable) and find_run(store, [run_id]) == (None, False)

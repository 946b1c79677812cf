"""One MLflow run: its description, metrics, files and state. Every call goes through the outbox."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Dataset as LoggedDataset
from mlflow.entities import DatasetInput, LifecycleStage, Param, RunTag
from mlflow.exceptions import MlflowException

from oxherd import __version__
from oxherd.code_version import code_version, git_commit
from oxherd.config.group import Sources, each_of, title_of
from oxherd.config.keys import Settings, as_settings, settings_yaml, without_secrets
from oxherd.errors import OxherdError
from oxherd.storage import locations
from oxherd.storage.retries import retried
from oxherd.tracking.metric_log import MetricLog
from oxherd.tracking.outbox import Outbox
from oxherd.tracking.store import Store
from oxherd.training.ending import Ending
from oxherd.training.events import Started
from oxherd.training.job import Job

SECONDS_FOR_A_RUN_ID = 5  # after that the run starts, and its model does not name it
SECONDS_FOR_LAST_WORDS = 10.0  # when a run fails or is stopped. What is not sent by then goes when it continues
SWEEP_NAME = "sweep"
LONGEST_TAG = 5000
LONGEST_DATASET_NAME = 500  # that MLflow takes


class TrackedRun:
    def __init__(
        self, store: Store, outbox: Outbox, open_run: Callable[[], str], job: Job, placement: Settings
    ) -> None:
        self._store, self._outbox, self._job, self._is_closed = store, outbox, job, False
        self._run_id = outbox.put(open_run)
        self.metrics = MetricLog(store, outbox, self._run_id.result, job.dataset.classes)
        self._put(set_state, "running")
        self._put(_describe, job, as_settings(job.config) | placement)

    def lineage(self) -> dict[str, str]:
        """What a model records of its making."""
        is_open = wait([self._run_id], 0 if self._outbox.outage else SECONDS_FOR_A_RUN_ID).done
        return ({"run_id": self._run_id.result()} if is_open else {}) | _origin(self._job)

    def set_tags(self, **tags: str) -> None:
        self._put(set_tags, tags)

    def end(self, ending: Ending) -> None:
        """Points that MLflow has already are not logged again."""
        self.metrics.record(Started(ending.steps, ending.steps, tuple(ending.history)))
        self.metrics.add_summary(ending)
        if ending.error:
            self.set_tags(error=ending.error)
        self.close(ending.state)

    def close(self, state: str) -> None:
        if not self._is_closed:
            self._is_closed = True
            self.metrics.flush()
            self._put(set_state, state)

    @contextmanager
    def closing(self) -> Iterator[None]:
        """Keeps the state true however the block ends, and waits until MLflow has everything."""
        try:
            yield
        except BaseException as error:
            with suppress(OxherdError):  # it must not hide the error that ended the run
                self.close("failed" if isinstance(error, Exception) else "paused")
                self._outbox.drain(SECONDS_FOR_LAST_WORDS)
            raise
        self.close("finished")
        self._outbox.drain()

    def _put(self, call: Callable[..., None], *arguments: object) -> None:
        self._outbox.put(lambda: call(self._store, self._run_id.result(), *arguments))


@retried
def find_run(store: Store, run_ids: Sequence[str]) -> tuple[str | None, bool]:
    """The one of them that this store has, and whether it is finished there."""
    with store.errors("find the run"):
        for run_id in run_ids:
            try:
                if (info := store.client.get_run(run_id).info).lifecycle_stage == LifecycleStage.ACTIVE:
                    return run_id, info.status == "FINISHED"
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
    return None, False


@retried
def create_run(store: Store, experiment_id: str, name: str) -> str:
    with store.errors("start a run"):
        return str(store.client.create_run(experiment_id, run_name=name).info.run_id)


def set_state(store: Store, run_id: str, state: str) -> None:
    """MLflow's statuses cannot tell pruned from paused, so the state is a tag as well."""
    set_tags(store, run_id, {"state": state})
    with store.errors("update the run"):
        if state == "running":
            store.client.update_run(run_id, status="RUNNING")
        else:
            store.client.set_terminated(run_id, {"finished": "FINISHED", "failed": "FAILED"}.get(state, "KILLED"))


def set_tags(store: Store, run_id: str, tags: dict[str, str]) -> None:
    with store.errors("update the run"):
        store.client.log_batch(run_id, tags=[RunTag(key, value[:LONGEST_TAG]) for key, value in tags.items()])


def log_files(store: Store, run_id: str, files: dict[str, bytes]) -> None:
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        store.client.log_artifacts(run_id, folder)


def dataset_title(job: Job) -> str:
    return title_of(_data_sources(job))


def _describe(store: Store, run_id: str, job: Job, settings: Settings) -> None:
    """Log the settings, the lineage and the data's report, unless that was done before."""
    dataset = job.dataset
    logged_dataset = LoggedDataset(
        name=dataset_title(job)[:LONGEST_DATASET_NAME],
        digest=dataset.fingerprint[:32],
        source_type="local",
        source=json.dumps({"uri": " ".join(each_of(_data_sources(job)))}),
        profile=json.dumps(dataset.summary()["splits"]),
    )
    with store.errors("describe the run"):
        if store.client.get_run(run_id).data.params:  # they go last, and could not be changed
            return
        store.client.log_inputs(run_id, [DatasetInput(logged_dataset)])
        files = {} if job.sweep else {f"dataset/{name}": content for name, content in dataset.report_files().items()}
        repeatable = settings | ({"weights": job.parent.reference} if job.parent else {})  # an alias may have moved
        log_files(store, run_id, files | {"config.yaml": settings_yaml(repeatable).encode()})
        sweep = {SWEEP_NAME: locations.name_of(job.sweep)} if job.sweep else {}
        set_tags(store, run_id, _origin(job) | _code_tags() | sweep)
        store.client.log_batch(run_id, params=[Param(key, str(value)) for key, value in settings.items()])


def _data_sources(job: Job) -> Sources:
    sources: Sources = without_secrets(job.config.data or "demo")
    return sources


def _code_tags() -> dict[str, str]:
    """MLflow's pages show a commit only beside a source's name."""
    tags = {"mlflow.source.name": f"oxherd {__version__}", "mlflow.source.type": "LOCAL"}
    return tags | ({"mlflow.source.git.commit": commit} if (commit := git_commit()) else {})


def _origin(job: Job) -> dict[str, str]:
    parent = job.parent.lineage() if job.parent else {}
    return {"dataset_fingerprint": job.dataset.fingerprint, "code_version": code_version()} | parent

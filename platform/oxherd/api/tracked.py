"""What `train` and `tune` both begin with: a folder of their own, its record, and a run in MLflow."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from oxherd.cluster.connect import autoscaler_limits
from oxherd.cluster.nodes import other_nodes
from oxherd.cluster.visibility import USE_A_SERVER, require_shared
from oxherd.config.keys import Settings
from oxherd.errors import OxherdError
from oxherd.storage import locations
from oxherd.storage.claim import StillHeld, claim
from oxherd.storage.folders import Storage
from oxherd.storage.retries import waiting_out_outages
from oxherd.terminal.console import warn
from oxherd.tracking.outbox import Outbox
from oxherd.tracking.store import Store, open_store, users_uri
from oxherd.tracking.tracked_run import create_run, find_run
from oxherd.training.job import Job
from oxherd.training.run_record import RunRecord, open_record


@dataclass
class Tracked:
    job: Job
    store: Store
    outbox: Outbox
    experiment_id: str
    record: RunRecord
    still_held: StillHeld
    known_run_id: str | None  # None until the store has a run for this folder

    def run_id(self) -> str:
        """Creates the run if need be, which also binds the name to its settings."""
        if self.known_run_id is None:
            if self.record.run_ids:
                warn(f"{self.store.shown_uri} does not have this run, so it gets a new one, with the metrics so far.")
            self.known_run_id = create_run(self.store, self.experiment_id, locations.name_of(self.job.folder))
            self.record.run_ids.append(self.known_run_id)
            self.record.save(self.job.folder)
        return self.known_run_id

    def require_shared(self, device: str) -> None:
        """On a cluster of several nodes, nothing may rest on one node's disk."""
        nodes = other_nodes("GPU" if device == "cuda" else "CPU")
        storage, database = self.store.storage, self.store.database_file
        if storage.is_remote and not users_uri() and (nodes or autoscaler_limits()):
            raise OxherdError(f"MLflow's store would be a SQLite file on this one node of the cluster. {USE_A_SERVER}")
        if nodes:
            require_shared(self.job.dataset, self.job.folder, str(database.parent) if database else None, nodes)


@contextmanager
def open_tracked(job: Job, identity: Settings) -> Iterator[Tracked]:
    """`identity` is what must be the same for the folder's run to continue."""
    store = open_store(Storage.at(job.config.storage), create=True)
    with (
        waiting_out_outages(job.config.outage_minutes),
        claim(job.folder) as still_held,
        closing(Outbox(job.config.outage_minutes, warn)) as outbox,
    ):
        record = open_record(job.folder, identity, job.dataset.fingerprint, job.parent)
        experiment_id = store.experiment_id(job.config.experiment)
        yield Tracked(job, store, outbox, experiment_id, record, still_held, find_run(store, record.run_ids))

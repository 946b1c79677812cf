"""What `train` and `tune` both begin with: a folder that no other driver has, its record, and the MLflow store."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from oxherd.config.keys import Settings
from oxherd.notices import notify
from oxherd.storage import locations
from oxherd.storage.claim import StillHeld, claim
from oxherd.storage.folders import Storage
from oxherd.storage.retries import waiting_out_outages
from oxherd.tracking.model_versions import require_registry
from oxherd.tracking.outbox import Outbox
from oxherd.tracking.store import Store, open_store
from oxherd.tracking.tracked_run import create_run, find_run
from oxherd.training.job import Job
from oxherd.training.run_record import RunRecord, open_record


@dataclass
class Session:
    folder: str
    store: Store
    outbox: Outbox
    experiment_id: str
    record: RunRecord
    still_held: StillHeld
    known_run_id: str | None  # None until the store has a run for this folder
    was_finished: bool  # in that store, when the command began

    def run_id(self) -> str:
        """Creates the run if need be, which also binds the name to its settings."""
        if self.known_run_id is None:
            if self.record.run_ids:
                notify(f"{self.store.shown_uri} does not have this run, so it gets a new one, with the metrics so far.")
            self.known_run_id = create_run(self.store, self.experiment_id, locations.name_of(self.folder))
            self.record.run_ids.append(self.known_run_id)
            self.record.save(self.folder)
        return self.known_run_id


@contextmanager
def open_session(job: Job, identity: Settings, given: Collection[str]) -> Iterator[Session]:
    """`identity` is what must be the same for the folder's run to continue. `given` are the keys that the user set."""
    store, minutes = open_store(Storage.at(job.config.storage), create=True), job.config.outage_minutes
    if job.config.register_as:
        require_registry(store, job.config.register_as)
    with claim(job.folder) as still_held, waiting_out_outages(minutes), closing(Outbox(minutes, notify)) as outbox:
        dataset = job.dataset
        record = open_record(
            job.folder, identity, dataset.fingerprint, job.parent, given, job.best, dataset.left_out_rows()
        )
        experiment_id = store.experiment_id(job.config.experiment)
        yield Session(job.folder, store, outbox, experiment_id, record, still_held, *find_run(store, record.run_ids))

"""What happens to a run's best model once training ends."""

from oxherd.inference.model import read_model_folder
from oxherd.tracking.registry import log_model, register_model
from oxherd.tracking.store import Store
from oxherd.training.job import Job


def publish(job: Job, store: Store, run_id: str) -> str | None:
    """Log the best model, and register it if asked. Returns the registered version's URI.

    Calling it again completes whatever failed, and repeats nothing.
    """
    model_uri = log_model(store, run_id, job.best, read_model_folder(job.best).info)
    return register_model(store, run_id, model_uri, job.config.register_as) if job.config.register_as else None

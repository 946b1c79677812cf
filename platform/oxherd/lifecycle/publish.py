"""What happens to a run's best model once training ends."""

from oxherd.evaluation.analysis import read_analysis
from oxherd.evaluation.html_report import report_files
from oxherd.evaluation.latency import Row, frames_to_time, time_models
from oxherd.model.exporting import to_unchecked_onnx
from oxherd.model.folder import Model, read_model_folder
from oxherd.storage.retries import retried
from oxherd.tracking.logged_model import log_latency, log_model, logged_latency
from oxherd.tracking.metric_log import LATENCY
from oxherd.tracking.model_description import version_description
from oxherd.tracking.model_versions import describe_version, register_model
from oxherd.tracking.store import Store
from oxherd.tracking.tracked_run import dataset_title, log_files
from oxherd.training.job import Job
from oxherd.training.pictures import assignment, augmented_batch

PICTURES = ("augmented_batch.jpg", "simota_cells.jpg")
TIMED_SECONDS = 0.25


@retried
def publish(job: Job, store: Store, run_id: str, verdict: str | None = None) -> str | None:
    """Log the best model, its latency and its report, and register it if asked. Returns the registered version's URI.

    Calling it again completes whatever failed, and repeats nothing but the report of a sweep's winner, as the sweep's
    `verdict` in it can change.
    """
    best, name = read_model_folder(job.best), job.config.register_as
    model_uri = log_model(store, run_id, best)
    registered = register_model(store, run_id, model_uri, name, best.info) if name else None
    with store.errors("take the model's latency"):
        if LATENCY not in store.client.get_run(run_id).data.metrics:
            log_latency(store, run_id, model_uri, best.info.step, _latency(job, best))
    if registered:
        dataset, latency_ms = dataset_title(job), logged_latency(store, run_id)
        describe_version(store, registered, version_description(store, registered, best.info, dataset, latency_ms))
    with store.errors("take the report"):
        logged = {artifact.path for artifact in store.client.list_artifacts(run_id)}
        if not logged >= {*PICTURES, "report.html", "report.csv"}:
            pictures = dict(zip(PICTURES, (augmented_batch(job), assignment(job, best)), strict=True))
            log_files(store, run_id, pictures | _report(job, best, verdict))
        elif verdict:
            log_files(store, run_id, _report(job, best, verdict))
    return registered


def _latency(job: Job, best: Model) -> Row:
    """That of its ONNX export, on this machine."""
    frames = frames_to_time(job.dataset.split("val"), best.info)
    return time_models([to_unchecked_onnx(best)], frames, seconds=TIMED_SECONDS)[0]


def _report(job: Job, best: Model, verdict: str | None) -> dict[str, bytes]:
    analysis = read_analysis(job.best)
    facts = {"step": str(best.info.step), "dataset": job.dataset.fingerprint[:12]}
    facts |= {"from a sweep,": verdict} if verdict else {}
    title = f"{job.config.name}: YOLOX-{best.info.size} at {best.info.shape} px, on the val split"
    files = report_files(analysis, job.dataset.split("val"), title, facts)
    return {f"report{suffix}": content for suffix, content in files.items()}

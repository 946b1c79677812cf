"""`oxherd train`: check all that can be checked, then start Ray, and keep MLflow and the terminal informed."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oxherd.api.inputs import open_job
from oxherd.api.publish import publish
from oxherd.cluster.connect import connect, will_embed
from oxherd.cluster.placement import hardware, place
from oxherd.cluster.train import train_on_cluster
from oxherd.config.keys import as_settings
from oxherd.config.resolve import chosen_settings, resolve
from oxherd.config.schema import Config
from oxherd.config.storage import Storage
from oxherd.inference.model import read_model_folder
from oxherd.terminal.console import progress_bar, say
from oxherd.terminal.training import TrainingView, announce, conclude
from oxherd.tracking.run import MetricLog, create_run, describe_run, lineage, report_files, running
from oxherd.tracking.store import Store, open_store
from oxherd.training.events import Event
from oxherd.training.job import Job
from oxherd.training.run_record import RunRecord, claim_run


@dataclass(frozen=True)
class Run:
    name: str
    run_id: str  # in MLflow
    tracking_uri: str
    model: str  # the best model's folder
    registered: str | None  # such as models:/bccd/1
    steps: int
    resumed_from_step: int
    train_seconds: float  # in the loop, without start-up or evaluation
    metrics: dict[str, float]  # the best model's, on the validation split


def train(*, config: str | Path | None = None, **settings: Any) -> Run:
    """Train a detector. `config` is a YAML file, which keywords override; a group is a dict: `assign={"top_k": 5}`."""
    chosen = chosen_settings(config, settings)
    if will_embed():
        _place_here(resolve(chosen))  # refuses missing GPUs before any slow work
    job = open_job(chosen)
    store = open_store(Storage.at(job.config.storage), create=True)

    with claim_run(job.folder, as_settings(job.config), job.dataset.fingerprint) as record:
        if record and record.finished:
            say(f"The run {job.config.name} is already finished.")
            resumed_from_step = record.finished.step
        else:
            record, resumed_from_step = _run(job, store, record)
        assert record.finished and job.config.name
        registered = publish(job, store, record.run_id)

    best = read_model_folder(job.best).info
    conclude(job, best, registered)
    return Run(
        name=job.config.name,
        run_id=record.run_id,
        tracking_uri=store.shown_uri,
        model=str(job.best),
        registered=registered,
        steps=record.finished.step,
        resumed_from_step=resumed_from_step,
        train_seconds=record.finished.train_seconds,
        metrics=best.metrics,
    )


def _run(job: Job, store: Store, record: RunRecord | None) -> tuple[RunRecord, int]:
    """Returns the record of the finished run, and the step that it started from this time."""
    experiment_id = store.experiment_id(job.config.experiment)
    config = _place_here(job.config) if will_embed() else job.config
    with progress_bar("starting") as bar, connect(least_cpus=config.workers or 1) as cluster:
        config = config if cluster.scratch else place(config, hardware())
        if record is None:
            run_id = create_run(store, experiment_id, job.folder.name)
            record = RunRecord(run_id=run_id, settings=as_settings(config), fingerprint=job.dataset.fingerprint)
            record.save(job.folder)
        job = replace(job, config=config, lineage=lineage(record.run_id, job.dataset))
        announce(job)

        with running(store, record.run_id):
            describe_run(store, record.run_id, config, job.dataset, report_files(job.dataset))
            log, view = MetricLog(store, record.run_id, job.dataset.classes), TrainingView(config, bar)

            def on_event(event: Event) -> None:
                view.show(event)
                log.record(event)

            try:
                finished = train_on_cluster(job, cluster, on_event, say)
                log.add_summary(finished.step, read_model_folder(job.best).info.metrics, finished.train_seconds)
            finally:
                log.flush()
    record.finished = finished
    record.save(job.folder)
    return record, view.started.step


def _place_here(config: Config) -> Config:
    return place(config, hardware(), workers_on_a_core=2)  # slow, but it lets a laptop rehearse a larger run

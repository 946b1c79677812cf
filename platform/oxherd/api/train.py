"""`oxherd train`: check all that can be checked, then start Ray, and keep MLflow and the terminal informed."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oxherd.api.inputs import open_job, settle, with_batch
from oxherd.api.publish import publish
from oxherd.api.tracked import Tracked, open_tracked
from oxherd.cluster.connect import connect, will_embed
from oxherd.cluster.placement import hardware, place
from oxherd.cluster.ray_train import train_on_cluster
from oxherd.config.keys import as_settings
from oxherd.config.resolve import chosen_settings, resolve, wants_auto_batch
from oxherd.config.schema import Config
from oxherd.model.folder import read_model_info
from oxherd.terminal.console import say
from oxherd.terminal.training_view import TrainingView, announce, conclude
from oxherd.tracking.metric_log import MetricLog
from oxherd.tracking.tracked_run import describe_run, lineage, report_files, running
from oxherd.training.events import Event
from oxherd.training.run_record import WEIGHTS_HASH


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
    if wants_auto_batch(chosen):
        job = replace(job, config=settle(with_batch(chosen, job) | {"name": job.config.name}, job.dataset, job.parent))

    identity = as_settings(job.config) | {WEIGHTS_HASH: (job.parent and job.parent.sha256) or "none"}
    with open_tracked(job, identity) as tracked:
        record, store = tracked.record, tracked.store
        if record.finished:
            say(f"The run {job.config.name} is already finished.")
        resumed_from_step = record.finished.step if record.finished and tracked.known_run_id else _run(tracked)
        assert record.finished and job.config.name
        registered = publish(job, store, tracked.run_id())

    best = read_model_info(job.best)
    conclude(job, best, registered)
    return Run(
        name=job.config.name,
        run_id=tracked.run_id(),
        tracking_uri=store.shown_uri,
        model=job.best,
        registered=registered,
        steps=record.finished.step,
        resumed_from_step=resumed_from_step,
        train_seconds=record.finished.train_seconds,
        metrics=best.metrics,
    )


def _run(tracked: Tracked) -> int:
    """Returns the step that it started from. The run counts as finished only once MLflow has all of its metrics."""
    job, store, outbox = tracked.job, tracked.store, tracked.outbox
    config = _place_here(job.config) if will_embed() else job.config
    with closing(TrainingView(config)) as view, connect(least_cpus=config.workers or 1) as cluster:
        config = config if cluster.scratch else place(config, hardware())
        tracked.require_shared(config.device)
        run_id = tracked.run_id()
        job = replace(job, config=config, lineage=lineage(run_id, job.dataset))
        announce(job)

        with running(store, outbox, run_id):
            outbox.put(describe_run, store, run_id, config, job.dataset, report_files(job.dataset), job.parent)
            log = MetricLog(store, outbox, lambda: run_id, job.dataset.classes)

            def on_event(event: Event) -> None:
                tracked.still_held()
                view.show(event)
                log.record(event)

            try:
                finished = train_on_cluster(job, cluster, on_event)
                best = read_model_info(job.best)
                log.add_summary(finished.step, best.metrics, finished.train_seconds)
            finally:
                log.flush()
    tracked.record.finished = finished
    tracked.record.save(job.folder)
    return view.first_step or 0


def _place_here(config: Config) -> Config:
    return place(config, hardware(), workers_on_a_core=2)  # slow, but it lets a laptop rehearse a larger run

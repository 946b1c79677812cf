"""`oxherd train`."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oxherd.api.inputs import open_job
from oxherd.cluster import has_own_cluster
from oxherd.config.keys import Settings
from oxherd.config.resolve import checked, chosen_settings
from oxherd.lifecycle import run as lifecycle
from oxherd.lifecycle.executors import execute, executor_for
from oxherd.lifecycle.publish import publish
from oxherd.lifecycle.session import Session, open_session
from oxherd.model.folder import read_model_info
from oxherd.storage import locations
from oxherd.terminal.console import say, spinner
from oxherd.terminal.training_view import TrainingView, announce, conclude
from oxherd.tracking.logged_model import logged_latency
from oxherd.tracking.tracked_run import TrackedRun
from oxherd.tracking.views import save_runs_view
from oxherd.training.ending import Ending, ending_of_run
from oxherd.training.events import Event
from oxherd.training.job import Job
from oxherd.training.placement import Hardware, place
from oxherd.training.run_record import WEIGHTS_HASH, identity_of


@dataclass(frozen=True)
class Run:
    name: str
    run_id: str  # in MLflow
    tracking_uri: str
    model: str  # the best model's folder
    registered: str | None  # such as models:/bccd/1
    image_size: int  # the input's longer side
    steps: int
    resumed_from_step: int
    train_seconds: float  # in the loop, without start-up or evaluation
    metrics: dict[str, float]  # the best model's, on the validation split
    latency_ms: float  # of its ONNX export, on one thread of this machine


def train(*, config: str | Path | None = None, on_event: Callable[[Event], None] | None = None, **settings: Any) -> Run:
    """Train a detector. `config` is a YAML file, which keywords override; a group is a dict: `assign={"top_k": 5}`.

    `on_event` is called with each of the loop's events, which `oxherd.training.events` defines.
    """
    return train_since(time.time(), chosen_settings(config, settings), on_event)


def train_since(asked_at: float, chosen: Settings, on_event: Callable[[Event], None] | None = None) -> Run:
    if not has_own_cluster():
        place(checked(chosen), Hardware.of_this_machine())  # refuses missing GPUs before any slow work
    job = replace(open_job(chosen), asked_at=asked_at)
    name = locations.name_of(job.folder)
    identity = identity_of(job.config) | {WEIGHTS_HASH: (job.parent and job.parent.sha256) or "none"}

    with open_session(job, identity, chosen) as session:
        if ending := ending_of_run(job.folder, session.record):
            say(f"The run {name} is already finished.")
            resumed_from_step = ending.steps
            if not session.was_finished:
                run_id = session.run_id()
                TrackedRun(session.store, session.outbox, lambda: run_id, job, ending.placement).end(ending)
                session.outbox.drain()
        else:
            ending, resumed_from_step = _train(session, job, on_event)
        with spinner("logging the model"):
            page = session.store.address_of(save_runs_view(session.store, session.experiment_id))
            registered = publish(job, session.store, session.run_id())
            latency_ms = logged_latency(session.store, session.run_id())

    conclude(job, read_model_info(job.best), registered, page)
    return Run(
        name=name,
        run_id=session.run_id(),
        tracking_uri=session.store.shown_uri,
        model=job.best,
        registered=registered,
        image_size=job.config.image_size,
        steps=ending.steps,
        resumed_from_step=resumed_from_step,
        train_seconds=ending.train_seconds or 0.0,
        metrics=ending.best,
        latency_ms=latency_ms,
    )


def _train(session: Session, job: Job, on_event: Callable[[Event], None] | None) -> tuple[Ending, int]:
    """Also returns the step that it started from."""
    with closing(TrainingView(job.config)) as view, executor_for(job, session.store) as executor:
        run_id, placement = session.run_id(), executor.placement
        run = lifecycle.Run(session, replace(job, placement=placement), lambda: run_id, placement.settings())
        announce(run.job, executor.hardware)

        def show(event: Event) -> None:
            view.show(event)
            if on_event:
                on_event(event)

        with run.tracked.closing():
            return execute(run, executor, show), view.first_step or 0

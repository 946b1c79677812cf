"""Where the attempts of a `train` run execute: in this process, or on Ray Train. A sweep's go to Tune's actors."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

from oxherd.cluster import has_own_cluster, wants_ray
from oxherd.errors import OxherdError
from oxherd.lifecycle.interrupts import interrupt_as_request
from oxherd.lifecycle.run import Run
from oxherd.tracking.store import Store
from oxherd.training.ending import Ending
from oxherd.training.events import Event, Notice
from oxherd.training.job import Job
from oxherd.training.outcome import Attempt, End, Outcome, with_outcome
from oxherd.training.placement import Hardware, Placement, place
from oxherd.training.process import train_alone


class Executor(NamedTuple):
    attempt: Callable[[Job, threading.Event], Attempt]  # it saves and stops once the event is set
    placement: Placement
    hardware: Hardware


@contextmanager
def executor_for(job: Job, store: Store) -> Iterator[Executor]:
    hardware = Hardware.of_this_machine()
    workers = 1 if has_own_cluster() else place(job.config, hardware).workers
    if workers == 1 and not wants_ray():
        yield Executor(train_alone, place(job.config, hardware), hardware)
        return
    from oxherd.cluster.connect import connect
    from oxherd.cluster.ray_train import train_on_cluster
    from oxherd.cluster.readiness import ready_hardware

    with connect(least_cpus=workers) as cluster:
        hardware = ready_hardware(cluster, job, store)
        yield Executor(partial(train_on_cluster, cluster=cluster), place(job.config, hardware), hardware)


def execute(run: Run, executor: Executor, on_event: Callable[[Event], None]) -> Ending:
    """Through lost workers to the end. Ctrl-C or SIGTERM saves a checkpoint, then raises KeyboardInterrupt."""
    config = run.job.config
    with interrupt_as_request() as stop:
        while run.restarts_after(outcome := _attempt(run, executor, stop, on_event)) and not stop.is_set():
            on_event(Notice(f"{outcome.error} Starting again from the last checkpoint."))
    how_to_continue = f"To continue from the last checkpoint, repeat the command with --name {config.name}"
    if outcome.end is End.FINISHED:
        return run.end("finished", outcome)
    if stop.is_set() and outcome.end in (End.STOPPED, End.LOST):
        raise KeyboardInterrupt(how_to_continue)
    if outcome.end is End.LOST:
        tried = f"{config.max_restarts} restarts (--max-restarts) reached no new checkpoint"
        raise OxherdError(f"{outcome.error} {tried}. {how_to_continue}")
    can_continue = run.saved_step and outcome.end is not End.DIVERGED
    raise OxherdError(f"{outcome.error} {how_to_continue}" if can_continue else outcome.error)


def _attempt(run: Run, executor: Executor, stop: threading.Event, on_event: Callable[[Event], None]) -> Outcome:
    has_said_it_stops = False
    with closing(with_outcome(executor.attempt(run.job, stop))) as items:
        while not isinstance(item := next(items), Outcome):
            if item:
                run.record(item)
                on_event(item)
            if stop.is_set() and run.total_steps and not has_said_it_stops:
                on_event(Notice("Saving a checkpoint. Press Ctrl-C again to leave without it."))
                has_said_it_stops = True
    return item

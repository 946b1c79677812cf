"""A sweep's runs: a parent, a child for each trial, and under a trial its reruns."""

import time
from functools import partial
from typing import NamedTuple

from mlflow.entities import Metric

from oxherd.tracking.store import Store, all_pages
from oxherd.tracking.tracked_run import log_files, set_state, set_tags

SWEEP_TAG = "sweep_run_id"


def child_run(store: Store, experiment_id: str, sweep: str, parent: str, name: str) -> str:
    """In a sweep, a name is only ever one run, so a driver that was killed finds the run that it had made."""
    with store.errors("start a trial's run"):
        for run in store.client.search_runs([experiment_id], f"tags.{SWEEP_TAG} = '{sweep}' and run_name = '{name}'"):
            return str(run.info.run_id)
        tags = {"mlflow.parentRunId": parent, SWEEP_TAG: sweep}
        return str(store.client.create_run(experiment_id, tags=tags, run_name=name).info.run_id)


class Child(NamedTuple):
    run_id: str
    state: str | None
    code_version: str | None


def children(store: Store, experiment_id: str, sweep: str) -> dict[str, Child]:
    """By name, with the trials' reruns."""
    with store.errors("list the trials"):
        search = partial(store.client.search_runs, [experiment_id], f"tags.{SWEEP_TAG} = '{sweep}'")
        runs = list(all_pages(search))
    return {
        run.info.run_name: Child(
            run.info.run_id,
            "running" if run.info.status == "RUNNING" else run.data.tags.get("state"),
            run.data.tags.get("code_version"),
        )
        for run in runs
    }


def pause_running_children(store: Store, experiment_id: str, sweep: str) -> None:
    for child in children(store, experiment_id, sweep).values():
        if child.state == "running":
            set_state(store, child.run_id, "paused")


def log_results(
    store: Store, run_id: str, trials: int, metrics: dict[str, float], tags: dict[str, str], files: dict[str, bytes]
) -> None:
    """The number of trials is the metrics' step, so an extended sweep shows what the further trials brought."""
    now = int(time.time() * 1000)
    with store.errors("take the sweep's results"):
        log_files(store, run_id, files)
        store.client.log_batch(run_id, [Metric(*metric, now, trials) for metric in metrics.items()])
    set_tags(store, run_id, tags)

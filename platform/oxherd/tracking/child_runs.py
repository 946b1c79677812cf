"""A sweep's runs: a parent, a child for each trial, and under a trial its reruns."""

import time
from functools import partial
from typing import NamedTuple

from mlflow.entities import Metric

from oxherd.tracking.model_versions import VERDICT
from oxherd.tracking.store import Store, all_pages
from oxherd.tracking.tracked_run import log_files, set_state, set_tags

SWEEP_TAG, ROLE = "sweep_run_id", "role"


def child_run(store: Store, experiment_id: str, sweep: str, parent: str, name: str, role: str) -> str:
    """In a sweep, a name is only ever one run, so a driver that was killed finds the run that it had made."""
    with store.errors("start a trial's run"):
        for run in store.client.search_runs([experiment_id], f"tags.{SWEEP_TAG} = '{sweep}' and run_name = '{name}'"):
            return str(run.info.run_id)
        tags = {"mlflow.parentRunId": parent, SWEEP_TAG: sweep, ROLE: role}
        return str(store.client.create_run(experiment_id, tags=tags, run_name=name).info.run_id)


class Child(NamedTuple):
    run_id: str
    state: str | None
    code_version: str | None
    role: str | None
    verdict: str | None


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
            run.data.tags.get(ROLE),
            run.data.tags.get(VERDICT),
        )
        for run in runs
    }


def pause_running_children(store: Store, experiment_id: str, sweep: str) -> None:
    for child in children(store, experiment_id, sweep).values():
        if child.state == "running":
            set_state(store, child.run_id, "paused")


def label_child(store: Store, run_id: str, role: str, verdict: str | None) -> None:
    """Only a trial that is or was the best has a verdict, and a logged model, which gets it too."""
    set_tags(store, run_id, {ROLE: role} | ({VERDICT: verdict} if verdict else {}))
    with store.errors("label the winner's model"):
        outputs = store.client.get_run(run_id).outputs if verdict else None
        for output in outputs.model_outputs if outputs else []:
            store.client.set_logged_model_tags(output.model_id, {VERDICT: verdict})


def log_results(
    store: Store, run_id: str, trials: int, metrics: dict[str, float], tags: dict[str, str], files: dict[str, bytes]
) -> None:
    """The number of trials is the metrics' step, so an extended sweep shows what the further trials brought."""
    now = int(time.time() * 1000)
    with store.errors("take the sweep's results"):
        log_files(store, run_id, files)
        store.client.log_batch(run_id, [Metric(*metric, now, trials) for metric in metrics.items()])
    set_tags(store, run_id, tags)

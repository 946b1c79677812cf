"""Saved views of MLflow's table of runs, and the addresses that open them.

An address can sort that table, but only a saved view can choose its columns and charts. A view is a tag of the
experiment, in the form that MLflow's pages write. No Python API has it, so tests/browser checks it in a browser.
"""

import json
import os
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlencode

from mlflow.entities import Experiment

from oxherd.errors import OxherdError, Unavailable
from oxherd.storage.retries import retried
from oxherd.tracking.child_runs import ROLE, SWEEP_TAG
from oxherd.tracking.metric_log import BEST, LATENCY, TEST, VAL
from oxherd.tracking.store import Store
from oxherd.tracking.tracked_run import SWEEP_NAME

TAG_PREFIX = "mlflow.sharedViewState."
ALL_RUNS = "oxherd"  # the key of one view. A sweep's view has its parent run's id as its key
BY_AP = {"orderByKey": f"metrics.`{BEST}`", "orderByAsc": False}
NOT_FOR_LANGUAGE_MODELS = {"workflowType": "machine_learning"}
EXPERIMENTS_PATH = f"#/experiments?{urlencode(NOT_FOR_LANGUAGE_MODELS)}"
ALWAYS_FIRST = ["attributes.`Run Name`", "runDateAndNestInfo"]
MOST_SETTINGS_SHOWN = 10  # so that a view fits the 5,000 characters of a tag
MOST_EXPERIMENTS = 5


def view_path(experiment_id: str, key: str | None) -> str:
    """What follows the server's address. Without a view, the runs are only sorted."""
    query = {"viewStateShareKey": key} if key else BY_AP | {"orderByAsc": "false"}
    return f"#/experiments/{quote(experiment_id)}/runs?{urlencode(NOT_FOR_LANGUAGE_MODELS | query)}"


def save_runs_view(store: Store, experiment_id: str) -> str:
    """Returns its path."""
    columns = [
        *_columns("metrics", BEST, TEST, LATENCY),
        *_columns("attributes", "Dataset"),
        *_columns("tags", SWEEP_NAME, ROLE, "state"),
        *_columns("params", "model", "image_size", "epochs"),
        *_columns("attributes", "Models"),
    ]
    return _save(store, experiment_id, ALL_RUNS, "Runs by AP", _state(columns, []))


def save_sweep_view(store: Store, experiment_id: str, sweep_run_id: str, name: str, searched: Sequence[str]) -> str:
    """Returns its path. `searched` are the settings that the sweep varies."""
    searched = searched[:MOST_SETTINGS_SHOWN]
    columns = [*_columns("metrics", BEST), *_columns("tags", ROLE, "state"), *_columns("params", *searched)]
    axes = [{"xaxis": {"key": key, "type": "PARAM"}, "yaxis": {"key": BEST, "type": "METRIC"}} for key in searched]
    state = _state(columns, [{"type": "SCATTER", "runsCountToCompare": 1000} | each for each in axes])
    trials = {"searchFilter": f"tags.{SWEEP_TAG} = '{sweep_run_id}' and tags.{ROLE} != 'rerun'"}
    return _save(store, experiment_id, sweep_run_id, f"Trials of {name}", state | trials)


def recent_experiments(store: Store) -> list[Experiment]:
    """Those with runs of Oxherd's, the one with the latest run first."""
    found: list[Experiment] = []
    with store.errors("list the experiments"):
        others = {experiment.experiment_id: experiment for experiment in store.client.search_experiments()}
        while others and len(found) < MOST_EXPERIMENTS:
            if not (latest := store.client.search_runs(list(others), "tags.dataset_fingerprint != ''", max_results=1)):
                break
            found.append(others.pop(latest[0].info.experiment_id))
    return found


def _columns(kind: str, *keys: str) -> list[str]:
    return [f"{kind}.`{key}`" for key in keys]


def _width(column: str) -> int:
    """In pixels. Names of runs, datasets and models need more than their headings."""
    kind, key, _ = column.split("`")
    return 170 if kind == "attributes." or key in (SWEEP_NAME, ROLE) else max(8 * len(key) + 40, 110)


def _state(columns: list[str], more_charts: list[dict[str, Any]]) -> dict[str, Any]:
    """MLflow adds a chart for each other metric, after these."""
    curves = {"type": "LINE", "metricKey": VAL, "lineSmoothness": 0, "xAxisKey": "step"}
    charts: list[dict[str, Any]] = [curves, {"type": "BAR", "metricKey": BEST}, *more_charts]
    return BY_AP | {
        "selectedColumns": columns,
        "columnOrder": [*ALWAYS_FIRST, *columns],
        "columnWidths": {column: _width(column) for column in columns},
        "runsHiddenMode": "SHOW_ALL" if more_charts else "FIRST_10_RUNS",
        "compareRunSections": [{"uuid": "AP", "name": "AP", "display": True, "isReordered": True}],
        "compareRunCharts": [
            chart | {"uuid": f"AP-{number}", "metricSectionId": "AP"} for number, chart in enumerate(charts)
        ],
        "isAccordionReordered": True,
    }


@retried
def _save(store: Store, experiment_id: str, key: str, name: str, state: dict[str, Any]) -> str:
    """A view that is there stays, as the user may have changed it. A store that takes none does not stop a run."""
    view = json.dumps({"name": name, "createdAt": int(time.time() * 1000), "state": json.dumps(state)})
    try:
        with store.errors("save a view of the runs"):
            if TAG_PREFIX + key not in store.client.get_experiment(experiment_id).tags:
                if store.database_file and not os.access(store.database_file, os.W_OK):  # MLflow would log a traceback
                    return view_path(experiment_id, None)
                store.client.set_experiment_tag(experiment_id, TAG_PREFIX + key, view)
    except Unavailable:
        raise
    except OxherdError:
        return view_path(experiment_id, None)
    return view_path(experiment_id, key)

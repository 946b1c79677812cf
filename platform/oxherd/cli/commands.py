"""What each command calls, and what it prints."""

import sys
import time
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import asdict
from typing import Any

import oxherd
from oxherd.config.command_options import UiOptions
from oxherd.config.keys import Settings, build
from oxherd.config.resolve import checked, chosen_for_a_sweep, chosen_settings
from oxherd.storage.folders import Storage
from oxherd.text import printable

Result = dict[str, Any]  # what --json prints


def prepare(settings: Settings) -> Result:
    from oxherd.data.ingest.data_report import terminal_report
    from oxherd.terminal.console import console

    dataset = oxherd.prepare(**settings)
    console.print(terminal_report(dataset))
    return dataset.summary()


def train(settings: Settings) -> Result:
    asked_at, chosen = time.time(), chosen_settings(settings.pop("config", None), settings)
    checked(chosen)  # a typo should not have to wait for torch, Ray and MLflow to load
    from oxherd.api.train import train_since

    with _stdout_for_json_alone():
        return asdict(train_since(asked_at, chosen))


def tune(settings: Settings) -> Result:
    file = settings.pop("config", None)
    checked(chosen_for_a_sweep(file, settings)[1])
    with _stdout_for_json_alone():
        return asdict(oxherd.tune(config=file, **settings))


def _stdout_for_json_alone() -> AbstractContextManager[object]:
    """Ray reports a dead worker on stdout, where it would break `--json | jq`."""
    return redirect_stdout(sys.stderr)


def evaluate(settings: Settings) -> Result:
    from oxherd.terminal.scores import print_scores

    scores = oxherd.evaluate(**settings)
    print_scores(scores)
    return asdict(scores)


def compare(settings: Settings) -> Result:
    from oxherd.terminal.comparison import print_comparison

    print_comparison(result := oxherd.compare(**settings))
    return asdict(result)


def predict(settings: Settings) -> Result:
    from oxherd.terminal.results import print_prediction

    print_prediction(result := oxherd.predict(**settings))
    return asdict(result)


def audit(settings: Settings) -> Result:
    from oxherd.terminal.labels import print_audit

    print_audit(result := oxherd.audit(**settings))
    return asdict(result)


def label(settings: Settings) -> Result:
    from oxherd.terminal.labels import print_labelling

    print_labelling(result := oxherd.label(**settings))
    return asdict(result)


def export(settings: Settings) -> Result:
    from oxherd.terminal.results import print_export

    print_export(result := oxherd.export(**settings))
    return asdict(result)


def benchmark(settings: Settings) -> Result:
    from oxherd.terminal.results import print_benchmark

    print_benchmark(result := oxherd.benchmark(**settings))
    return asdict(result) | {"rows": [row.as_dict() for row in result.rows]}


def list_models(settings: Settings) -> Result:
    from oxherd.terminal.results import print_versions

    print_versions(versions := oxherd.models.versions(**settings))
    return {"versions": [asdict(version) for version in versions]}


def pull(settings: Settings) -> Result:
    result = oxherd.models.pull(**settings)
    print(printable(f"{result.uri} is in {result.model}"))
    return asdict(result)


def promote(settings: Settings) -> Result:
    from oxherd.terminal.results import print_promotion

    print_promotion(result := oxherd.models.promote(**settings))
    return asdict(result)


def ui(settings: Settings) -> Result:
    from oxherd.tracking.ui import serve_ui

    options = build(UiOptions, settings)
    serve_ui(Storage.at(options.storage), options.port)

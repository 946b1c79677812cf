"""`oxherd tune`: search, confirm, then report and publish. Each part does only what an earlier call left undone."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oxherd.api.publish import publish
from oxherd.api.sweep_inputs import SweepInputs, open_sweep_inputs
from oxherd.cluster.connect import connect, will_embed
from oxherd.cluster.interrupts import interrupt_as_request
from oxherd.cluster.placement import HARDWARE_KEYS, hardware, place_trials
from oxherd.cluster.study import Study, Trial
from oxherd.cluster.tune import Slots, run_plan
from oxherd.config.keys import as_settings, build, flatten
from oxherd.config.resolve import chosen_settings, resolve
from oxherd.config.storage import Storage
from oxherd.config.sweep import SweepOptions
from oxherd.sweep.confirmation import Confirmation, confirmed_gains, missing_reruns
from oxherd.sweep.context import Sweep
from oxherd.sweep.gains import Gain
from oxherd.sweep.report import report
from oxherd.sweep.search import Search, settle_child_runs, unfinished_trials
from oxherd.sweep.summary import summary_lines, winner
from oxherd.terminal.sweep import SweepView, announce, conclude
from oxherd.tracking.run import create_run, describe_run, report_files, running
from oxherd.tracking.store import open_store
from oxherd.training.run_record import RunRecord, claim_run


@dataclass(frozen=True)
class SweepResult:
    name: str
    run_id: str  # the parent run in MLflow
    tracking_uri: str
    trials: list[Trial]
    best: Trial
    model: str  # the best trial's model folder
    config: str  # best.yaml
    registered: str | None
    confirmation: list[Gain]
    summary: str


def tune(*, config: str | Path | None = None, **settings: Any) -> SweepResult:
    """Search for better settings. The keywords are those of `train`, for the baseline, and of `SweepOptions`."""
    given = flatten(settings)
    options = build(SweepOptions, {key: given.pop(key) for key in SweepOptions.model_fields if key in given})
    chosen = chosen_settings(config, given)
    if will_embed():
        place_trials(resolve(chosen), options, hardware())  # refuses what can never fit before any slow work
    inputs = open_sweep_inputs(chosen, options)

    with _open_sweep(inputs, options) as sweep, running(sweep.store, sweep.run_id):
        view = SweepView(sweep)
        try:
            if unfinished_trials(sweep) or len(sweep.study.trials()) < options.trials or missing_reruns(sweep):
                _run(sweep, inputs, view)
        finally:
            settle_child_runs(sweep)
        sweep.tidy()

        trials, gains = sweep.study.trials(), confirmed_gains(sweep)
        best = winner(trials, gains)
        summary, job = summary_lines(trials, gains, best), sweep.job(best.number)
        choices = {key: value for key, value in as_settings(job.config).items() if key in chosen | best.params}
        best_config = report(sweep, best, gains, summary, choices)
        assert best.run_id
        registered = publish(job, sweep.store, best.run_id)

    conclude(view, summary, job, best_config, registered)
    return SweepResult(
        name=sweep.folder.name,
        run_id=sweep.run_id,
        tracking_uri=sweep.store.shown_uri,
        trials=trials,
        best=best,
        model=str(job.best),
        config=str(best_config),
        registered=registered,
        confirmation=gains,
        summary="\n".join(summary),
    )


@contextmanager
def _open_sweep(inputs: SweepInputs, options: SweepOptions) -> Iterator[Sweep]:
    folder, config, dataset = inputs.baseline.folder, inputs.baseline.config, inputs.baseline.dataset
    store = open_store(Storage.at(config.storage), create=True)
    experiment_id = store.experiment_id(config.experiment)
    with claim_run(folder, inputs.identity, dataset.fingerprint) as record:
        if record is None:
            run_id = create_run(store, experiment_id, folder.name)
            record = RunRecord(run_id=run_id, settings=inputs.identity, fingerprint=dataset.fingerprint)
            record.save(folder)
        describe_run(store, record.run_id, config, dataset, report_files(dataset))

        unchanged = {key: value for key, value in as_settings(config).items() if key in inputs.space}
        first_rung = math.ceil(config.epochs / 10)
        study = Study(folder / "study.db", inputs.space, unchanged, config.seed, first_rung, options.reduction)
        with closing(study):
            yield Sweep(folder, options, inputs.space, study, store, experiment_id, record.run_id, inputs.job)


def _run(sweep: Sweep, inputs: SweepInputs, view: SweepView) -> None:
    with connect() as cluster, interrupt_as_request() as interrupted, view.live():
        placed, concurrency = place_trials(inputs.baseline.config, sweep.options, hardware())
        slots = Slots(cluster, placed, concurrency, sweep.options.gpus_per_trial)
        sweep = replace(sweep, make_job=lambda changes: inputs.job(changes | placed.model_dump(include=HARDWARE_KEYS)))
        announce(sweep, slots)

        run_plan(Search(sweep, interrupted, view.show_trials), slots)
        run_plan(Confirmation(sweep, interrupted, view.show_rerun), slots)
        if interrupted.is_set():
            raise KeyboardInterrupt("To continue the sweep, repeat the command.")

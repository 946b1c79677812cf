"""`oxherd tune`: search, confirm, then report and publish. Each part does only what an earlier call left undone."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oxherd.api.publish import publish
from oxherd.api.sweep_inputs import SweepInputs, open_sweep_inputs
from oxherd.api.tracked import Tracked, open_tracked
from oxherd.cluster.connect import connect, will_embed
from oxherd.cluster.interrupts import interrupt_as_request
from oxherd.cluster.placement import HARDWARE_KEYS, hardware, place_trials
from oxherd.cluster.ray_tune import Slots, run_plan
from oxherd.config.keys import as_settings
from oxherd.config.resolve import chosen_for_a_sweep, resolve
from oxherd.config.sweep_options import LASTING_OPTIONS, SweepOptions
from oxherd.sweep.child_run import settle_child_runs
from oxherd.sweep.code_history import recover_history, trials_with_code
from oxherd.sweep.confirmation import Confirmation, confirmed_gains, missing_reruns
from oxherd.sweep.context import Sweep, run_name
from oxherd.sweep.gains import Gain
from oxherd.sweep.search import Search, unfinished_trials
from oxherd.sweep.study import Study, Trial
from oxherd.sweep.summary import summary_lines, winner
from oxherd.sweep.sweep_report import report
from oxherd.terminal.sweep_view import SweepView, announce, conclude
from oxherd.tracking.child_runs import pause_running_children
from oxherd.tracking.tracked_run import describe_run, report_files, running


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
    options, chosen = chosen_for_a_sweep(config, settings)
    if will_embed():
        place_trials(resolve(chosen), options, hardware())  # refuses what can never fit before any slow work
    inputs = open_sweep_inputs(chosen, options)

    with open_tracked(inputs.baseline, inputs.identity) as tracked, _open_sweep(tracked, inputs, options) as sweep:
        recover_history(sweep)
        view = SweepView(sweep)
        if unfinished_trials(sweep) or len(sweep.study.trials()) < sweep.options.trials or missing_reruns(sweep):
            _run(tracked, sweep, inputs, view)
        run_ids = settle_child_runs(sweep)
        sweep.tidy()

        trials = [replace(trial, run_id=run_ids.get(run_name(trial.number))) for trial in trials_with_code(sweep)]
        gains = confirmed_gains(sweep)
        best = winner(trials, gains)
        summary, job = summary_lines(trials, gains, best), sweep.job(best.number)
        changes = sweep.study.params(best.number)
        choices = {key: value for key, value in as_settings(job.config).items() if key in chosen | changes}
        best_config = report(sweep, trials, best, gains, summary, choices)
        sweep.outbox.drain()
        assert best.run_id
        registered = publish(job, sweep.store, best.run_id)

    conclude(view, summary, job, best_config, registered)
    return SweepResult(
        name=sweep.name,
        run_id=sweep.run_id,
        tracking_uri=sweep.store.shown_uri,
        trials=trials,
        best=best,
        model=job.best,
        config=best_config,
        registered=registered,
        confirmation=gains,
        summary="\n".join(summary),
    )


@contextmanager
def _open_sweep(tracked: Tracked, inputs: SweepInputs, options: SweepOptions) -> Iterator[Sweep]:
    folder, config, dataset = inputs.baseline.folder, inputs.baseline.config, inputs.baseline.dataset
    store, outbox, run_id = tracked.store, tracked.outbox, tracked.run_id()
    unchanged = {key: value for key, value in as_settings(config).items() if key in inputs.space}
    first_rung = math.ceil(config.epochs / 10)
    study = Study(f"{folder}/study.db", inputs.space, unchanged, config.seed, first_rung, options.reduction)
    with closing(study), running(store, outbox, run_id):
        outbox.put(describe_run, store, run_id, config, dataset, report_files(dataset), inputs.baseline.parent)
        sweep = Sweep(
            folder,
            _with_earlier(options, study),
            inputs.space,
            study,
            store,
            outbox,
            tracked.experiment_id,
            run_id,
            inputs.job,
            tracked.still_held,
        )
        try:
            yield sweep
        except BaseException:
            outbox.put(pause_running_children, store, tracked.experiment_id, run_id)
            raise


def _with_earlier(options: SweepOptions, study: Study) -> SweepOptions:
    """A command that leaves one out must not undo a confirmation, or delete the models that were to be kept."""
    earlier = study.recall("options")
    given = options.model_dump(include=LASTING_OPTIONS, exclude_unset=True)
    study.remember("options", lasting := (earlier or {}) | given)
    if earlier not in (None, lasting):
        study.save()
    return options.model_copy(update=lasting)


def _run(tracked: Tracked, sweep: Sweep, inputs: SweepInputs, view: SweepView) -> None:
    with connect() as cluster, interrupt_as_request() as interrupted, view.live():
        placed, concurrency = place_trials(inputs.baseline.config, sweep.options, hardware())
        tracked.require_shared(placed.device)
        slots = Slots(cluster, placed, concurrency, sweep.options.gpus_per_trial)
        sweep = replace(sweep, make_job=lambda changes: inputs.job(changes | placed.model_dump(include=HARDWARE_KEYS)))
        announce(sweep, slots)

        run_plan(Search(sweep, interrupted, view.show_trials), slots)
        run_plan(Confirmation(sweep, interrupted, view.show_rerun), slots)
        if interrupted.is_set():
            raise KeyboardInterrupt("To continue the sweep, repeat the command.")

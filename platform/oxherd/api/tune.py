"""`oxherd tune`: search, confirm, then report and publish. Each part does only what an earlier call left undone."""

import math
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oxherd.api.sweep_inputs import SweepInputs, open_sweep_inputs
from oxherd.cluster import has_own_cluster
from oxherd.cluster.connect import connect
from oxherd.cluster.ray_tune import Slots, run_plan
from oxherd.cluster.readiness import ready_hardware
from oxherd.config.keys import Settings, as_settings
from oxherd.config.resolve import checked, chosen_for_a_sweep
from oxherd.config.sweep_options import LASTING_OPTIONS, SweepOptions
from oxherd.evaluation.gains import Gain
from oxherd.lifecycle.interrupts import interrupt_as_request
from oxherd.lifecycle.publish import publish
from oxherd.lifecycle.session import open_session
from oxherd.sweep.code_history import recover_history, trials_with_code
from oxherd.sweep.confirmation import Confirmation, confirmed_gains, missing_reruns
from oxherd.sweep.context import Sweep, run_name
from oxherd.sweep.findings import Findings
from oxherd.sweep.importance import importances
from oxherd.sweep.latencies import with_latencies
from oxherd.sweep.search import Search, unfinished_trials
from oxherd.sweep.study import Study
from oxherd.sweep.summary import changes_of
from oxherd.sweep.sweep_report import label_runs_and_models, remember_registration, report, save_views
from oxherd.sweep.trial import BASELINE, Trial
from oxherd.sweep.trial_run import resend_child_runs
from oxherd.terminal.console import spinner
from oxherd.terminal.sweep_view import SweepView, announce, conclude
from oxherd.tracking.child_runs import ROLE, pause_running_children
from oxherd.tracking.tracked_run import TrackedRun, set_tags
from oxherd.training.job import Job
from oxherd.training.placement import Hardware, place_trials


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
    changes: Settings  # where the best trial differs from the baseline
    confirmed: bool  # whether it beat the baseline on fresh seeds by more than noise
    verdict: str  # the same in words, with the reason
    importance: dict[str, float]  # of each dimension that was varied, the highest first


def tune(*, config: str | Path | None = None, **settings: Any) -> SweepResult:
    """Search for better settings. The keywords are those of `train`, for the baseline, and of `SweepOptions`."""
    options, chosen = chosen_for_a_sweep(config, settings)
    if not has_own_cluster():  # refuses what can never fit before any slow work
        place_trials(checked(chosen), options, Hardware.of_this_machine())
    inputs = open_sweep_inputs(chosen, options)

    with (
        open_session(inputs.baseline, inputs.identity, chosen) as session,
        closing(_open_study(inputs, options)) as study,
    ):
        run_id, sweep = session.run_id(), Sweep(session, _with_earlier(options, study), inputs.space, study, inputs.job)
        with TrackedRun(session.store, session.outbox, lambda: run_id, inputs.baseline, {}).closing():
            session.outbox.put(set_tags, session.store, run_id, {ROLE: "sweep"})
            trials_path = save_views(sweep)
            recover_history(sweep)
            view = SweepView(sweep)
            if unfinished_trials(sweep) or len(study.trials()) < sweep.options.trials or missing_reruns(sweep):
                _run(sweep, inputs.baseline, view)
            run_ids = resend_child_runs(sweep)
            sweep.tidy()

            findings = _findings(sweep, inputs, run_ids)
            best, job = findings.best, sweep.job(findings.best.number)
            best_config = report(sweep, findings, _choices(inputs, findings, job), trials_path)
            if job.config.register_as:
                remember_registration(sweep, job.config.register_as)
            session.outbox.drain()
            assert best.run_id
            with spinner("logging the model"):
                registered = publish(job, session.store, best.run_id, findings.verdict.text)
            label_runs_and_models(sweep, findings)

    conclude(view, findings, job, best_config, registered, session.store.address_of(trials_path))
    return SweepResult(
        name=sweep.name,
        run_id=run_id,
        tracking_uri=session.store.shown_uri,
        trials=findings.trials,
        best=best,
        model=job.best,
        config=best_config,
        registered=registered,
        confirmation=findings.gains,
        summary="\n".join(findings.summary),
        changes=changes_of(best, findings.trials[BASELINE]),
        confirmed=findings.verdict.is_confirmed,
        verdict=findings.verdict.text,
        importance=findings.importances,
    )


def _findings(sweep: Sweep, inputs: SweepInputs, run_ids: dict[str, str]) -> Findings:
    trials = [replace(trial, run_id=run_ids.get(run_name(trial.number))) for trial in trials_with_code(sweep)]
    if inputs.latency:
        trials = with_latencies(sweep, trials, inputs.latency)
    return Findings(trials, confirmed_gains(sweep), importances(sweep.space, trials))


def _choices(inputs: SweepInputs, findings: Findings, best: Job) -> Settings:
    """The user's, and the winner's changes. A value like the baseline's is kept only if those would move it."""
    changes = changes_of(findings.best, findings.trials[BASELINE])
    settings, without = as_settings(best.config), as_settings(inputs.job(changes).config)
    moved = {key for key in findings.best.params if without[key] != settings[key]}
    return {key: value for key, value in settings.items() if key in {*inputs.chosen, *changes, *moved}}


def _open_study(inputs: SweepInputs, options: SweepOptions) -> Study:
    config, file = inputs.baseline.config, f"{inputs.baseline.folder}/study.db"
    return Study(file, inputs.space, as_settings(config), config.seed, math.ceil(config.epochs / 10), options.reduction)


def _with_earlier(options: SweepOptions, study: Study) -> SweepOptions:
    """A command that leaves one out must not undo a confirmation, or delete the models that were to be kept."""
    earlier = study.recall("options")
    given = options.model_dump(include=LASTING_OPTIONS, exclude_unset=True)
    study.remember("options", lasting := (earlier or {}) | given)
    if earlier not in (None, lasting):
        study.save()
    return options.model_copy(update=lasting)


def _run(sweep: Sweep, baseline: Job, view: SweepView) -> None:
    session = sweep.session
    with connect() as cluster:
        hardware = ready_hardware(cluster, baseline, session.store)
        sweep.placement, concurrency = place_trials(baseline.config, sweep.options, hardware)
        slots = Slots(cluster, sweep.placement, concurrency, hardware.may_grow and not sweep.options.concurrency)
        announce(sweep, baseline, slots)
        try:
            with interrupt_as_request() as interrupted, view.live():
                run_plan(Search(sweep, interrupted, view.show_trials), slots)
                run_plan(Confirmation(sweep, interrupted, view.show_rerun), slots)
        finally:
            session.outbox.put(pause_running_children, session.store, session.experiment_id, session.run_id())
    if interrupted.is_set():
        raise KeyboardInterrupt("To continue the sweep, repeat the command.")

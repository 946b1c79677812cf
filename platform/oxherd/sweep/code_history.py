"""Which versions of the code ran each of a sweep's runs."""

from dataclasses import replace

from oxherd.code_version import code_version
from oxherd.storage import locations
from oxherd.sweep.context import Sweep, run_name
from oxherd.sweep.trial import Trial
from oxherd.training.job import Job

UNKNOWN_CODE = "unknown"
KEY = "code_versions"  # in the study


def code_history(sweep: Sweep) -> dict[str, list[str]]:
    """By the run's name, the oldest version first. A run has several if it was continued with changed code."""
    return dict(sweep.study.recall(KEY) or {})


def trials_with_code(sweep: Sweep) -> list[Trial]:
    history = code_history(sweep)
    return [replace(trial, code_versions=history.get(run_name(trial.number), [])) for trial in sweep.study.trials()]


def record_start(sweep: Sweep, name: str, job: Job) -> None:
    """Before the run starts or continues. Earlier code counts only if it left a checkpoint to go on from."""
    history = code_history(sweep)
    continues = locations.contents_of(job.checkpoints)
    earlier = history.get(name, []) if continues else []
    sweep.study.remember(KEY, history | {name: list(dict.fromkeys([*earlier, code_version()]))})
    sweep.study.save()


def recover_history(sweep: Sweep) -> None:
    """Release 0.1.0 kept none in the study, but tagged each run in MLflow with the code that began it."""
    history = code_history(sweep)
    started = {*sweep.ended_runs(), *locations.contents_of(f"{sweep.folder}/trials")}
    if unrecorded := started - history.keys():
        runs = sweep.children()
        tagged = {name: run.code_version for name, run in runs.items()}
        sweep.study.remember(KEY, history | {name: [tagged.get(name) or UNKNOWN_CODE] for name in unrecorded})
        sweep.study.save()

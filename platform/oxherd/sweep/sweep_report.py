"""What a sweep leaves in its folder, in its runs and on its registered models."""

import json
import math
from dataclasses import asdict

from oxherd.config.keys import Settings, settings_yaml
from oxherd.config.space import searched_keys, space_yaml
from oxherd.storage import locations
from oxherd.sweep import plots
from oxherd.sweep.context import Sweep, run_name
from oxherd.sweep.findings import Findings
from oxherd.sweep.summary import describe_changes, leaderboard_csv
from oxherd.sweep.trial import BASELINE
from oxherd.tracking.child_runs import label_child, log_results
from oxherd.tracking.markdown import as_markdown
from oxherd.tracking.model_versions import VERDICT, set_verdicts
from oxherd.tracking.views import save_runs_view, save_sweep_view

REGISTERED_AS = "registered_as"  # in the study


def save_views(sweep: Sweep) -> str:
    """Returns the path of the page in MLflow that compares the trials."""
    store, experiment_id = sweep.session.store, sweep.session.experiment_id
    save_runs_view(store, experiment_id)
    return save_sweep_view(store, experiment_id, sweep.session.run_id(), sweep.name, searched_keys(sweep.space))


def report(sweep: Sweep, findings: Findings, best_settings: Settings, trials_path: str) -> str:
    """Returns where best.yaml is. That holds choices only, so a longer run from it still gets a fitting recipe."""
    trials, best, verdict = findings.trials, findings.best, findings.verdict.text
    texts = {
        "best.yaml": f"# Trial {best.number}, {verdict}.\n{settings_yaml(best_settings)}",
        "leaderboard.csv": leaderboard_csv(trials, sweep.space, {best.number: verdict}),
        "summary.txt": "".join(f"{line}\n" for line in findings.summary),
        "space.yaml": space_yaml(sweep.space),
        "confirmation.json": json.dumps([asdict(gain) for gain in findings.gains], indent=2),
        "importance.json": json.dumps(findings.importances, indent=2),
    }
    files = {name: text.encode() for name, text in texts.items()} | {
        "plots/history.png": plots.history(trials),
        "plots/importance.png": plots.importance(findings.importances, trials),
        "plots/parallel_coordinates.png": plots.parallel_coordinates(trials, sweep.space),
    }
    if limit_ms := sweep.make_job({}).config.latency_ms:
        files["plots/latency.png"] = plots.latency(findings, limit_ms)
    for name, content in files.items():
        locations.write(f"{sweep.folder}/{name}", content)

    tags = {
        VERDICT: verdict,
        "best_trial": str(best.number),
        "best_run_id": best.run_id or "",
        "best_changes": describe_changes(best, trials[BASELINE]),
        "mlflow.note.content": _description(findings, trials_path),
    }
    session = sweep.session
    session.outbox.put(log_results, session.store, session.run_id(), len(trials), _metrics(findings), tags, files)
    return f"{sweep.folder}/best.yaml"


def remember_registration(sweep: Sweep, name: str) -> None:
    """So that a later verdict reaches the version, whether or not that command registers anything."""
    sweep.study.remember(REGISTERED_AS, sorted({*(sweep.study.recall(REGISTERED_AS) or []), name}))
    sweep.study.save()


def label_runs_and_models(sweep: Sweep, findings: Findings) -> None:
    """More trials or a confirmation can change both the winner and the verdict, so earlier labels are corrected."""
    store, outbox, children = sweep.session.store, sweep.session.outbox, sweep.children()
    best, verdicts = findings.best, {}
    for trial in findings.trials:
        if child := children.get(run_name(trial.number)):
            role, verdict = findings.role_of(trial.number), None
            if trial.number == best.number or child.verdict:
                verdict = verdicts[child.run_id] = findings.verdict_for(trial.number)
            if verdict or role != child.role:
                outbox.put(label_child, store, child.run_id, role, verdict)
    for name in sweep.study.recall(REGISTERED_AS) or []:
        outbox.put(set_verdicts, store, name, verdicts)


def _description(findings: Findings, trials_path: str) -> str:
    """MLflow folds away all but its first lines."""
    headline = f"{as_markdown(findings.headline)} [Compare the trials]({trials_path})"
    return "\n\n".join([headline, *map(as_markdown, findings.summary)])


def _metrics(findings: Findings) -> dict[str, float]:
    """None shares a name with a trial's, as the parent's parameters are the baseline's and not the winner's."""
    best, baseline = findings.best, findings.trials[BASELINE]
    metrics = {f"winner/{name}": value for name, value in best.metrics.items()}
    if baseline.state == "finished":
        metrics |= {f"baseline/{name}": value for name, value in baseline.metrics.items()}
    for gain in findings.gains:
        if gain.trial == best.number:
            margin = math.nan if gain.margin is None else gain.margin
            metrics |= {f"gain/{gain.split}": gain.gain, f"gain_margin/{gain.split}": margin}
        elif best.number == BASELINE:  # or the gain of an earlier winner would stay
            metrics |= {f"gain/{gain.split}": 0.0, f"gain_margin/{gain.split}": 0.0}
    return metrics | {f"importance/{name}": share for name, share in findings.importances.items()}

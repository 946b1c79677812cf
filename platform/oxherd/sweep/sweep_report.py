"""What a sweep leaves in its folder and in its parent run."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from oxherd.config.keys import Settings, settings_yaml
from oxherd.evaluation.gains import Gain
from oxherd.storage import locations
from oxherd.sweep import plots
from oxherd.sweep.context import Sweep
from oxherd.sweep.study import BASELINE, Trial
from oxherd.sweep.summary import leaderboard_csv
from oxherd.tracking.child_runs import log_results


def report(
    sweep: Sweep,
    trials: Sequence[Trial],
    best: Trial,
    gains: Sequence[Gain],
    summary: Sequence[str],
    best_settings: Settings,
) -> str:
    """Returns where best.yaml is. That holds choices only, so a longer run from it still gets a fitting recipe."""
    texts = {
        "best.yaml": settings_yaml(best_settings),
        "leaderboard.csv": leaderboard_csv(trials, list(sweep.space)),
        "summary.txt": "".join(f"{line}\n" for line in summary),
        "space.yaml": "".join(f"{key}: {values}\n" for key, values in sweep.space.items()),
        "confirmation.json": json.dumps([asdict(gain) for gain in gains], indent=2),
    }
    files = {name: text.encode() for name, text in texts.items()} | {
        "plots/history.png": plots.history(trials),
        "plots/importance.png": plots.importance(sweep.study.importances(), trials),
        "plots/parallel_coordinates.png": plots.parallel_coordinates(trials, sweep.space),
    }
    for name, content in files.items():
        locations.write(f"{sweep.folder}/{name}", content)

    metrics = {f"best/{name}": value for name, value in best.metrics.items()}
    if trials[BASELINE].state == "finished":
        metrics |= {f"baseline/{name}": value for name, value in trials[BASELINE].metrics.items()}
    metrics |= {f"confirmed_gain/{gain.split}": gain.gain for gain in gains if gain.trial == best.number}
    tags = {
        "best_trial": str(best.number),
        "best_run_id": best.run_id or "",
        "mlflow.note.content": "\n\n".join(summary),
    }
    session = sweep.session
    session.outbox.put(log_results, session.store, session.run_id(), len(trials), metrics, tags, files)
    return f"{sweep.folder}/best.yaml"

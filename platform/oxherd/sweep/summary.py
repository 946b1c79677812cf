"""Which trial won, and saying so no more strongly than the evidence allows."""

import csv
import io
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from oxherd.code_version import code_version
from oxherd.config.keys import Settings, without_secrets
from oxherd.config.space import Space, searched_keys
from oxherd.errors import OxherdError
from oxherd.evaluation.gains import CONFIDENCE, Gain
from oxherd.sweep.trial import BASELINE, Trial
from oxherd.sweep.verdict import verdict_on
from oxherd.text import counted

TRIALS_FOR_A_SETTING = 3  # that its importance needs, as a rule of thumb
IMPORTANCES_SHOWN = 3


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """By how far they got, then by score: scores from different epochs do not compare."""

    def reach(trial: Trial) -> float:
        return math.inf if trial.state == "finished" else max(trial.curve, default=0)

    return sorted(trials, key=lambda trial: (-reach(trial), -trial.fitness))


def winner(trials: Sequence[Trial], gains: Sequence[Gain]) -> Trial:
    """By the fresh seeds where there are any, and never by the test split. A config that diverged on one cannot win."""
    if confirmed := [gain for gain in gains if gain.split == "val"]:
        better = [gain for gain in confirmed if gain.gain > 0 and not gain.failed_seeds]
        if better or trials[BASELINE].state == "finished":
            return trials[max(better, key=lambda gain: gain.gain).trial if better else BASELINE]
    best = ranked(trials)[0]
    if best.state != "finished":
        raise OxherdError(f"No trial finished. The baseline failed: {trials[BASELINE].error}")
    return best


def changes_of(trial: Trial, baseline: Trial) -> Settings:
    return {key: value for key, value in trial.params.items() if value != baseline.params.get(key)}


def describe_changes(trial: Trial, baseline: Trial) -> str:
    def shown(value: object) -> str:
        return f"{value:.4g}" if isinstance(value, float) else str(without_secrets(value))

    changes = changes_of(trial, baseline).items()
    return ", ".join(f"{key} {shown(x)} (was {shown(baseline.params.get(key))})" for key, x in changes) or "nothing"


def importance_basis(trials: Sequence[Trial]) -> str:
    count = sum(trial.state in ("finished", "pruned") for trial in trials)
    caveat = ", too few to rely on" if count < TRIALS_FOR_A_SETTING * len(trials[BASELINE].point) else ""
    return f"from {count} trials{caveat}"


def summary_lines(
    trials: Sequence[Trial], gains: Sequence[Gain], best: Trial, importances: Mapping[str, float] | None = None
) -> list[str]:
    states, baseline = Counter(trial.state for trial in trials), trials[BASELINE]
    lines = [f"{counted(len(trials), 'trial')}: {', '.join(f'{count} {state}' for state, count in states.items())}."]
    if states["pruned"] and baseline.state == "finished":
        share = sum(trial.steps for trial in trials) / (len(trials) * baseline.steps)
        lines[0] += f" They ran {share:.1%} of the steps that they would have run without pruning."
    if "AP_dense" in best.metrics:
        lines.append("Some images have over 100 boxes, so throughout this sweep AP means AP_dense.")
    reference = f"{baseline.fitness:.4f}" if baseline.state == "finished" else "no model, as it failed"
    if best is baseline:
        reason = "no trial beat it on fresh seeds" if gains else "no trial beat it"
        lines.append(f"The best is the baseline, with AP {reference}: {reason}.")
    else:
        lines.append(f"The best is trial {best.number}, with AP {best.fitness:.4f}. The baseline has {reference}.")
        lines.append(f"It changes {describe_changes(best, baseline)}.")
        lines.append(f"This winner is {verdict_on(best, gains).text}.")
        if not gains:
            lines.append(
                "Each trial had only one seed, so the best one may be luck. Repeat with --confirm 3 to find out."
            )
    lines += [_describe(gain) for gain in gains]
    if gains and gains[0].code_version not in (None, code_version()):
        lines.append(f"All the reruns on fresh seeds came from other code ({gains[0].code_version}).")
    if importances:
        highest = ", ".join(f"{name} {share:.2f}" for name, share in list(importances.items())[:IMPORTANCES_SHOWN])
        lines.append(f"The highest importance ({importance_basis(trials)}): {highest}.")
    return lines + other_code_lines(trials)


def other_code_lines(trials: Sequence[Trial]) -> list[str]:
    """Which trials were run by other code than this."""
    groups = defaultdict(list)
    for trial in trials:
        if others := [code for code in trial.code_versions if code != code_version()]:
            origin = "came partly from" if _is_other_code(trial) == "partly" else "came from"
            groups[f"{origin} other code ({', '.join(others)})"].append(trial.number)
    lines = [f"{_name_trials(numbers)} {origin}." for origin, numbers in groups.items()]
    if lines:
        lines.append(
            f"This code is {code_version()}. A change of code can change the scores, as a setting can. "
            "--confirm compares runs of the same code, and a new --name starts a new sweep."
        )
    return lines


def _is_other_code(trial: Trial) -> str:
    if set(trial.code_versions) <= {code_version()}:
        return "no"
    return "partly" if code_version() in trial.code_versions else "yes"


def _name_trials(numbers: Sequence[int]) -> str:
    """Such as "Trials 0 to 7, 9 and 10"."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        consecutive = [str(number) for _, number in pairs]
        parts += [f"{consecutive[0]} to {consecutive[-1]}"] if len(consecutive) > 2 else consecutive
    listed = f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
    return f"Trial {listed}" if len(numbers) == 1 else f"Trials {listed}"


def _describe(gain: Gain) -> str:
    line = f"Trial {gain.trial} on {gain.split}, {counted(gain.seeds, 'fresh seed')}: "
    line += f"{gain.mean:.4f} against the baseline's {gain.baseline_mean:.4f}, gain {gain.gain:+.4f}"
    if gain.margin is None:
        line += ". With one seed, a gain cannot be told from noise."
    else:
        verdict = "Within noise" if gain.within_noise else "A real gain" if gain.gain > 0 else "A real loss"
        line += f" ± {gain.margin:.4f} ({CONFIDENCE:.0%}; sd {gain.spread:.4f}). {verdict}."
    return line + (f" It diverged on {gain.failed_seeds} more." if gain.failed_seeds else "")


def leaderboard_csv(trials: Sequence[Trial], space: Space, verdicts: Mapping[int, str] | None = None) -> str:
    """`verdicts` are by trial number."""
    text, keys = io.StringIO(), list(dict.fromkeys([*space, *searched_keys(space)]))
    table = csv.writer(text)
    last_columns = ["run_id", "error", "code_version", "other_code", "origin", "latency_ms", "verdict"]
    table.writerow(["trial", "state", "epochs", "steps", "AP", "AP50", *keys, *last_columns])
    for trial in ranked(trials):
        scores = [trial.fitness, trial.metrics.get("AP50")] if trial.curve else [None, None]
        cells = [trial.number, trial.state, max(trial.curve, default=0), trial.steps, *scores]
        cells += [*map((trial.point | trial.params).get, keys), trial.run_id, trial.error]
        cells += [" ".join(trial.code_versions), _is_other_code(trial), trial.origin, trial.latency_ms]
        table.writerow(map(_cell, [*cells, (verdicts or {}).get(trial.number)]))
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.4g}"
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value

"""A sweep's pictures. Optuna's own leave out pruned trials."""

import io
import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from oxherd.config.space import Range, Space
from oxherd.sweep.findings import Findings
from oxherd.sweep.summary import importance_basis
from oxherd.sweep.trial import BASELINE, Trial

COLOURS = colormaps["viridis_r"]  # the best trials are the darkest
STYLES: dict[str, dict[str, Any]] = {
    "finished": {"color": "tab:blue", "marker": "o"},
    "pruned": {"color": "tab:gray", "marker": "v"},
    "unfinished": {"color": "tab:orange", "marker": "s"},
    "failed": {"color": "tab:red", "marker": "x"},
}


def history(trials: Sequence[Trial]) -> bytes:
    figure = Figure((11, 4.2), layout="constrained")
    by_trial, by_epoch = figure.subplots(1, 2, sharey=True)
    for state, style in STYLES.items():
        if members := [trial for trial in trials if trial.state == state]:
            by_trial.scatter([t.number for t in members], [t.fitness for t in members], label=state, zorder=3, **style)
        for trial in members:
            line = style | ({"color": "black", "zorder": 4, "linestyle": "--"} if trial.number == BASELINE else {})
            by_epoch.plot(*zip(*sorted(trial.curve.items()), strict=True), markersize=3, linewidth=1, alpha=0.8, **line)
    best = accumulate(
        (t.fitness if t.state == "finished" else math.nan for t in trials),
        lambda a, b: b if math.isnan(a) else max(a, b),
    )
    by_trial.step([trial.number for trial in trials], list(best), where="post", label="best so far")
    by_trial.axhline(trials[BASELINE].fitness, color="black", linestyle="--", linewidth=1, label="baseline")
    by_trial.set(xlabel="trial", ylabel="best validation AP", title="Where each trial ended")
    by_epoch.set(xlabel="epoch", title="How it got there")
    for axes in (by_trial, by_epoch):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    return _png(figure)


def importance(importances: dict[str, float], trials: Sequence[Trial]) -> bytes:
    figure = Figure((7.5, 1.6 + 0.28 * len(importances)), layout="constrained")
    axes = figure.subplots()
    if importances:
        axes.bar_label(axes.barh(list(importances), list(importances.values())), fmt="%.2f", padding=3)
        axes.set_xlabel(f"share of the explained variance, {importance_basis(trials)}")
        axes.set_title("Importance of the dimensions that were varied")
        axes.margins(x=0.1)
        axes.invert_yaxis()
    else:
        axes.text(0.5, 0.5, "Importance needs three trials, and different final scores.", ha="center")
        axes.set_axis_off()
    return _png(figure)


def parallel_coordinates(trials: Sequence[Trial], space: Space) -> bytes:
    scored = sorted((trial for trial in trials if trial.curve), key=lambda trial: trial.fitness)
    scale = Normalize(scored[0].fitness, max(scored[-1].fitness, scored[0].fitness + 1e-4))
    figure = Figure((max(3 + 0.8 * len(space), 7), 5.5), layout="constrained")
    axes = figure.subplots()
    for trial in scored:
        heights = [_height(values, trial.point[key]) for key, values in space.items()] + [float(scale(trial.fitness))]
        width, alpha = (2.2, 1) if trial.state == "finished" else (1, 0.55)
        axes.plot(
            heights,
            color=COLOURS(heights[-1]),
            linestyle="--" if trial.number == BASELINE else "-",
            lw=width,
            alpha=alpha,
        )
    for column, values in enumerate(space.values()):
        axes.axvline(column, color="lightgray", linewidth=1, zorder=0)
        for value in values.values:
            height = _height(values, value)
            text = f"{value:.3g}" if isinstance(value, float) else str(value)[-24:]
            axes.text(
                column,
                height + (0.04 if height > 0.5 else -0.04),
                text,
                ha="center",
                va="center",
                size=8,
                parse_math=False,
            )
    axes.set_xticks(range(len(space) + 1), [*space, "AP"], rotation=35, ha="right")
    axes.set(yticks=[], ylim=(-0.08, 1.08), title="A line a trial: thick if it finished, dashed for the baseline")
    figure.colorbar(ScalarMappable(scale, COLOURS), ax=axes, label="best validation AP", pad=0.01, shrink=0.87)
    return _png(figure)


def latency(findings: Findings, limit_ms: float) -> bytes:
    """Of the finished trials. A pruned one's AP would not compare."""
    figure = Figure((7.5, 4.8), layout="constrained")
    axes, best = figure.subplots(), findings.best
    timed = [trial for trial in findings.trials if trial.latency_ms is not None]
    places = {trial.number: (trial.latency_ms or 0.0, trial.fitness) for trial in timed}
    axes.scatter(*zip(*places.values(), strict=True), label="finished trial", alpha=0.7, zorder=3)
    ring: dict[str, Any] = {"s": 170, "facecolors": "none", "zorder": 4}
    if BASELINE in places:
        axes.scatter(*places[BASELINE], marker="s", edgecolors="black", label="baseline", **ring)
    if best.number != BASELINE:
        axes.scatter(*places[best.number], edgecolors="tab:red", label=findings.role_of(best.number), **ring)
    for size, number in {trial.size: trial.number for trial in sorted(timed, key=lambda trial: trial.fitness)}.items():
        axes.annotate(size or "", places[number], (0, 10), textcoords="offset points", ha="center", size=9)
    slowest = max(ms for ms, _ in places.values())
    axes.axvline(limit_ms, color="gray", linestyle="--", linewidth=1, label=f"limit, {limit_ms:g} ms")
    axes.set(xlabel="median latency in ms, on one thread", ylabel="best validation AP", title="AP against latency")
    axes.set_xlim(0, 1.1 * max(slowest, min(limit_ms, 2 * slowest)))
    axes.margins(y=0.12)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return _png(figure)


def _height(values: Range, value: Any) -> float:
    """From 0 to 1. NaN, which leaves a gap, for a baseline outside the range."""
    return values.position(value) if value in values else math.nan


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()

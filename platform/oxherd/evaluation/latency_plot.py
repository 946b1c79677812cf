"""A benchmark's picture: AP against latency, or latency alone."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oxherd.evaluation.latency import Row

BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1}  # of a label that may cross a line


def plot(rows: Sequence[Row], title: str) -> bytes:
    by_backend = {row.backend: [other for other in rows if other.backend == row.backend] for row in rows}
    has_ap = rows[0].AP is not None
    figure = Figure((7.5, 4.5 if has_ap else 1.4 + 0.35 * len(rows)), layout="constrained")
    axes = figure.subplots()
    (_trade_off if has_ap else _bars)(axes, by_backend)
    axes.set_title(title, parse_math=False, wrap=True)
    axes.set_xlabel("median latency in ms")
    axes.set_xlim(0, 1.1 * max(row.latency_ms for row in rows))
    figure.legend(loc="outside lower center", ncols=len(by_backend), frameon=False)
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return content.getvalue()


def _trade_off(axes: Axes, by_backend: dict[str, list[Row]]) -> None:
    for backend, rows in by_backend.items():
        axes.plot(*zip(*sorted((row.latency_ms, row.AP) for row in rows), strict=True), "o-", label=backend)
    for size in zip(*by_backend.values(), strict=True):  # its backends have about one AP, and so share a label
        fastest = min(size, key=lambda row: row.latency_ms)
        place = (fastest.latency_ms, fastest.AP or 0)
        axes.annotate(str(fastest.shape), place, (0, 7), textcoords="offset points", ha="right", size=9, bbox=BACKING)
    axes.set_ylabel("AP")
    axes.margins(y=0.1)
    axes.grid(alpha=0.3)


def _bars(axes: Axes, by_backend: dict[str, list[Row]]) -> None:
    height = 0.8 / len(by_backend)
    for number, (backend, rows) in enumerate(by_backend.items()):
        places = np.arange(len(rows)) - 0.4 + (number + 0.5) * height
        bars = axes.barh(places, [row.latency_ms for row in rows], height, label=backend)
        axes.bar_label(bars, fmt="%.1f", padding=4)
    axes.set_yticks(range(len(rows)), [str(row.shape) for row in rows])
    axes.set_ylabel("input")
    axes.invert_yaxis()

"""An evaluation's figures."""

from rich.columns import Columns
from rich.console import Console
from rich.text import Text

from oxherd.evaluation.metrics import Scores
from oxherd.text import printable


def print_scores(scores: Scores) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for kind in ("AP", "AR"):
        figures = [f"{name} {value:.4f}" for name, value in scores.metrics.items() if name.startswith(kind)]
        console.print("  ".join(figures), soft_wrap=True)
    console.print("\nAP by class", style="bold")
    classes = [Text(f"{ap:.3f}  {printable(name)}") for name, ap in scores.per_class.items()]
    console.print(Columns(classes, padding=(0, 4), column_first=True))
    if scores.best_threshold is not None:
        console.print(f"\nBest F1 {scores.best_f1:.3f}, with --score-threshold {scores.best_threshold}")
    if scores.report:
        console.print(f"Report: {printable(scores.report)}", soft_wrap=True)

"""An evaluation's figures."""

from rich.columns import Columns
from rich.console import Console
from rich.text import Text

from oxherd.inference.metrics import Scores


def print_scores(scores: Scores) -> None:
    console = Console(markup=False, highlight=False)
    for kind in ("AP", "AR"):
        figures = [f"{name} {value:.4f}" for name, value in scores.metrics.items() if name.startswith(kind)]
        console.print("  ".join(figures), soft_wrap=True)
    console.print("\nAP by class", style="bold")
    classes = [Text(f"{ap:.3f}  {name}") for name, ap in scores.per_class.items()]
    console.print(Columns(classes, padding=(0, 4), column_first=True))

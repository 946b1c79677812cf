"""Two models side by side."""

from rich import box
from rich.console import Console
from rich.table import Table

from oxherd.evaluation.comparison import Comparison, interval_in_words, verdict_in_words
from oxherd.evaluation.gains import CONFIDENCE
from oxherd.text import counted, printable

MOST_CLASSES = 12  # half of them from each end, besides all that surely got worse
MOST_IMAGES = 5


def print_comparison(result: Comparison) -> None:
    for name, side in (("A", result.a), ("B", result.b)):
        latency = "" if side.latency_ms is None else f", {side.latency_ms:.1f} ms"
        print(
            f"{name}: {result.metric} {side.AP:.4f} at {side.width}x{side.height} px{latency}: {printable(side.model)}"
        )
    _print_classes(result)

    worse = result.worse_images
    print(f"B makes more mistakes in {counted(len(worse), 'image')}, and fewer in {result.improved_images:,}.")
    for image in worse[:MOST_IMAGES]:
        a, b = image.a, image.b
        print(
            f"  {printable(image.image)}: misses {a.misses} to {b.misses}, "
            f"false alarms {a.false_alarms} to {b.false_alarms}"
        )
    if result.report:
        print(f"Report: {printable(result.report)}")

    groups = f", which count as {result.groups:,}" if result.groups < result.images else ""
    print(
        f"\nGain {result.gain:+.4f} on {counted(result.images, 'image')}{groups}. "
        f"{CONFIDENCE:.0%} interval: {interval_in_words(result, 4)}."
    )
    print(verdict_in_words(result))


def _print_classes(result: Comparison) -> None:
    table = Table("class", box=box.SIMPLE_HEAD, pad_edge=False)
    for title in ("boxes", "A", "B", "gain", "interval", ""):
        table.add_column(title, justify="right", no_wrap=True)
    table.columns[0].overflow = "fold"
    ends = list(result.per_class)[: MOST_CLASSES // 2] + list(result.per_class)[-MOST_CLASSES // 2 :]
    shown = {name: change for name, change in result.per_class.items() if name in ends or change.verdict == "worse"}
    for name, change in shown.items():
        figures = f"{change.boxes:,}", f"{change.AP_a:.3f}", f"{change.AP_b:.3f}", f"{change.gain:+.3f}"
        table.add_row(printable(name), *figures, interval_in_words(change), change.verdict.replace("same", ""))
    if hidden := len(result.per_class) - len(shown):
        table.add_row(f"({hidden} more)")
    Console(markup=False, emoji=False, highlight=False).print(table)

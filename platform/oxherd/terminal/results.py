"""What `predict`, `export`, `benchmark` and `models` say when they end."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from oxherd.config.group import each_of
from oxherd.text import counted, printable
from oxherd_runtime.description import Shape

if TYPE_CHECKING:
    from oxherd.api.benchmark import Benchmark
    from oxherd.api.export import Export
    from oxherd.api.models import Promotion
    from oxherd.evaluation.latency import Row
    from oxherd.prediction.outputs import Prediction
    from oxherd.tracking.model_versions import Version


def print_prediction(result: "Prediction") -> None:
    counts = {"image": result.images, "frame": result.frames}
    where = " and ".join(counted(count, kind) for kind, count in counts.items() if count)
    failed = f" {counted(len(result.failed), 'file')} failed." if result.failed else ""
    found = counted(result.detections, "object")
    print(f"{found} above {result.score_threshold} in {where}, in {result.seconds:.1f} s.{failed}")
    print(f"Results are in {printable(result.out)}")


def print_export(result: "Export") -> None:
    file = f"{printable(result.path)} ({result.bytes / 1e6:.1f} MB, {result.width}x{result.height} px)"
    if result.tile:
        print(
            f"The network sees one tile of {result.tile} px at a time. Oxherd and oxherd_runtime cut an .onnx file's "
            "images into tiles, and any other program must do so itself."
        )
    if result.float32 and result.int8:
        _print_rows([result.float32, result.int8])
        speed = result.float32.latency_ms / result.int8.latency_ms
        print(f"{file} is {speed:.2f}x as fast as float32 on this machine, on one thread.")
        return
    print(f"{file} gives the same answers as the model.")
    if result.latency_ms:
        print(
            f"Latency on this machine: {result.latency_ms:.1f} ms for a frame of {Shape(*result.frame)}, on one thread."
        )


def print_benchmark(result: "Benchmark") -> None:
    _print_rows(result.rows)
    print(
        f"From decoded pixels to final boxes, on {counted(result.threads, 'thread')}, for {printable(result.images)}."
    )
    if result.plot:
        print(f"Plot: {printable(result.plot)}")


def _print_rows(rows: Sequence["Row"]) -> None:
    table = Table("input", "backend", "precision", box=box.SIMPLE_HEAD, pad_edge=False)
    for title in ("median ms", "p95 ms", *(() if rows[0].AP is None else ("AP",))):
        table.add_column(title, justify="right")
    for row in rows:
        figures = f"{row.latency_ms:.1f}", f"{row.p95_ms:.1f}", *(() if row.AP is None else (f"{row.AP:.4f}",))
        table.add_row(str(row.shape), row.backend, row.precision, *figures)
    Console(markup=False, emoji=False, highlight=False).print(table)


def print_versions(versions: Sequence["Version"]) -> None:
    if not versions:
        print("No model is registered. `oxherd train --register NAME` adds one.")
        return
    table = Table("name", "version", "aliases", "AP", "AP50", "dataset", "created", box=box.SIMPLE_HEAD, pad_edge=False)
    for version in versions:
        table.add_row(
            printable(version.name),
            str(version.version),
            " ".join(f"@{alias}" for alias in version.aliases),
            *(f"{version.metrics[key]:.3f}" if key in version.metrics else "" for key in ("AP", "AP50")),
            printable((version.dataset_fingerprint or "")[:8]),
            version.created[:10],
        )
    table.columns[0].overflow = "fold"
    Console(markup=False, emoji=False, highlight=False).print(table)
    for version in versions:
        if version.sweep_verdict:
            print(printable(f"{version.uri} is from a sweep, {version.sweep_verdict}."))
    if len({version.dataset_fingerprint for version in versions}) > 1:
        print("Scores on different datasets cannot be compared. `oxherd models promote` scores two versions on one.")


def print_promotion(result: "Promotion") -> None:
    if result.comparison:
        from oxherd.terminal.comparison import print_comparison

        print(
            printable(
                f"On the {result.split} split of {' + '.join(each_of(result.data or ''))}, with the champion as A:"
            )
        )
        print_comparison(result.comparison)
    if result.promoted:
        before = f", in place of version {result.former_champion}" if result.former_champion else ""
        print(f"{printable(result.name)}@champion is now version {result.candidate}{before}.")
    else:
        print(printable(f"{result.reason} So the champion stays. --force moves it anyway."))

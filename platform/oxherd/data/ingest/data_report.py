"""What `prepare` found: for the terminal, and as files stored with the shards."""

import io
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from oxherd.data.dataset import Dataset
from oxherd.data.ingest.problems import Problems
from oxherd.data.store.manifest import REPORT_JSON, REPORT_PICTURE, REPORT_TEXT, SIZE_EDGES, Manifest
from oxherd.text import printable

TERMINAL_CLASSES = 30


def terminal_report(dataset: Dataset) -> RenderableType:
    more = f"Every file name is in {dataset.location}/{REPORT_TEXT}, and {REPORT_PICTURE} there shows boxes on images."
    return Group(*_sections(dataset.manifest, TERMINAL_CLASSES), _text(more))


def notices(dataset: Dataset) -> list[str]:
    """Plain lines to print before training."""
    lines = list(dataset.manifest.notes)
    for problem in dataset.manifest.problems.values():
        lines.append(f"{problem.count:,} × {problem.meaning} (such as {problem.examples[0]})")
    return [printable(line) for line in lines]


def stored_report(manifest: Manifest, problems: Problems) -> dict[str, bytes]:
    """Unlike the manifest, these name every file that has a problem."""
    text = io.StringIO()
    Console(file=text, width=120, color_system=None).print(*_sections(manifest, len(manifest.classes)), sep="\n")
    fields = manifest.model_dump(
        exclude={
            "source_key": True,
            "sources": True,
            "splits": {"__all__": {"shards"}},
            "problems": {"__all__": {"examples"}},
        }
    )
    fields["box_size_edges"] = SIZE_EDGES
    for kind, problem in fields["problems"].items():
        problem["files"] = sorted(set(problems.places[kind]))
        text.write(f"\n{kind}\n")
        text.writelines(f"  {printable(place)}\n" for place in problem["files"])
    return {
        REPORT_TEXT: text.getvalue().encode(),
        REPORT_JSON: json.dumps(fields, indent=1, ensure_ascii=False).encode(errors="replace"),
    }


def _sections(manifest: Manifest, most_classes: int) -> Iterator[RenderableType]:
    splits = manifest.splits.values()
    yield _text(f"{manifest.source_format.upper()} dataset, fingerprint {manifest.fingerprint[:12]}", "bold")
    totals = [
        ("images", [split.images for split in splits]),
        ("  with no boxes", [split.background_images for split in splits]),
        ("boxes", [split.boxes for split in splits]),
        ("  crowd or difficult", [split.ignored_boxes for split in splits]),
        ("  most in one image", [split.max_boxes for split in splits]),
    ]
    classes = list(zip(manifest.classes, zip(*(split.boxes_by_class for split in splits), strict=True), strict=True))
    if len(classes) > most_classes:
        classes.sort(key=lambda row: -sum(row[1]))
        others = tuple(map(sum, zip(*(counts for _, counts in classes[most_classes - 1 :]), strict=True)))
        classes[most_classes - 1 :] = [(f"({len(classes) - most_classes + 1:,} more classes)", others)]
    ranges = [f"{low} to {high}" for low, high in itertools.pairwise(SIZE_EDGES)]
    size_names = [f"under {SIZE_EDGES[0]}", *ranges, f"{SIZE_EDGES[-1]} or more"]
    sizes = zip(size_names, zip(*(split.boxes_by_size for split in splits), strict=True), strict=True)
    yield _table(manifest, {"": totals, "boxes by class": classes, "boxes by side, in pixels": sizes})
    yield from (_text(note) for note in manifest.notes)
    for kind, problem in manifest.problems.items():
        yield Text.assemble((f"{problem.count:,} {kind}", "yellow"), ": ", _text(problem.meaning))
        yield from (Padding.indent(_text(example, "dim"), 4) for example in problem.examples)
    if not manifest.problems:
        yield _text("No problems found.", "green")


def _table(manifest: Manifest, sections: dict[str, Iterable[tuple[str, Sequence[int]]]]) -> Table:
    table = Table("", box=box.SIMPLE_HEAD)
    for split in manifest.splits:
        table.add_column(split, justify="right")
    for title, rows in sections.items():
        if title:
            table.add_row()
            table.add_row(_text(title, "bold"))
        for name, counts in rows:
            table.add_row(_text(f"  {name}" if title else name), *(f"{count:,}" for count in counts))
    return table


def _text(content: str, style: str = "") -> Text:
    """Names come from users' files, so neither rich's markup nor a terminal's escape codes may act on them."""
    return Text(printable(content), style=style, overflow="fold")

"""What `audit` and `label` say when they end."""

from typing import TYPE_CHECKING

from oxherd.text import counted, printable

if TYPE_CHECKING:
    from oxherd.api.audit import Audit
    from oxherd.api.label import Labelling


def print_audit(result: "Audit") -> None:
    kinds = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in result.by_kind.items())
    print(f"{counted(result.findings, 'possible error')} in {counted(result.images, 'image')}: {kinds}.")
    print(f"The likeliest come first in {printable(result.csv)}")
    print(f"Crops: {printable(result.page)}")


def print_labelling(result: "Labelling") -> None:
    images = counted(result.images, "image")
    picked = f", picked from {result.candidates:,}" if result.images < result.candidates else ""
    failed = f" {counted(len(result.failed), 'file')} failed." if result.failed else ""
    boxes = "1 box" if result.boxes == 1 else f"{result.boxes:,} boxes"
    print(f"{boxes} above {result.score_threshold} in {images}{picked}.{failed}")
    print(f"They are model-labelled, so review them before training: {printable(result.out)}")

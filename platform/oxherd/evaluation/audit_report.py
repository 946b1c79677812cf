"""An audit's findings as a CSV file, and as a page of crops."""

import csv
import io
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from oxherd.data.dataset import Split
from oxherd.evaluation.crops import crop_around
from oxherd.evaluation.label_errors import KINDS, Finding
from oxherd.evaluation.pages import FOUND_COLOUR, TRUE_COLOUR, inline_jpeg, render
from oxherd.evaluation.spreadsheets import as_text_cell

COLUMNS = ("image", "kind", "label", "suggested_label", "x1", "y1", "x2", "y2", "score")
OTHER_COLOUR = (255, 110, 0)  # BGR, as in the page's legend


class AuditedImage(NamedTuple):
    split: str
    row: int
    file_name: str


def findings_csv(findings: Sequence[Finding], images: Sequence[AuditedImage], classes: Sequence[str]) -> bytes:
    """The corners are the label's, or the model's where there is no label."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(COLUMNS)
    for finding in findings:
        names = ("" if box is None else as_text_cell(classes[box.label]) for box in (finding.labelled, finding.found))
        corners = (round(corner, 2) for corner in finding.box.corners)
        file_name = as_text_cell(images[finding.image].file_name)
        writer.writerow([file_name, finding.kind, *names, *corners, round(finding.score, 4)])
    # Excel takes a file without the mark for ANSI, and scripts take the mark for a part of the first column's name.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig", errors="replace")


def findings_page(
    findings: Sequence[Finding],
    most: int,
    images: Sequence[AuditedImage],
    splits: Mapping[str, Split],
    classes: Sequence[str],
    title: str,
    facts: dict[str, str],
) -> bytes:
    by_kind = {kind: [rank for rank, finding in enumerate(findings) if finding.kind == kind] for kind in KINDS}
    shown = set(range(len(findings))[:most]).union(*(ranks[: most // 10] for ranks in by_kind.values()))
    in_order, crops = sorted(shown, key=lambda rank: findings[rank].image), {}  # a large split on S3 is streamed
    for index, ranks in groupby(in_order, key=lambda rank: findings[rank].image):
        record = splits[images[index].split][images[index].row]
        pixels = record.decode()
        for rank in ranks:
            finding = findings[rank]
            pairs = ((finding.found, FOUND_COLOUR), (finding.labelled, TRUE_COLOUR))
            boxes = [(box.corners, colour) for box, colour in pairs if box]
            crops[rank] = inline_jpeg(crop_around(pixels, boxes, [(box, OTHER_COLOUR) for box in record.boxes]))
    return render(
        "audit.jinja",
        title=title,
        facts=facts,
        images=len(images),
        total=len(findings),
        first=most,
        counts={kind: len(ranks) for kind, ranks in by_kind.items()},
        classes=classes,
        cards=[(rank + 1, findings[rank], images[findings[rank].image], crops[rank]) for rank in sorted(shown)],
    )

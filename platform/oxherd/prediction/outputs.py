"""The files that `predict` writes."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from oxherd.errors import OxherdError
from oxherd.notices import notify
from oxherd.prediction.annotated import AnnotatedCopies
from oxherd.prediction.coco_results import CocoIds
from oxherd.prediction.media import Media
from oxherd.prediction.predictor import Failure, Found
from oxherd.text import counted, printable

FORMAT_VERSION = 1
DETECTIONS, COCO_RESULTS, SUMMARY = "detections.jsonl", "coco_results.json", "summary.json"


@dataclass
class LeftOut:
    files: int
    example: str


@dataclass
class Prediction:
    """Also stored as summary.json, which is written last."""

    out: str
    model: str
    image_size: int
    score_threshold: float
    images: int = 0
    frames: int = 0
    detections: int = 0
    failed: dict[str, str] = field(default_factory=dict)  # the reason, by file
    left_out: dict[str, LeftOut] = field(default_factory=dict)  # by what the network did not see of a file
    seconds: float = 0.0
    format_version: int = FORMAT_VERSION


def counted_into(
    outcomes: Iterable[Found | Failure], result: Prediction, media: Media, progress: Callable[[int, int, str], None]
) -> Iterator[Found]:
    """Keeps the result up to date, and passes on what was found."""
    files, seen, last = len(media.images) + len(media.videos) + len(media.unread), 0, None
    for outcome in outcomes:
        if outcome.location != last:
            seen, last = seen + 1, outcome.location
        if isinstance(outcome, Failure):
            result.failed[outcome.location] = outcome.reason
            notify(printable(f"{outcome.location}: {outcome.reason}"))
            continue
        if outcome.frame is None:
            result.images += 1
        else:
            result.frames += 1
        result.detections += len(outcome.detections)
        if outcome.left_out:
            result.left_out.setdefault(outcome.left_out, LeftOut(0, outcome.location)).files += 1
        progress(seen, files, "" if outcome.frame is None else f"frame {outcome.frame}")
        yield outcome
    for what, part in result.left_out.items():
        notify(printable(f"Left out {what} in {counted(part.files, 'file')}, such as {part.example}."))
    if not result.images + result.frames:
        raise OxherdError("No file could be read, for the reasons above.")


def write_detections(
    everything: Iterable[Found], folder: Path, media: Media, ids: CocoIds | None, copies: AnnotatedCopies
) -> None:
    with ExitStack() as stack:
        lines = stack.enter_context(_appearing_whole(folder / DETECTIONS))
        if ids:
            coco, separator = stack.enter_context(_appearing_whole(folder / COCO_RESULTS)), "\n"
            coco.write("[")
            stack.callback(coco.write, "\n]\n")
        for found in everything:
            frame = {} if found.seconds is None else {"frame": found.frame, "timestamp": round(found.seconds, 6)}
            print(json.dumps({"image": found.location, **frame, **found.detections.to_dict()}), file=lines)
            for result in ids.results(found) if ids else ():
                coco.write(separator + json.dumps(result))
                separator = ",\n"
            if found.annotated:
                copies.write_image(media, found.location, found.annotated)


@contextmanager
def _appearing_whole(path: Path) -> Iterator[TextIO]:
    """An interrupted job leaves what it had under the name with `.partial`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("w") as file:
            yield file
        partial.replace(path)
    finally:
        if partial.exists() and partial.stat().st_size < len("[\n]\n\n"):
            partial.unlink()

"""`oxherd predict`."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TextIO

from oxherd.api.load import runnable_model
from oxherd.api.outputs import local_path, require_free
from oxherd.config.command_options import PredictOptions
from oxherd.config.keys import build, flatten
from oxherd.errors import OxherdError
from oxherd.model.detector import Detector
from oxherd.model.devices import pick_device
from oxherd.model.folder import Model
from oxherd.model.onnx_model import OnnxModel
from oxherd.prediction.annotated import ANNOTATED, COPIES, AnnotatedCopies
from oxherd.prediction.coco_results import CocoIds, coco_ids
from oxherd.prediction.media import Media, find_media
from oxherd.prediction.predictor import Failure, Found, Predictor
from oxherd.storage import locations
from oxherd.terminal.console import progress_bar, warn
from oxherd.text import counted, printable

FORMAT_VERSION = 1
DETECTIONS, COCO_RESULTS, SUMMARY = "detections.jsonl", "coco_results.json", "summary.json"
IMAGES_WORTH_A_CLUSTER = 1000  # fewer are done before its actors have started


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


def predict(
    model: str | Path, input: str | Path | Sequence[str | Path], out: str | Path, **settings: Any
) -> Prediction:
    """Write what a model finds in files to a folder. The settings are the flags of `oxherd predict`."""
    options = build(PredictOptions, flatten({"out": out, **settings}))
    folder, as_coco = local_path(options.out), options.format == "coco" or options.annotations is not None
    outputs = [DETECTIONS, SUMMARY]
    if as_coco:
        outputs.append(COCO_RESULTS)
    if options.annotate:
        outputs += [ANNOTATED, COPIES]
    require_free(*(folder / name for name in outputs), overwrite=options.overwrite)
    inputs = [input] if isinstance(input, str | Path) else input
    if not all(isinstance(entry, str | Path) for entry in inputs):
        raise OxherdError("oxherd.predict takes paths. For images in memory, use oxherd.load(model).predict.")
    for name in {COCO_RESULTS, ANNOTATED} - set(outputs):
        if (folder / name).exists():
            warn(f"{folder / name} is from an earlier command, and stays as it is.")
    with locations.explained("read", folder):
        copies = AnnotatedCopies(folder)
    media = find_media(list(map(str, inputs)), is_output=copies.is_copy)
    loaded = runnable_model(model, options)
    ids = coco_ids(media, loaded.info, options.annotations) if as_coco else None
    if ids and (left_out := [name for index, name in enumerate(loaded.info.classes) if index not in ids.categories]):
        warn(printable(f"{COCO_RESULTS} leaves out the classes that have no id: {', '.join(left_out)}."))

    # A driver without a GPU may still ask a cluster for one.
    on_cluster = bool(media.images) and _wants_cluster(media, options)
    detector = Detector(loaded, pick_device("cpu" if on_cluster and not media.videos else options.device))
    predictor = Predictor(detector, detector.threshold(options.score_threshold), options.tile)
    result = Prediction(str(folder), str(model), loaded.info.image_size, detector.threshold(options.score_threshold))

    def outcomes() -> Iterator[Found | Failure]:
        yield from (Failure(file, reason) for file, reason in media.unread.items())
        if on_cluster:
            yield from _on_cluster(loaded, media.images, options)
        else:
            yield from predictor.images(media.images, options.annotate)
        for video in media.videos:
            from oxherd.prediction.video import predict_video

            with copies.writing_video(media, video) if options.annotate else nullcontext() as copy:
                yield from predict_video(predictor, video, copy)

    started = time.monotonic()
    with locations.explained("write", folder), closing(outcomes()) as stream:  # type: ignore[type-var]
        _write(_counted(stream, result, media), folder, media, ids, copies)
        result.seconds = round(time.monotonic() - started, 3)
        locations.write(folder / SUMMARY, json.dumps(asdict(result), indent=2).encode())
    return result


def _wants_cluster(media: Media, options: PredictOptions) -> bool:
    if options.workers is not None:
        return options.workers > 0
    if len(media.images) < IMAGES_WORTH_A_CLUSTER:
        return False
    from oxherd.cluster.connect import will_embed

    return not will_embed()


def _on_cluster(model: Model | OnnxModel, images: list[str], options: PredictOptions) -> Iterator[Found | Failure]:
    from oxherd.cluster.connect import connect
    from oxherd.cluster.ray_data import predict_on_cluster

    with connect():
        yield from predict_on_cluster(model, images, options)


def _counted(outcomes: Iterable[Found | Failure], result: Prediction, media: Media) -> Iterator[Found]:
    """Keeps the result and the terminal informed."""
    files, seen, last = len(media.images) + len(media.videos) + len(media.unread), 0, None
    with progress_bar("predicting") as bar:
        for outcome in outcomes:
            seen, last = seen + (outcome.location != last), outcome.location
            if isinstance(outcome, Failure):
                result.failed[outcome.location] = outcome.reason
                warn(printable(f"{outcome.location}: {outcome.reason}"))
                continue
            result.images += outcome.frame is None
            result.frames += outcome.frame is not None
            result.detections += len(outcome.detections)
            if outcome.left_out:
                result.left_out.setdefault(outcome.left_out, LeftOut(0, outcome.location)).files += 1
            bar.show(seen, files, detail="" if outcome.frame is None else f"frame {outcome.frame}")
            yield outcome
    for what, part in result.left_out.items():
        warn(printable(f"Left out {what} in {counted(part.files, 'file')}, such as {part.example}."))
    if not result.images + result.frames:
        raise OxherdError("No file could be read, for the reasons above.")


def _write(
    everything: Iterable[Found], folder: Path, media: Media, ids: CocoIds | None, copies: AnnotatedCopies
) -> None:
    with ExitStack() as stack:
        lines = stack.enter_context(_appearing_whole(folder / DETECTIONS))
        if ids:
            coco, separator = stack.enter_context(_appearing_whole(folder / COCO_RESULTS)), "\n"
            coco.write("[")
            stack.callback(coco.write, "\n]\n")
        for found in everything:
            frame = {} if found.frame is None else {"frame": found.frame}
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

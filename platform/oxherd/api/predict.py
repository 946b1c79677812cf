"""`oxherd predict`."""

import json
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from oxherd.api.load import runnable_model
from oxherd.cluster import has_own_cluster
from oxherd.config.command_options import PredictOptions
from oxherd.config.keys import build, flatten
from oxherd.errors import OxherdError
from oxherd.model.detector import Detector
from oxherd.model.devices import pick_device
from oxherd.model.folder import Model
from oxherd.model.onnx_model import OnnxModel
from oxherd.prediction.annotated import ANNOTATED, COPIES, AnnotatedCopies
from oxherd.prediction.coco_results import coco_ids
from oxherd.prediction.media import Media, find_media
from oxherd.prediction.outputs import COCO_RESULTS, DETECTIONS, SUMMARY, Prediction, counted_into, write_detections
from oxherd.prediction.predictor import Failure, Found, Predictor
from oxherd.storage import locations
from oxherd.storage.result_paths import local_path, require_free
from oxherd.terminal.console import progress_bar, warn
from oxherd.text import printable

IMAGES_WORTH_A_CLUSTER = 1000  # fewer are done before its actors have started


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

    def outcomes() -> Generator[Found | Failure, None, None]:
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
    with locations.explained("write", folder), closing(outcomes()) as stream, progress_bar("predicting") as bar:
        found = counted_into(stream, result, media, lambda done, total, detail: bar.show(done, total, detail=detail))
        write_detections(found, folder, media, ids, copies)
        result.seconds = round(time.monotonic() - started, 3)
        locations.write(folder / SUMMARY, json.dumps(asdict(result), indent=2).encode())
    return result


def _wants_cluster(media: Media, options: PredictOptions) -> bool:
    if options.workers is not None:
        return options.workers > 0
    return len(media.images) >= IMAGES_WORTH_A_CLUSTER and has_own_cluster()


def _on_cluster(model: Model | OnnxModel, images: list[str], options: PredictOptions) -> Iterator[Found | Failure]:
    from oxherd.cluster.connect import connect
    from oxherd.cluster.ray_data import predict_on_cluster

    with connect() as cluster:
        yield from predict_on_cluster(model, images, options, cluster)

"""`oxherd label`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from oxherd.api.load import pinned, runnable_model
from oxherd.config.command_options import LabelOptions
from oxherd.config.keys import build, flatten
from oxherd.data.ingest.model_labels import Mark
from oxherd.data.ingest.source import is_within
from oxherd.errors import OxherdError
from oxherd.model.detector import Detector
from oxherd.model.devices import pick_device
from oxherd.model.folder import ModelInfo
from oxherd.model.trained_on import TrainedOn
from oxherd.prediction import picking
from oxherd.prediction.label_folder import replaceable_files, write_folder
from oxherd.prediction.label_formats import FORMATS
from oxherd.prediction.media import Media, find_media
from oxherd.prediction.outputs import Prediction, counted_into
from oxherd.prediction.predictor import READERS, Failure, Found, Predictor
from oxherd.read_ahead import read_ahead
from oxherd.storage import locations
from oxherd.storage.result_paths import local_path
from oxherd.terminal.console import progress_bar, spinner, warn
from oxherd.text import counted, valid_utf8

THINNEST_BOX = 0.1  # pixels. One that was found in the input's padding has no area left


@dataclass(frozen=True)
class Labelling:
    out: str
    format: str
    model: str
    score_threshold: float
    candidates: int  # the images that could be read
    images: int  # those that were written
    boxes: int
    failed: dict[str, str]  # the reason, by file


def label(model: str | Path, input: str | Path | Sequence[str | Path], out: str | Path, **settings: Any) -> Labelling:
    """Write images with a model's boxes, for review in a labelling tool. The settings are the command's flags."""
    options = build(LabelOptions, flatten({"out": out, **settings}))
    folder = local_path(options.out)
    replaceable_files(folder, options.overwrite)
    media = _images_in(input, folder)
    reference = pinned(str(model), options.storage)
    loaded = runnable_model(reference, options)
    detector = Detector(loaded, pick_device(options.device))
    threshold = detector.threshold(options.score_threshold)
    lowest = min(threshold, max(picking.LOWEST_SCORE, detector.lowest_threshold)) if options.pick else threshold

    counts = Prediction(str(folder), reference, loaded.info.image_size, threshold)
    unread = (Failure(file, reason) for file, reason in media.unread.items())
    outcomes = chain(unread, Predictor(detector, lowest, options.tile).images(media.images, annotate=False))
    with progress_bar("predicting") as bar:
        found = list(counted_into(outcomes, counts, media, lambda done, total, _: bar.show(done, total)))
    if options.pick:
        found = _picked(found, options.pick, loaded.info, reference)
    found = [_with_sure_boxes(each, threshold) for each in found]

    mark = Mark(model=valid_utf8(reference), score_threshold=threshold, originals={}, sha256={})
    with locations.explained("write", folder), progress_bar("copying") as bar:
        write_folder(folder, found, media, FORMATS[options.format], loaded.info, mark, options.overwrite, bar.show)
    boxes = sum(len(each.detections) for each in found)
    if not boxes:
        warn(f"No box scores above {threshold}, so the images have no labels yet. --score-threshold lowers that.")
    return Labelling(str(folder), options.format, reference, threshold, counts.images, len(found), boxes, counts.failed)


def _images_in(input: str | Path | Sequence[str | Path], folder: Path) -> Media:
    inputs = [input] if isinstance(input, str | Path) else input
    if not all(isinstance(entry, str | Path) for entry in inputs):
        raise OxherdError("oxherd.label takes paths. Save the images as files first.")
    out = locations.absolute(folder)
    if inside := [entry for entry in inputs if is_within(locations.absolute(entry), out)]:
        raise OxherdError(f"{inside[0]} is in the folder that would be written. Give --out another folder.")
    media = find_media(list(map(str, inputs)), is_output=lambda file: is_within(file, out))
    videos = dict.fromkeys(media.videos, "videos are not labelled. Save its frames as images")
    return media._replace(videos=[], unread=media.unread | videos)


def _picked(found: list[Found], count: int, info: ModelInfo, reference: str) -> list[Found]:
    if info.trained_on is None:
        warn(f"{reference} has no record of its training images, so copies of those may be picked.")
    with spinner("picking"):
        images = np.array(list(read_ahead(picking.identify, (each.location for each in found), READERS, most=READERS)))
        doubts = [picking.doubt_of(each.detections.scores) for each in found]
        rows = picking.pick(count, doubts, images, (info.trained_on or TrainedOn()).images)
    if not rows:
        raise OxherdError(
            "Nothing is worth labelling: every image is blank, or a copy of one that the model trained on."
        )
    if len(rows) < min(count, len(found)):
        warn(
            f"Picked only {counted(len(rows), 'image')}. The rest are blank, or copies of those or of training images."
        )
    return [found[row] for row in rows]


def _with_sure_boxes(found: Found, threshold: float) -> Found:
    boxes, scores = found.detections.boxes, found.detections.scores
    is_kept = (scores > threshold) & (boxes[:, 2:] - boxes[:, :2] >= THINNEST_BOX).all(1)
    return found._replace(detections=found.detections.select(is_kept))

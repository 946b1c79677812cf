"""`oxherd evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from oxherd.api.load import read_model
from oxherd.api.prepare import open_data
from oxherd.config.keys import build, flatten
from oxherd.config.storage import Storage
from oxherd.config.verbs import EvaluateOptions
from oxherd.errors import OxherdError
from oxherd.inference.classes import match_classes
from oxherd.inference.detector import Detector
from oxherd.inference.devices import pick_device
from oxherd.inference.evaluation import detect_in_split, name_classes_for
from oxherd.inference.metrics import Scores, score
from oxherd.terminal.console import progress_bar, say


def evaluate(model: str | Path, data: str | Path, **settings: Any) -> Scores:
    """COCO metrics of a model on one split. The settings are the flags of `oxherd evaluate`."""
    options = build(EvaluateOptions, flatten({"data": data, **settings}))
    device, loaded = pick_device(options.device), read_model(model, options.storage)
    dataset = open_data(options.data, Storage.at(options.storage), options.dataset)
    split = dataset.split(options.split)
    if not split.boxes:
        raise OxherdError(
            f"The {options.split} split of {options.data} has no boxes to score against. Pass another --split."
        )

    loaded = name_classes_for(loaded, dataset.classes)
    matched = set(match_classes(loaded.info.classes, dataset.classes).values())
    if unknown := [name for index, name in enumerate(dataset.classes) if index not in matched]:
        say(f"The model does not know these classes, so they score 0: {', '.join(unknown)}.", "yellow")
    changes = options.model_dump(include={"image_size", "nms_iou"}, exclude_none=True)
    detector = Detector(replace(loaded, info=loaded.info.model_copy(update=changes)), device)

    images = []
    with progress_bar("evaluating") as bar:
        for image in detect_in_split(detector, split, dataset.classes, range(len(split)), options.score_threshold):
            images.append(image)
            bar.show(len(images), len(split))
    return score(images, dataset.classes, options.scorer)

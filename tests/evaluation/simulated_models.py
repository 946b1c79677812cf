"""Labels, and the detections of models whose skill is known, without any image or network."""

import numpy as np

from oxherd.evaluation.bootstrap import Change, paired_bootstrap
from oxherd.evaluation.matching import match_split
from oxherd.evaluation.metrics import ScoredImage

ERROR = 0.08


def simulated_change(seed: int, images: int, classes: int, error_of_b: float = ERROR) -> Change:
    rng = np.random.default_rng(seed)
    truth = labels(rng, images, classes, boxes=3)
    a, b = (match_split(detections(rng, truth, classes, error)) for error in (ERROR, error_of_b))
    return paired_bootstrap(a, b, np.arange(images))[0]


def labels(rng: np.random.Generator, images: int, classes: int, boxes: float) -> list[ScoredImage]:
    """`boxes` in an image, on average. The last classes are rare, and a box in fifty is a crowd or difficult."""
    counts = rng.poisson(boxes, images)
    corners, shares = _boxes(rng, counts.sum()), 1 / np.arange(1, classes + 1)
    columns = (
        corners,
        rng.choice(classes, len(corners), p=shares / shares.sum()),
        (corners[:, 2:] - corners[:, :2]).prod(1),
        *(rng.random((2, len(corners))) < 0.01),
    )
    nothing = np.empty((0, 4)), np.empty(0, int), np.empty(0)
    parts = (np.split(column, counts.cumsum()[:-1]) for column in columns)
    return [ScoredImage(*truth, *nothing) for truth in zip(*parts, strict=True)]


def detections(
    rng: np.random.Generator, truth: list[ScoredImage], classes: int, error: float = ERROR, false_alarms: int = 3
) -> list[ScoredImage]:
    """Each box is found up to twice. `error` is how far a side is off, as a share of the box. Images differ."""
    rows = np.repeat(np.arange(len(truth)), [len(image.true_boxes) for image in truth])
    picks = np.flatnonzero(rng.random((len(rows), 2)) < (0.85, 0.4)) // 2
    boxes = np.concatenate([image.true_boxes for image in truth])[picks]
    names = np.concatenate([image.true_labels for image in truth])[picks]
    offsets = rng.normal(0, error, boxes.shape) * np.linspace(0.5, 1.5, len(truth))[rows[picks], None]
    boxes = boxes + offsets.clip(-0.45, 0.45) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    scores = rng.beta(4, 2, len(boxes)) * np.exp(-3 * np.abs(offsets).mean(1))

    extra = false_alarms * len(truth)
    rows = np.append(rows[picks], rng.integers(len(truth), size=extra))
    scores = np.append(scores, rng.beta(1, 1 + false_alarms, extra))
    columns = np.vstack([boxes, _boxes(rng, extra)]), np.append(names, rng.integers(classes, size=extra)), scores
    order, ends = np.lexsort((-scores, rows)), np.bincount(rows, minlength=len(truth)).cumsum()[:-1]
    parts = zip(truth, *(np.split(column[order], ends) for column in columns), strict=True)
    return [image._replace(boxes=boxes, labels=names, scores=scores) for image, boxes, names, scores in parts]


def _boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    top_left = rng.uniform(0, 500, (count, 2))
    return np.hstack([top_left, top_left + rng.uniform(10, 140, (count, 2))])

"""The fastest int8 form of an export that keeps its AP."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from oxherd.data.dataset import Split
from oxherd.model.onnx_model import OnnxModel
from oxherd_runtime.backend import as_planes
from oxherd_runtime.description import Description
from oxherd_runtime.detector import network_input
from oxherd_runtime.images.sources import as_shrunk
from oxherd_runtime.tiles import windows

CALIBRATION_IMAGES = 128
# The fastest first. The early layers suffer most from rounding, because their channels differ most in scale.
IN_FLOAT = ((), ("stem",), ("stem", "dark2"), ("stem", "dark2", "dark3"))


def search_int8(
    exported: OnnxModel, train: Split, score: Callable[[OnnxModel], float], lowest_ap: float
) -> tuple[OnnxModel, float]:
    """With its AP. If none reaches `lowest_ap`, the one that comes closest."""
    from oxherd.model.quantisation import calibrate, to_int8

    activations, tried = calibrate(exported, _inputs(train, exported.info)), []
    for parts in IN_FLOAT:
        candidate = to_int8(exported, activations, parts).on("auto")
        tried.append((candidate, ap := score(candidate)))
        if ap >= lowest_ap:
            break
    return max(tried, key=lambda entry: entry[1])


def _inputs(split: Split, info: Description) -> Iterator[NDArray[np.float32]]:
    rows, rng = split.spread_rows(CALIBRATION_IMAGES), np.random.default_rng(0)
    for row in rows:
        with split[row].opened() as image:
            if info.tiles:
                pixels = image.decode(info.preprocessing.deep_range)
                places = rng.permutation(windows(pixels.shape[0], pixels.shape[1], info.tile, info.shape))
                parts = [
                    as_shrunk(pixels[y1:y2, x1:x2], info)
                    for x1, y1, x2, y2 in places[: CALIBRATION_IMAGES // len(rows)]
                ]
            else:
                parts = [as_shrunk(image, info)]
        yield from (as_planes(network_input([part], info)) for part in parts)

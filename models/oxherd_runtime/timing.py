"""A detector's latency: from decoded pixels to final boxes, one image at a time."""

import time
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

import cv2
import numpy as np

from oxherd_runtime.description import Description, Shape
from oxherd_runtime.detector import Detector
from oxherd_runtime.drawing import Pixels

FRAME = Shape(1280, 720)  # that is timed when no images are given, unless the model has tiles
ROUNDS = 5
SECONDS = 2.0


class Latency(NamedTuple):
    median_ms: float
    p95_ms: float


def time_detectors(
    detectors: Sequence[Detector], frames: Sequence[Pixels] = (), threads: int = 1, seconds: float = SECONDS
) -> list[Latency]:
    """Each runs for about that long. They take turns, so that a change in the machine's speed hits all of them.

    `threads` is for resizing. A detector's network has the threads that it was loaded with.
    """
    frames = frames or [blotches(frame_for(detectors[0].info))]
    streams, times = [cycle(frames) for _ in detectors], [list[float]() for _ in detectors]
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(threads)
    try:
        for _ in range(ROUNDS):
            for detector, stream, taken in zip(detectors, streams, times, strict=True):
                detector.predict(frames[0], tile=0)  # brings its weights back into the processor's cache
                end = time.perf_counter() + seconds / ROUNDS
                while True:
                    frame, start = next(stream), time.perf_counter()
                    detector.predict(frame)
                    taken.append((now := time.perf_counter()) - start)
                    if now >= end:
                        break
    finally:
        cv2.setNumThreads(opencv_threads)
    return [Latency(*(1000 * np.quantile(taken, (0.5, 0.95))).round(3).tolist()) for taken in times]


def frame_for(info: Description) -> Shape:
    """To time, when no images are given."""
    return Shape(*info.tiles.usual_image) if info.tiles else FRAME


def blotches(shape: Shape, seed: int = 0) -> Pixels:
    """A picture of nothing, with some grain, in which no two places are alike."""
    random = np.random.default_rng(seed)
    smooth = cv2.resize(random.integers(0, 225, (8, 8, 3), np.uint8), shape)
    return smooth + random.integers(0, 32, smooth.shape, np.uint8)

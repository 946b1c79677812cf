"""Models timed side by side, on a dataset's images or on a generated frame."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import torch

from oxherd.data.dataset import Split
from oxherd.model.detector import Detector
from oxherd.model.folder import Model
from oxherd.model.onnx_model import OnnxModel
from oxherd_runtime.description import Description, Shape
from oxherd_runtime.drawing import Pixels
from oxherd_runtime.timing import SECONDS, time_detectors

MOST_FRAMES, MOST_PIXELS = 16, 2**26  # that are held decoded


@dataclass(frozen=True)
class Row:
    """One input size on one backend."""

    width: int
    height: int
    backend: str
    precision: str
    latency_ms: float  # the median
    p95_ms: float
    AP: float | None = None

    @property
    def shape(self) -> Shape:
        return Shape(self.width, self.height)

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


def time_models(
    models: Sequence[Model | OnnxModel], frames: Sequence[Pixels] = (), threads: int = 1, seconds: float = SECONDS
) -> list[Row]:
    """On the CPU. Weights run on torch, and an export on its engine."""
    with _torch_threads(threads):
        latencies = time_detectors([Detector(model) for model in models], frames, threads, seconds)
    return [
        Row(
            *model.info.shape, model.engine if isinstance(model, OnnxModel) else "torch", model.info.precision, *latency
        )
        for model, latency in zip(models, latencies, strict=True)
    ]


def frames_to_time(split: Split, info: Description) -> list[Pixels]:
    """Decoded as that model would see them. Real images make NMS do its real work."""
    frames: list[Pixels] = []
    for row in split.spread_rows(MOST_FRAMES):
        with split[row].opened() as image:
            frames.append(image.decode(info.preprocessing.deep_range))
        if sum(frame.shape[0] * frame.shape[1] for frame in frames) > MOST_PIXELS:
            break
    return frames


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)

"""From images to final boxes. Evaluation, prediction and the MLflow model all go through here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torchvision.ops import batched_nms

from oxherd.data.images import decode_image
from oxherd.errors import OxherdError
from oxherd.inference.model import Model
from oxherd_models.decode import decode_boxes
from oxherd_models.grid import make_grid

Image = NDArray[np.uint8]  # [height, width, 3], BGR
ImageSource = str | Path | bytes | Image


@dataclass(frozen=True)
class Detections:
    """One image's objects, the surest first."""

    boxes: NDArray[np.float32]  # [n, 4]: x1, y1, x2, y2 in the original's pixels
    scores: NDArray[np.float32]  # [n]
    class_indices: NDArray[np.int64]  # [n]
    classes: tuple[str, ...]  # all of the model's

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.class_indices]


class Detector:
    def __init__(self, model: Model, device: torch.device | str = "cpu") -> None:
        self.info = model.info
        self.device = torch.device(device)
        self._network = model.network().to(self.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self._cells = make_grid(self.info.image_size, self.info.image_size, self.device).cells
        # A CPU is fastest while the activations stay in its cache; a GPU needs a batch to be busy at all.
        pixels_in_a_batch = 640 * 640 * (2 if self.device.type == "cpu" else 16)
        self._batch_size = max(pixels_in_a_batch // self.info.image_size**2, 1)

    def predict(self, images: Iterable[ImageSource], score_threshold: float | None = None) -> list[Detections]:
        """Each image is a path, an encoded file's bytes, or a BGR uint8 array."""
        if isinstance(images, str | Path | bytes) or getattr(images, "ndim", None) == 3:
            images = [images]  # type: ignore[list-item]
        threshold = self.info.score_threshold if score_threshold is None else score_threshold
        return list(self.detect(map(_as_array, images), threshold))

    def detect(self, images: Iterable[Image], score_threshold: float) -> Iterator[Detections]:
        remaining = iter(images)
        while batch := list(islice(remaining, self._batch_size)):
            yield from self._detect_batch(batch, score_threshold)

    @torch.inference_mode()
    def _detect_batch(self, images: Sequence[Image], score_threshold: float) -> list[Detections]:
        side = self.info.image_size
        batch = np.full((len(images), side, side, 3), self.info.preprocessing.pad_value, np.uint8)
        scales = [_fit(image, canvas) for image, canvas in zip(images, batch, strict=True)]

        predictions = self._network(torch.from_numpy(batch).to(self.device).permute(0, 3, 1, 2))
        best_logits, best_classes = predictions.classes.max(dim=2)
        all_scores = predictions.objectness.sigmoid() * best_logits.sigmoid()  # [batch, cells]
        all_boxes = decode_boxes(predictions.offsets, self._cells)

        results = []
        for image, scale, boxes, scores, classes in zip(
            images, scales, all_boxes, all_scores, best_classes, strict=True
        ):
            kept = (scores > score_threshold).nonzero()[:, 0]
            kept = kept[batched_nms(boxes[kept], scores[kept], classes[kept], self.info.nms_iou)]
            height, width = image.shape[:2]
            in_original = (boxes[kept].cpu().numpy() / scale).clip(0, (width, height, width, height)).astype(np.float32)
            results.append(
                Detections(in_original, scores[kept].cpu().numpy(), classes[kept].cpu().numpy(), self.info.classes)
            )
        return results


def _fit(image: Image, canvas: Image) -> float:
    """Resize the image into the canvas's top left, as the released weights expect. Returns the scale."""
    height, width = image.shape[:2]
    new_width, new_height = (max(side * len(canvas) // max(height, width), 1) for side in (width, height))
    canvas[:new_height, :new_width] = cv2.resize(image, (new_width, new_height), interpolation=cv2.INTER_LINEAR)
    return len(canvas) / max(height, width)


def _as_array(source: ImageSource) -> Image:
    if isinstance(source, bytes):
        return decode_image(source)
    if isinstance(source, str | Path):
        try:
            return decode_image(Path(source).read_bytes())
        except (OSError, OxherdError) as error:
            raise OxherdError(f"Cannot read the image {source}: {getattr(error, 'strerror', error)}") from error
    if not isinstance(source, np.ndarray) or source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3:
        raise OxherdError("An image must be a path, an encoded file's bytes, or a [height, width, 3] BGR uint8 array.")
    return source

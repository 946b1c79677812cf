"""From images to final boxes. Evaluation, prediction and the MLflow model all go through here, on any backend."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch

from oxherd import machine
from oxherd.data.images.decoding import Shrunk
from oxherd.data.images.resizing import box_scale, fitted_size, resized
from oxherd.drawing import Pixels
from oxherd.errors import OxherdError
from oxherd.model import tiles
from oxherd.model.backends import onnx_backend, torch_backend
from oxherd.model.detections import Detections
from oxherd.model.folder import Model
from oxherd.model.image_sources import ImageSource, as_pixels, as_shrunk, is_one_image
from oxherd.model.onnx_model import OnnxModel

MOST_DECODING_THREADS = 8


class Detector:
    def __init__(self, model: Model | OnnxModel, device: torch.device | str = "cpu") -> None:
        self.info = model.info
        self.device = torch.device("cpu" if isinstance(model, OnnxModel) else device)
        self._backend = onnx_backend(model) if isinstance(model, OnnxModel) else torch_backend(model, self.device)
        self._lowest_threshold = model.info.score_threshold if isinstance(model, OnnxModel) and model.has_nms else 0
        # A CPU is fastest while the activations stay in its cache; a GPU needs a batch to be busy at all.
        pixels_in_a_batch = 640 * 640 * (1 if self.device.type == "cpu" else 16)
        self.batch_size = max(pixels_in_a_batch // self.info.image_size**2, 1)
        # On a CPU the network already has the cores.
        self.decoding_threads = 0 if self.device.type == "cpu" else min(machine.cores(), MOST_DECODING_THREADS)

    def predict(
        self, images: ImageSource | Iterable[ImageSource], score_threshold: float | None = None, tile: int | None = None
    ) -> list[Detections]:
        """A list with one entry for each image, even if one image was given.

        An image is a path, a file's bytes, a PIL image, or a uint8 [height, width, 3] array in OpenCV's BGR order.
        A model that was trained on 16-bit or float images also takes such arrays.
        With `tile`, an image is also searched in overlapping squares of that many pixels.
        """
        sources: Iterable[ImageSource] = [images] if is_one_image(images) else images  # type: ignore[assignment, list-item]
        return list(self.detect(sources, score_threshold, tile))

    def detect(
        self, images: Iterable[ImageSource], score_threshold: float | None = None, tile: int | None = None
    ) -> Iterator[Detections]:
        """The same for a stream, of which it holds one batch, at the network's size."""
        threshold, preprocessing = self.threshold(score_threshold), self.info.preprocessing
        if tile is None:
            yield from self.detect_shrunk(
                (as_shrunk(i, self.info.image_size, preprocessing) for i in images), threshold
            )
            return
        for source in images:
            image = as_pixels(source, preprocessing.deep_range)
            places = tiles.windows(image.shape[0], image.shape[1], tile)
            parts = self.detect((image[y1:y2, x1:x2] for x1, y1, x2, y2 in places), threshold)
            yield tiles.join(list(parts), places)

    def detect_shrunk(self, images: Iterable[Shrunk], score_threshold: float | None = None) -> Iterator[Detections]:
        threshold, remaining = self.threshold(score_threshold), iter(images)
        while batch := list(islice(remaining, self.batch_size)):
            yield from self._detect_batch(batch, threshold)

    def network_input(self, images: Sequence[Shrunk]) -> Pixels:
        """[batch, side, side, 3]: each image at the top left, as the released weights expect."""
        side, preprocessing = self.info.image_size, self.info.preprocessing
        batch = np.full((len(images), side, side, 3), preprocessing.pad_value, np.uint8)
        for image, canvas in zip(images, batch, strict=True):
            width, height = size = fitted_size(image.width, image.height, side)
            canvas[:height, :width] = resized(image.pixels, size, preprocessing.resize)
        return batch

    def threshold(self, wanted: float | None) -> float:
        """The model's own, unless another is wanted."""
        if wanted is None:
            return self.info.score_threshold
        if not 0 <= wanted <= 1:
            raise OxherdError(f"score_threshold cannot be {wanted}: scores run from 0 to 1.")
        if wanted < self._lowest_threshold:
            raise OxherdError(
                f"This ONNX file drops scores up to {self._lowest_threshold}, so it cannot give those above {wanted}. "
                "Raise --score-threshold, or export again with a lower one or without --nms."
            )
        return wanted

    @torch.inference_mode()
    def _detect_batch(self, images: Sequence[Shrunk], threshold: float) -> list[Detections]:
        info, results = self.info, []
        found = self._backend(self.network_input(images), threshold)
        for (_, width, height), decoded in zip(images, found, strict=True):
            boxes, scores, classes = (field.numpy() for field in decoded)
            scale = box_scale(width, height, info.image_size, info.preprocessing.resize)
            in_original = (boxes / scale).clip(0, (width, height, width, height)).astype(np.float32)
            results.append(Detections(in_original, scores, classes, info.classes, info.preprocessing.deep_range))
        return results

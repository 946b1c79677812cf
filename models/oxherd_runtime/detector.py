"""From images to final boxes. Evaluation, prediction and the MLflow model all go through here, on any backend."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from numbers import Real

import numpy as np

from oxherd_runtime import tiles
from oxherd_runtime.backend import Backend, keep_freed_memory, onnx_backend
from oxherd_runtime.description import Description
from oxherd_runtime.detections import Detections
from oxherd_runtime.drawing import Pixels
from oxherd_runtime.errors import OxherdError
from oxherd_runtime.files import read_local
from oxherd_runtime.images.decoding import Shrunk
from oxherd_runtime.images.resizing import box_scale, fitted_size, resized
from oxherd_runtime.images.sources import ImageSource, as_pixels, as_shrunk, is_one_image
from oxherd_runtime.onnx_file import OnnxFile


class Detector:
    def __init__(
        self, info: Description, backend: Backend, batch_size: int = 1, has_built_in_nms: bool = False
    ) -> None:
        self.info, self.batch_size, self._backend = info, batch_size, backend
        self.lowest_threshold = info.score_threshold if has_built_in_nms else 0
        keep_freed_memory()

    @staticmethod
    def of_onnx(file: OnnxFile, threads: int | None = None) -> "Detector":
        return Detector(file.info, onnx_backend(file, threads), has_built_in_nms=file.has_nms)

    def predict(
        self, images: ImageSource | Iterable[ImageSource], score_threshold: float | None = None, tile: int | None = None
    ) -> list[Detections]:
        """A list with one entry for each image, even if one image was given.

        An image is a path, a file's bytes, a PIL image, or a uint8 [height, width, 3] array in OpenCV's BGR order.
        A model that was trained on 16-bit or float images also takes such arrays.
        With `tile`, an image is also searched in overlapping tiles of the input's shape, that many pixels long.
        By default that is done if the model was trained on tiles, and 0 turns it off.
        """
        are_several = isinstance(images, Iterable) and not is_one_image(images)
        sources: Iterable[ImageSource] = images if are_several else [images]  # type: ignore[assignment, list-item]
        return list(self.detect(sources, score_threshold, tile))

    def detect(
        self, images: Iterable[ImageSource], score_threshold: float | None = None, tile: int | None = None
    ) -> Iterator[Detections]:
        """The same for a stream, of which it holds one batch, at the network's size."""
        threshold, info = self.threshold(score_threshold), self.info
        if not (tile := self.tile(tile)):
            yield from self.detect_shrunk((as_shrunk(image, info, self.read_file) for image in images), threshold)
            return
        for source in images:
            image = as_pixels(source, info.preprocessing.deep_range, self.read_file)
            places = tiles.windows(image.shape[0], image.shape[1], tile, info.shape)
            whole, *parts = self.detect((image[y1:y2, x1:x2] for x1, y1, x2, y2 in places), threshold, tile=0)
            if info.tiles and parts:  # it has learnt to find small objects in the tiles alone
                whole = whole.select(~tiles.fit_in_overlap(whole.boxes, tiles.tile_size(tile, info.shape)))
            yield tiles.join([whole, *parts], places, info.nms_across_classes)

    def detect_shrunk(self, images: Iterable[Shrunk], score_threshold: float | None = None) -> Iterator[Detections]:
        """Each is one input of the network, so none is cut into tiles."""
        threshold, remaining = self.threshold(score_threshold), iter(images)
        while batch := list(islice(remaining, self.batch_size)):
            yield from self._detect_batch(batch, threshold)

    def threshold(self, wanted: float | None) -> float:
        """The model's own, unless another is wanted."""
        if wanted is None:
            return self.info.score_threshold
        if not isinstance(wanted, Real) or not 0 <= float(wanted) <= 1:
            raise OxherdError(f"score_threshold cannot be {wanted!r}: scores run from 0 to 1.")
        if wanted < self.lowest_threshold:
            raise OxherdError(
                f"This ONNX file drops scores up to {self.lowest_threshold}, so it cannot give those above {wanted}. "
                "Raise --score-threshold, or export again with a lower one or without --nms."
            )
        return wanted

    def tile(self, wanted: int | None) -> int:
        """The model's own, unless another is wanted. 0 is none."""
        if wanted:
            tiles.tile_size(wanted, self.info.shape)  # refuses a wrong one
        return self.info.tile if wanted is None else wanted

    def read_file(self, location: str) -> bytes:
        return read_local(location)

    def _detect_batch(self, images: Sequence[Shrunk], threshold: float) -> list[Detections]:
        info, results = self.info, []
        found = self._backend(network_input(images, info), threshold)
        for (_, width, height), (boxes, scores, classes) in zip(images, found, strict=True):
            scale = box_scale(width, height, info.shape.side_for(width, height), info.preprocessing.resize)
            in_original = (boxes / scale).clip(0, (width, height, width, height)).astype(np.float32)
            results.append(Detections(in_original, scores, classes, info.classes, info.preprocessing.deep_range))
        return results


def network_input(images: Sequence[Shrunk], info: Description) -> Pixels:
    """[batch, height, width, 3]: each image at the top left, as the released weights expect."""
    shape, preprocessing = info.shape, info.preprocessing
    batch = np.full((len(images), shape.height, shape.width, 3), preprocessing.pad_value, np.uint8)
    for image, canvas in zip(images, batch, strict=True):
        width, height = size = fitted_size(image.width, image.height, shape.side_for(image.width, image.height))
        canvas[:height, :width] = resized(image.pixels, size, preprocessing.resize)
    return batch

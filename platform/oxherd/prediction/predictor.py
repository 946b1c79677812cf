"""Running a detector over files, as a stream. A bad file gives a `Failure`, and the rest continue."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from oxherd.data.images.decoding import Shrunk, open_image
from oxherd.drawing import Pixels, as_jpeg
from oxherd.errors import OxherdError, Unavailable
from oxherd.model.detections import Detections
from oxherd.model.detector import Detector
from oxherd.read_ahead import read_ahead
from oxherd.storage import locations

READERS = 4  # images being read and decoded while the network runs


class Found(NamedTuple):
    location: str
    detections: Detections
    frame: int | None = None  # of a video, from 0
    annotated: bytes | None = None  # a JPEG file
    left_out: str | None = None  # the bands, pages or frames of the file that the network did not see


class Failure(NamedTuple):
    location: str
    reason: str


class _LoadedImage(NamedTuple):
    location: str
    shrunk: Shrunk
    whole: Pixels | None
    left_out: str | None


@dataclass(frozen=True)
class Predictor:
    detector: Detector
    score_threshold: float | None
    tile: int | None

    def images(self, sources: Iterable[str], annotate: bool) -> Iterator[Found | Failure]:
        """In order. Tiles and annotated copies need the whole image, so those are not gathered into batches."""
        read = partial(self._read, whole=annotate or self.tile is not None)
        outcomes = _read_all(sources, read, max(READERS, self.detector.decoding_threads))
        if annotate or self.tile is not None:
            yield from (item if isinstance(item, Failure) else self._predict_whole(item, annotate) for item in outcomes)
            return
        waiting: deque[_LoadedImage | Failure] = deque()

        def readable() -> Iterator[Shrunk]:
            for item in outcomes:
                waiting.append(item)
                if not isinstance(item, Failure):
                    yield item.shrunk

        for detections in self.detector.detect_shrunk(readable(), self.score_threshold):
            while isinstance(item := waiting.popleft(), Failure):
                yield item
            yield Found(item.location, detections, left_out=item.left_out)
        yield from (item for item in waiting if isinstance(item, Failure))

    def _read(self, location: str, whole: bool) -> _LoadedImage:
        image, info = open_image(locations.read(location)), self.detector.info
        shrunk = image.decode_shrunk(info.image_size, info.preprocessing.resize, info.preprocessing.deep_range)
        return _LoadedImage(
            location, shrunk, image.decode(info.preprocessing.deep_range) if whole else None, image.left_out
        )

    def _predict_whole(self, image: _LoadedImage, annotate: bool) -> Found:
        assert image.whole is not None
        if self.tile is None:
            (detections,) = self.detector.detect_shrunk([image.shrunk], self.score_threshold)
        else:
            (detections,) = self.detector.detect([image.whole], self.score_threshold, self.tile)
        annotated = as_jpeg(detections.draw_on(image.whole)) if annotate else None
        return Found(image.location, detections, annotated=annotated, left_out=image.left_out)


def _read_all(
    sources: Iterable[str], read_one: Callable[[str], _LoadedImage], threads: int
) -> Iterator[_LoadedImage | Failure]:
    def read(location: str) -> _LoadedImage | Failure:
        try:
            return read_one(location)
        except Unavailable:  # no fault of this file's, and every later one would fail too
            raise
        except OxherdError as error:
            return Failure(location, str(error))

    return read_ahead(read, sources, threads, most=threads)

"""Running a detector over files, as a stream. A bad file gives a `Failure`, and the rest continue."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from oxherd.errors import OxherdError, Unavailable
from oxherd.model.detector import Detector
from oxherd.read_ahead import read_ahead
from oxherd.storage import locations
from oxherd_runtime.detections import Detections
from oxherd_runtime.drawing import Pixels, as_jpeg
from oxherd_runtime.images.decoding import Shrunk, open_image
from oxherd_runtime.images.sources import as_shrunk

READERS = 4  # images being read and decoded while the network runs


class Found(NamedTuple):
    location: str
    detections: Detections
    frame: int | None = None  # of a video, from 0
    seconds: float | None = None  # of a video, since its first frame
    annotated: bytes | None = None  # a JPEG file
    left_out: str | None = None  # the bands, pages or frames of the file that the network did not see


class Failure(NamedTuple):
    location: str
    reason: str


class _LoadedImage(NamedTuple):
    location: str
    shrunk: Shrunk | None  # unless it will be cut into tiles
    whole: Pixels | None
    left_out: str | None


@dataclass(frozen=True)
class Predictor:
    detector: Detector
    score_threshold: float | None
    tile: int | None  # by default the model's

    def images(self, sources: Iterable[str], annotate: bool) -> Iterator[Found | Failure]:
        """In order. Tiles and annotated copies need the whole image, so those are not gathered into batches."""
        needs_whole = annotate or bool(self.detector.tile(self.tile))
        read = partial(self._read, whole=needs_whole)
        outcomes = _read_all(sources, read, max(READERS, self.detector.decoding_threads))
        if needs_whole:
            yield from (item if isinstance(item, Failure) else self._predict_whole(item, annotate) for item in outcomes)
            return
        waiting: deque[_LoadedImage | Failure] = deque()

        def readable() -> Iterator[Shrunk]:
            for item in outcomes:
                waiting.append(item)
                if not isinstance(item, Failure):
                    assert item.shrunk
                    yield item.shrunk

        for detections in self.detector.detect_shrunk(readable(), self.score_threshold):
            while isinstance(item := waiting.popleft(), Failure):
                yield item
            yield Found(item.location, detections, left_out=item.left_out)
        yield from (item for item in waiting if isinstance(item, Failure))

    def _read(self, location: str, whole: bool) -> _LoadedImage:
        image, info = open_image(locations.read(location)), self.detector.info
        shrunk = None if self.detector.tile(self.tile) else as_shrunk(image, info)
        return _LoadedImage(
            location, shrunk, image.decode(info.preprocessing.deep_range) if whole else None, image.left_out
        )

    def _predict_whole(self, image: _LoadedImage, annotate: bool) -> Found:
        assert image.whole is not None
        if image.shrunk:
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

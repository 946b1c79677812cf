"""Running a detector over files, as a stream. A bad file gives a `Failure`, and the rest continue."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from oxherd import locations
from oxherd.data.images import Shrunk, open_image
from oxherd.drawing import Pixels, as_jpeg
from oxherd.errors import OxherdError, Unavailable
from oxherd.inference.detections import Detections
from oxherd.inference.detector import Detector
from oxherd.text import valid_utf8

READERS = 4  # images being read and decoded while the network runs
WHOLE_VIDEO = 0.9  # of the frames that its header promises, which is only an estimate


class Found(NamedTuple):
    location: str
    detections: Detections
    frame: int | None = None  # of a video, from 0
    annotated: bytes | None = None  # a JPEG file
    left_out: str | None = None  # the bands, pages or frames of the file that the network did not see


class Failure(NamedTuple):
    location: str
    reason: str


class _Read(NamedTuple):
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
        outcomes = _read_ahead(sources, partial(self._read, whole=annotate or self.tile is not None))
        if annotate or self.tile is not None:
            yield from (item if isinstance(item, Failure) else self._one(item, annotate) for item in outcomes)
            return
        waiting: deque[_Read | Failure] = deque()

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

    def _read(self, location: str, whole: bool) -> _Read:
        image, info = open_image(locations.read(location)), self.detector.info
        shrunk = image.decode_shrunk(info.image_size, info.preprocessing.resize, info.preprocessing.deep_range)
        return _Read(location, shrunk, image.decode(info.preprocessing.deep_range) if whole else None, image.left_out)

    def _one(self, image: _Read, annotate: bool) -> Found:
        assert image.whole is not None
        if self.tile is None:
            (detections,) = self.detector.detect_shrunk([image.shrunk], self.score_threshold)
        else:
            (detections,) = self.detector.detect([image.whole], self.score_threshold, self.tile)
        annotated = as_jpeg(detections.draw_on(image.whole)) if annotate else None
        return Found(image.location, detections, annotated=annotated, left_out=image.left_out)

    def video(self, location: str, annotated: Path | None) -> Iterator[Found | Failure]:
        with ExitStack() as stack:
            try:
                capture = _open_video(location, stack)
            except Unavailable:
                raise
            except OxherdError as error:
                yield Failure(location, str(error))
                return
            waiting: deque[Pixels] = deque()

            def frames() -> Iterator[Pixels]:
                while (frame := capture.read()[1]) is not None:
                    waiting.append(frame)
                    yield frame

            done, writer = 0, None
            for done, detections in enumerate(self.detector.detect(frames(), self.score_threshold, self.tile), 1):
                frame = waiting.popleft()
                if annotated:
                    writer = writer or _open_writer(annotated, capture.get(cv2.CAP_PROP_FPS), frame, stack)
                    writer.write(detections.draw_on(frame))
                yield Found(location, detections, frame=done - 1)
            promised = capture.get(cv2.CAP_PROP_FRAME_COUNT)
            if not done or done + 1 < WHOLE_VIDEO * promised:
                yield Failure(location, f"the video is damaged or cut short: it ends after {done} frames")


def _read_ahead(sources: Iterable[str], read_one: Callable[[str], _Read]) -> Iterator[_Read | Failure]:
    def read(location: str) -> _Read | Failure:
        try:
            return read_one(location)
        except Unavailable:  # no fault of this file's, and every later one would fail too
            raise
        except OxherdError as error:
            return Failure(location, str(error))

    reading: deque[Future[_Read | Failure]] = deque()
    with ThreadPoolExecutor(READERS, "oxherd-read") as pool:
        for location in sources:
            reading.append(pool.submit(read, location))
            if len(reading) > READERS:
                yield reading.popleft().result()
        yield from (future.result() for future in reading)


def _open_video(location: str, stack: ExitStack) -> Any:
    if locations.is_remote(location):  # a decoder has to seek
        local = Path(stack.enter_context(tempfile.TemporaryDirectory()), "video")
        with locations.explained("read", location):
            locations.filesystem(location).get_file(location, str(local))
        location = str(local)
    capture = cv2.VideoCapture(_for_opencv(location), cv2.CAP_FFMPEG)
    stack.callback(capture.release)
    if not capture.isOpened():
        raise OxherdError("the file is not a readable video")
    return capture


def _for_opencv(path: str) -> str:
    if valid_utf8(path) != path:  # it would crash the process
        raise OxherdError("a video's path must be valid UTF-8. Rename it")
    return path


def _open_writer(path: Path, frame_rate: float, frame: Pixels, stack: ExitStack) -> Any:
    path.parent.mkdir(parents=True, exist_ok=True)
    # MPEG-4 Part 2, as OpenCV's wheels have no H.264 encoder. Its rate has to be a fraction with small terms.
    rate, size = round(frame_rate, 2) if 0 < frame_rate < 600 else 30, (frame.shape[1], frame.shape[0])
    writer = cv2.VideoWriter(_for_opencv(str(path)), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
    stack.callback(writer.release)
    if not writer.isOpened():
        raise OxherdError(f"Cannot write the video {path}. Choose another --out, or leave --annotate out.")
    return writer

"""Running a detector over files, as a stream. A bad file gives a `Failure`, and the rest continue."""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from oxherd import locations
from oxherd.data.images import decode_image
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


@dataclass(frozen=True)
class Predictor:
    detector: Detector
    score_threshold: float | None
    tile: int | None

    def images(self, sources: Iterable[str], annotate: bool) -> Iterator[Found | Failure]:
        """In order."""
        waiting: deque[tuple[str, Pixels] | Failure] = deque()

        def readable() -> Iterator[Pixels]:
            for item in _read_ahead(sources):
                waiting.append(item)
                if not isinstance(item, Failure):
                    yield item[1]

        for detections in self.detector.detect(readable(), self.score_threshold, self.tile):
            while isinstance(item := waiting.popleft(), Failure):
                yield item
            location, pixels = item
            yield Found(location, detections, annotated=as_jpeg(detections.draw_on(pixels)) if annotate else None)
        yield from (item for item in waiting if isinstance(item, Failure))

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


def _read_ahead(sources: Iterable[str]) -> Iterator[tuple[str, Pixels] | Failure]:
    def read(location: str) -> tuple[str, Pixels] | Failure:
        try:
            return location, decode_image(locations.read(location))
        except Unavailable:  # no fault of this file's, and every later one would fail too
            raise
        except OxherdError as error:
            return Failure(location, str(error))

    reading: deque[Future[tuple[str, Pixels] | Failure]] = deque()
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

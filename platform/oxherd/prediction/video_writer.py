"""An MP4 file that browsers play, in which each frame keeps its time."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from oxherd.errors import OxherdError
from oxherd.prediction.video_reader import Frame
from oxherd_runtime.drawing import Pixels

TICK = Fraction(1, 60000)  # seconds. The usual frame rates divide it, and MPEG-4 allows none much finer
ENCODERS = {
    # The first that PyAV was built with. None of them reorders frames, and x264 is told to hold none back.
    "libx264": {"preset": "ultrafast", "tune": "zerolatency", "crf": "23"},
    "libopenh264": {},
    "mpeg4": {"qmax": "5"},
}


class VideoWriter:
    """The file is made at the first frame, and has that frame's size. Later ones are fitted into it."""

    def __init__(self, path: Path, fps: Fraction) -> None:
        self._path, self._fps = path, fps
        self._stream: av.VideoStream | None = None
        self._size = (0, 0)  # height, width
        self._last_tick = -1
        self._waiting: av.Packet | None = None  # until its duration is known

    def write(self, frame: Frame) -> None:
        try:
            stream = self._stream or self._open(frame)
            planes = cv2.cvtColor(_even(_fitted(frame.pixels, *self._size)), cv2.COLOR_BGR2YUV_I420)
            picture = av.VideoFrame.from_ndarray(planes, "yuv420p")  # type: ignore[arg-type]
            self._last_tick = max(round(frame.time / TICK), self._last_tick + 1)
            picture.pts, picture.time_base = self._last_tick, TICK
            self._queue(stream.encode(picture))
        except av.FFmpegError as error:
            raise OxherdError(
                f"Cannot write a video in {self._path.parent}: {error.strerror}. "
                "Choose another --out, or leave --annotate out."
            ) from error

    def finish(self, seconds: Fraction) -> None:
        """The last frame stays until then."""
        if self._stream:
            self._queue(self._stream.encode(None))
            self._mux_waiting(max(round(seconds / TICK), self._last_tick + 1))
            self._container.close()

    def close(self) -> None:
        if self._stream:
            with suppress(av.FFmpegError):  # unless `finish` has closed it, another error is on its way
                self._container.close()

    def _open(self, frame: Frame) -> av.VideoStream:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        container = av.open(f"file:{self._path}", "w", "mp4", container_options={"movflags": "faststart"})
        encoder = next(name for name in ENCODERS if name in av.codecs_available)
        stream = container.add_stream(encoder, self._fps, options=ENCODERS[encoder], time_base=TICK)
        assert isinstance(stream, av.VideoStream)
        self._stream, self._container, self._size = stream, container, (frame.pixels.shape[0], frame.pixels.shape[1])
        codec = stream.codec_context
        codec.height, codec.width = (side + side % 2 for side in self._size)
        codec.pix_fmt, codec.time_base, codec.sample_aspect_ratio = "yuv420p", TICK, frame.pixel_aspect
        codec.colorspace, codec.color_range = Colorspace.ITU601, ColorRange.MPEG  # as OpenCV converts
        return stream

    def _queue(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            self._mux_waiting(packet.pts or 0)
            self._waiting = packet

    def _mux_waiting(self, until: int) -> None:
        if self._waiting is not None:
            self._waiting.duration = until - (self._waiting.pts or 0)
            self._container.mux(self._waiting)


def _fitted(pixels: Pixels, height: int, width: int) -> Pixels:
    """In the middle, on black."""
    if pixels.shape[:2] == (height, width):
        return pixels
    scale = min(height / pixels.shape[0], width / pixels.shape[1])
    rows, columns = (max(round(side * scale), 1) for side in pixels.shape[:2])
    top, left = (height - rows) // 2, (width - columns) // 2
    canvas = np.zeros((height, width, 3), np.uint8)
    canvas[top : top + rows, left : left + columns] = cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA)
    return canvas


def _even(pixels: Pixels) -> Pixels:
    """Browsers need colour at half the resolution, and so even sides."""
    rows, columns = pixels.shape[0] % 2, pixels.shape[1] % 2
    return np.pad(pixels, ((0, rows), (0, columns), (0, 0)), "edge") if rows or columns else pixels

"""A video's frames as a player shows them: upright, and each at its time."""

import struct
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
from av.video.reformatter import VideoReformatter

from oxherd.errors import OxherdError
from oxherd.prediction.video_truncation import is_truncated
from oxherd.storage import locations
from oxherd_runtime.drawing import Pixels
from oxherd_runtime.images.raster import apply_orientation

DEMUXERS = (
    "mov,matroska,avi,asf,flv,live_flv,mpegts,mpeg,ogg,mxf,rm,nut,wtv,dv,dhav,ivf,yuv4mpegpipe,gif,"
    "h264,hevc,obu,mpegvideo,m4v,mjpeg,mpjpeg,jpeg_pipe"
)
"""FFmpeg goes by content, not by name. Playlists are not among these, as they would open other files and addresses."""
DEFAULT_FPS = 25  # frames a second, where a file says nothing
LONGEST_PAUSE = 8 * 3600  # seconds. More is a clock that was set, and would not fit a frame of an MP4 file


class Frame(NamedTuple):
    pixels: Pixels
    time: Fraction  # seconds since the first frame
    pixel_aspect: Fraction  # a pixel's width over its height


def _orientation_of(frame: av.VideoFrame) -> int:
    """As EXIF numbers it. From 5 on, the axes are swapped."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d, *_ = struct.unpack("9i", bytes(matrix))  # x, y is shown at a x + c y, b x + d y
    upright, mirrored = (5, (c < 0, b < 0)) if abs(b) > abs(a) else (1, (a < 0, d < 0))
    return upright + [(False, False), (True, False), (True, True), (False, True)].index(mirrored)


class VideoReader:
    """`seconds` and `is_damaged` are final once every frame has been taken."""

    def __init__(self, path: Path) -> None:
        with locations.explained("read", path):
            path.open("rb").close()
        limits = {"format_whitelist": DEMUXERS, "protocol_whitelist": "file"}
        try:
            self._container = av.open(f"file:{path}", container_options=limits)
        except av.FFmpegError as error:
            raise OxherdError("the file is not a readable video") from error
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or not stream.codec_context or _is_cover_art(stream):
            self.close()
            raise OxherdError("the file has no video that can be decoded")
        self._stream, self.fps = stream, _as_fraction(stream.guessed_rate or DEFAULT_FPS)
        stream.codec_context.thread_type = "AUTO"
        self.is_damaged = is_truncated(path, stream)
        self.has_unread_colours = False  # as in the rare YCgCo coding
        self._picture_end = self._sound_end = Fraction(0)
        self._shift = self._clock_jumps = Fraction(0)  # from the file's time to a `Frame`'s, and how that has changed

    def close(self) -> None:
        self._container.close()

    @property
    def seconds(self) -> Fraction:
        """Until the picture or the sound ends, whichever is later."""
        start = Fraction(self._container.start_time or 0, av.time_base)
        sound_end = self._sound_end + self._clock_jumps - start
        return max(self._picture_end, sound_end) if self._sound_end else self._picture_end

    def frames(self) -> Iterator[Frame]:
        reformatter, aspect = VideoReformatter(), _as_fraction(self._stream.sample_aspect_ratio or 1)
        time, orientation, rotation = None, 1, None
        for frame in self._decoded():
            if frame.rotation != rotation:  # reading a frame's side data keeps it alive until garbage is collected
                orientation, rotation = _orientation_of(frame), frame.rotation
            time = self._time_of(frame, time)
            try:
                pixels: Pixels = reformatter.reformat(frame, format="bgr24").to_ndarray()  # type: ignore[assignment]
            except av.FFmpegError:
                self.has_unread_colours = True
                return
            if frame.format.name == "bgr24":  # still the decoder's, which builds the next frame on it
                pixels = pixels.copy()
            yield Frame(apply_orientation(pixels, orientation), time, 1 / aspect if orientation >= 5 else aspect)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """Errors before the first whole frame are no damage: a recording of a live stream begins anywhere."""
        has_begun = False
        for packet in self._packets():
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                if has_begun:
                    self.is_damaged = True
                continue
            for frame in frames:
                if not frame.is_corrupt:
                    has_begun = True
                elif has_begun:
                    self.is_damaged = True
                yield frame

    def _packets(self) -> Iterator[av.Packet | None]:
        """The picture's, then None to empty the decoder."""
        ends_in_a_packet = False
        try:
            for packet in self._container.demux(self._stream, *self._container.streams.audio):
                if not packet.size:
                    continue
                ends_in_a_packet = packet.is_corrupt
                if packet.stream_index == self._stream.index:
                    yield packet
                elif packet.pts is not None and not packet.is_discard:
                    self._sound_end = (packet.pts + (packet.duration or 0)) * packet.time_base
        except av.FFmpegError:
            self.is_damaged = True
        if ends_in_a_packet:
            self.is_damaged = True
        yield None

    def _time_of(self, frame: av.VideoFrame, previous: Fraction | None) -> Fraction:
        """A frame with no time, or with one from a clock that started again, follows the frame before it."""
        tick = self._stream.time_base or Fraction(1, DEFAULT_FPS)
        stamp = frame.dts if self._container.format.name == "avi" else frame.pts  # AVI stores no times for showing
        time = self._picture_end
        if stamp is not None:
            if previous is not None and 0 < stamp * tick + self._shift - previous < LONGEST_PAUSE:
                time = stamp * tick + self._shift
            elif previous is not None:
                self._clock_jumps += time - stamp * tick - self._shift
            self._shift = time - stamp * tick
        self._picture_end = time + (frame.duration * tick or 1 / self.fps)
        return time


def _as_fraction(ratio: av.AVRational | int) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _is_cover_art(stream: av.VideoStream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)

"""Running a detector over a video. PyAV is slow to import, so import this only when there is one."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from oxherd.errors import OxherdError, Unavailable
from oxherd.prediction.predictor import Failure, Found, Predictor
from oxherd.prediction.video_reader import Frame, VideoReader
from oxherd.prediction.video_writer import VideoWriter
from oxherd.storage import locations
from oxherd.text import counted

MOST_FRAMES, MOST_BYTES = 32, 2**26  # held at once, to be drawn on when their boxes come


def predict_video(predictor: Predictor, location: str, annotated: Path | None) -> Iterator[Found | Failure]:
    """Every frame that can be read, then a `Failure` if the file is not whole."""
    with ExitStack() as stack:
        try:
            reader = stack.enter_context(closing(VideoReader(_on_disk(location, stack))))
        except Unavailable:  # no fault of this file's, and every later one would fail too
            raise
        except OxherdError as error:
            yield Failure(location, str(error))
            return
        writer = stack.enter_context(closing(VideoWriter(annotated, reader.fps))) if annotated else None
        done = 0
        for frames in _in_groups(reader.frames()):
            found = predictor.detector.detect((f.pixels for f in frames), predictor.score_threshold, predictor.tile)
            for frame, detections in zip(frames, found, strict=True):
                if writer:
                    writer.write(frame._replace(pixels=detections.draw_on(frame.pixels)))
                yield Found(location, detections, frame=done, seconds=float(frame.time))
                done += 1
        if writer:
            writer.finish(reader.seconds)
        if reader.has_unread_colours:
            yield Failure(location, "the video's colour coding is not read. Convert it to BT.709")
        elif reader.is_damaged or not done:
            yield Failure(location, f"the video is damaged or cut short: {counted(done, 'frame')} could be read")


def _on_disk(location: str, stack: ExitStack) -> Path:
    """A decoder has to seek. The suffix stays, as it is all that marks some bare streams."""
    if not locations.is_remote(location):
        return Path(location)
    local = Path(stack.enter_context(tempfile.TemporaryDirectory()), "video" + Path(location).suffix)
    with locations.explained("read", location):
        locations.filesystem(location).get_file(location, str(local))
    return local


def _in_groups(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """One list, filled again for each group."""
    group: list[Frame] = []
    for frame in frames:
        group.append(frame)
        if len(group) == MOST_FRAMES or len(group) * frame.pixels.nbytes >= MOST_BYTES:
            yield group
            group.clear()
    yield group

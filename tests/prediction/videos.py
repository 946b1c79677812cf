"""Small videos, and what they hold."""

from fractions import Fraction

import av
import numpy as np

STEADY = [Fraction(number, 20) for number in range(12)]


def picture(number, width=64, height=48):
    """BGR noise, so that frames fill the file, with a red patch at the top left."""
    pixels = np.random.default_rng(number).integers(80, 140, (height, width, 3), np.uint8)
    pixels[:16, :24] = (0, 0, 255)
    return pixels


def write_video(path, codec="libx264", times=STEADY, *, sound=0, size=(64, 48), turn=None, muxer=None, **settings):
    """`sound` is in seconds, `turn` is counter-clockwise degrees and then flips, and `settings` are the encoder's."""
    with av.open(str(path), "w", container_options=muxer) as file:
        video = file.add_stream(codec, rate=20 if codec != "mpeg2video" else 25)
        video.codec_context.width, video.codec_context.height = size
        for name, value in settings.items():
            setattr(video.codec_context, name, value)
        if turn:
            video.set_display_rotation(*turn)
        audio = file.add_stream("flac", rate=8000, layout="mono") if sound else None
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(picture(number, *size), "bgr24")
            frame.pts, frame.time_base = int(time * 1000), Fraction(1, 1000)
            file.mux(video.encode(frame))
        file.mux(video.encode())
        if audio:
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.int16), "s16", "mono")
            samples.sample_rate, samples.pts = 8000, 0
            file.mux([*audio.encode(samples), *audio.encode()])
    return path


def played(path):
    """The frames' times, their BGR pixels, and the file's length in seconds."""
    with av.open(str(path)) as file:
        frames = list(file.decode(video=0))
        return [frame.time for frame in frames], [f.to_ndarray(format="bgr24") for f in frames], file.duration / 1e6

"""Whole videos are read whole, cut ones are reported, and a copy plays as its source does."""

import subprocess
import sys
from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

import oxherd
from oxherd.prediction import video, video_writer
from oxherd.prediction.predictor import Failure, Predictor
from oxherd.prediction.video import predict_video
from oxherd.prediction.video_reader import VideoReader
from tests.prediction.videos import STEADY, picture, played, write_video

SLOWING = [Fraction(twentieths, 20) for twentieths in (0, 1, 2, 3, 4, 5, 6, 16, 26, 36, 37, 38)]
CONTAINERS = {
    "indexed.mp4": {"muxer": {"movflags": "faststart"}},
    "fragments.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}, "gop_size": 3},
    "a.mkv": {},
    "live.webm": {"codec": "libvpx", "muxer": {"live": "1"}},
    "a.avi": {},
    "a.wmv": {"codec": "wmv2"},
    "a.flv": {},
    "a.ts": {},
    "a.m2ts": {},
    "a.mxf": {"codec": "mpeg2video"},
    "a.ogv": {"codec": "libvpx", "gop_size": 3},
}


@pytest.fixture(scope="module")
def predictor(reference_weights):
    return Predictor(oxherd.load(reference_weights, image_size=64), 0.99, None)


def outcome(predictor, path, copy=None):
    """The number of frames, and the reasons for failing."""
    everything = list(predict_video(predictor, str(path), copy))
    reasons = [item.reason for item in everything if isinstance(item, Failure)]
    return len(everything) - len(reasons), reasons


def frames_of(path):
    with closing(VideoReader(path)) as reader:
        return [frame.pixels for frame in reader.frames()]


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_whole_file_is_read_and_a_cut_one_is_reported(predictor, tmp_path, name):
    path = write_video(tmp_path / name, size=(128, 96), **CONTAINERS[name])
    assert outcome(predictor, path) == (12, [])
    whole = path.read_bytes()
    for share in (0.7, 0.9):
        path.write_bytes(whole[: int(share * len(whole)) | 1])
        count, reasons = outcome(predictor, path)
        assert count and reasons == [f"the video is damaged or cut short: {count} frames could be read"]


@pytest.mark.parametrize("name", ["indexed.mp4", "a.mkv", "a.avi"])
def test_a_download_that_stopped_in_a_file_of_full_size_is_reported(predictor, tmp_path, name):
    path = write_video(tmp_path / name, "mjpeg", pix_fmt="yuvj420p", **CONTAINERS[name])
    whole = path.read_bytes()
    path.write_bytes(whole[:-3000] + bytes(3000))
    assert "damaged or cut short" in outcome(predictor, path)[1][0]


@pytest.mark.parametrize(
    ("name", "made", "times", "seconds"),
    [
        ("slowing.mkv", {"times": SLOWING}, SLOWING, 1.95),
        ("slowing.avi", {"times": SLOWING, "codec": "mpeg4"}, SLOWING, 1.95),
        ("sound.mkv", {"sound": 2}, STEADY, 2),
        ("trimmed.mov", {"times": [Fraction(number, 20) for number in range(-6, 12)]}, STEADY, 0.6),
        ("late.ts", {"times": [time + 100 for time in STEADY]}, STEADY, 0.6),
        ("bare.h264", {}, STEADY, 0.6),
    ],
)
def test_a_copy_keeps_the_times_and_the_length_of_its_source(predictor, tmp_path, name, made, times, seconds):
    assert outcome(predictor, write_video(tmp_path / name, **made), tmp_path / "copy.mp4") == (12, [])
    copy_times, _, copy_seconds = played(tmp_path / "copy.mp4")
    assert [*copy_times, copy_seconds] == pytest.approx([*map(float, times), seconds], abs=0.002)


def test_a_copy_of_odd_size_is_h264_for_browsers_with_the_same_colours_and_shape(predictor, tmp_path):
    source = write_video(tmp_path / "a.mp4", size=(65, 47), pix_fmt="yuv444p", sample_aspect_ratio=Fraction(4, 3))
    assert outcome(predictor, source, tmp_path / "copy.mp4") == (12, [])
    with av.open(str(tmp_path / "copy.mp4")) as copy:
        stream = copy.streams.video[0]
        assert (stream.name, stream.codec_context.pix_fmt, stream.sample_aspect_ratio) == (
            "h264",
            "yuv420p",
            Fraction(4, 3),
        )
    first = played(tmp_path / "copy.mp4")[1][0]
    assert first.shape == (48, 66, 3) and np.abs(first[6, 8] - np.array([0, 0, 255])).max() < 8


def test_a_copy_is_written_without_an_h264_encoder_too(predictor, tmp_path, monkeypatch):
    monkeypatch.setattr(video_writer, "ENCODERS", {"mpeg4": video_writer.ENCODERS["mpeg4"]})
    outcome(predictor, write_video(tmp_path / "a.mkv", times=SLOWING), tmp_path / "copy.mp4")
    assert played(tmp_path / "copy.mp4")[0] == pytest.approx(list(map(float, SLOWING)))


def test_joined_recordings_may_change_size_and_restart_the_clock(predictor, tmp_path):
    parts = [write_video(tmp_path / "part.ts", size=size).read_bytes() for size in ((64, 48), (96, 36))]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    assert outcome(predictor, tmp_path / "a.ts", tmp_path / "copy.mp4") == (24, [])
    assert [pixels.shape[:2] for pixels in frames_of(tmp_path / "a.ts")] == [(48, 64)] * 12 + [(36, 96)] * 12
    times, frames, _ = played(tmp_path / "copy.mp4")
    assert times == pytest.approx([number / 20 for number in range(24)])
    assert frames[-1][:8].max() < 30 and frames[-1][16, 6, 2] > 220  # a bar above, then the patch


def test_a_recording_that_begins_between_key_frames_is_whole(predictor, tmp_path):
    whole = write_video(tmp_path / "a.ts", gop_size=6, options={"sc_threshold": "0"}).read_bytes()
    (tmp_path / "a.ts").write_bytes(whole[5 * 188 :])
    assert outcome(predictor, tmp_path / "a.ts") == (6, [])


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_turned_as_a_player_turns_them(tmp_path, degrees, mirrored):
    path = write_video(tmp_path / "a.mov", "png", pix_fmt="rgb24", turn=(degrees, mirrored))
    turned = np.rot90(picture(11), degrees // 90)
    np.testing.assert_array_equal(frames_of(path)[-1], turned[:, ::-1] if mirrored else turned)
    if not mirrored:
        np.testing.assert_array_equal(frames_of(path)[0], cv2.VideoCapture(str(path)).read()[1])


@pytest.mark.parametrize(
    "playlist",
    ["ffconcat version 1.0\nfile other.ts\n", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST"],
)
def test_a_playlist_opens_no_other_file(predictor, tmp_path, playlist):
    write_video(tmp_path / "other.ts")
    (tmp_path / "a.mp4").write_text(playlist)
    assert outcome(predictor, tmp_path / "a.mp4") == (0, ["the file is not a readable video"])


def test_sound_alone_and_a_broken_link_are_failures(predictor, tmp_path):
    (tmp_path / "link.mp4").symlink_to(tmp_path / "gone")
    assert "does not exist" in outcome(predictor, tmp_path / "link.mp4")[1][0]
    silent = write_video(tmp_path / "a.mp4", times=[], sound=1)
    assert outcome(predictor, silent) == (0, ["the file has no video that can be decoded"])


def test_colours_that_cannot_be_converted_are_not_called_damage(predictor, tmp_path):
    count, reasons = outcome(predictor, write_video(tmp_path / "a.mp4", colorspace=8))  # YCgCo
    assert (count, reasons) == (0, ["the video's colour coding is not read. Convert it to BT.709"])


def test_few_frames_are_decoded_ahead_of_their_results(predictor, tmp_path, monkeypatch):
    decoded, frames = [], VideoReader.frames
    monkeypatch.setattr(VideoReader, "frames", lambda self: (decoded.append(1) or frame for frame in frames(self)))
    monkeypatch.setattr(video, "MOST_BYTES", 3 * picture(0).nbytes)
    results = predict_video(predictor, str(write_video(tmp_path / "a.mp4")), None)
    assert [len(decoded) - found.frame for found in results] == [3, 2, 1] * 4


def test_pyav_is_not_imported_for_images():
    subprocess.run([sys.executable, "-c", "import sys, oxherd.api.predict; assert 'av' not in sys.modules"], check=True)

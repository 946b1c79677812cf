"""A model's record finds its training images in any split, whatever has been done to them."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from oxherd.model.trained_on import TrainedOn
from oxherd.training.unseen import without_seen
from tests.data.builders import Photo, encode, prepared, write_coco
from tests.data.scenes import clip, fixed_camera, photo, saved_again, turned

PHOTOS = [photo(number) for number in range(24)]


def scored(folder, trained_on, val):
    """The names of the val images that are left to score."""
    earlier = prepared(write_coco(folder / "earlier/source", {"val": trained_on}))
    dataset = prepared(write_coco(folder / "later/source", {"val": val}))
    unseen = without_seen(dataset, "val", TrainedOn.of(earlier.identities("val")), "The model", "")
    return {record.file_name.rpartition("/")[2] for record in unseen.split("val")}


def names(items):
    return {item.name for item in items}


def shrunk_without_smoothing(original, name):
    """With its boxes in whole pixels, as labelling tools keep them."""
    pixels = cv2.imdecode(np.frombuffer(original.content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    pixels = cv2.resize(pixels, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_NEAREST)
    boxes = [(label, *(round(0.6 * corner) for corner in corners)) for label, *corners in original.boxes]
    return Photo(name, boxes, pixels.shape[1::-1], encode(pixels))


CHANGES = {
    "compressed": lambda item, name: saved_again(item, name, quality=30),
    "shrunk without smoothing": shrunk_without_smoothing,
    "mirrored": lambda item, name: turned(item, name, mirrored=True),
    "turned": lambda item, name: turned(item, name, quarters=1),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_changed_copies_of_training_photos_are_left_out_and_no_others(tmp_path, change):
    val = [change(item, f"new{item.name}") for item in PHOTOS]
    assert scored(tmp_path, PHOTOS[:16], val) == names(val[16:])


def test_a_clips_frames_are_found_when_they_were_saved_and_labelled_again(tmp_path):
    frames = [frame for number in range(30, 34) for frame in clip(number, 8)]
    again = [replace(saved_again(f, f"new{f.name}", "PNG"), boxes=[("dog", 1, 1, 9, 9)]) for f in frames[3::8]]
    assert scored(tmp_path, frames, [*again, *PHOTOS[:6]]) == names(PHOTOS[:6])


def test_new_frames_of_a_clip_are_left_out_with_those_that_were_trained_on(tmp_path, caplog):
    seen, unseen = clip(30, 12), clip(31, 12)
    assert scored(tmp_path, seen[:3], [*seen, *unseen, *PHOTOS[:6]]) == names([*unseen, *PHOTOS[:6]])
    assert "near-identical frames of" in caplog.text


def test_a_fixed_cameras_other_frames_are_still_scored(tmp_path):
    frames = fixed_camera(range(40), 8, (320, 240))
    val = [saved_again(frame, frame.name) for frame in frames[20:]]
    assert scored(tmp_path, frames[:30], val) == names(frames[30:])

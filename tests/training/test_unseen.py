"""A model's record finds its training images in any split, whatever has been done to them."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from oxherd.model.trained_on import TrainedOn
from oxherd.storage.folders import Storage
from oxherd.training.run_record import RunRecord
from oxherd.training.unseen import without_seen
from tests.data.builders import Photo, encode, prepared, write_coco
from tests.data.scenes import clip, fixed_camera, pan, photo, saved_again, turned
from tests.data.test_combination import opened

PHOTOS = [photo(number) for number in range(24)]


def scored(folder, trained_on, val):
    """The names of the val images that are left to score."""
    earlier = prepared(write_coco(folder / "earlier/source", {"val": trained_on}))
    dataset = prepared(write_coco(folder / "later/source", {"val": val}))
    unseen = without_seen(dataset, "val", TrainedOn.of(earlier.identities("val")), Storage.at(folder), "The model", "")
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


def test_new_frames_and_crops_are_found_through_the_dataset_of_the_models_run(tmp_path):
    storage, first, second = Storage.at(tmp_path / "runs"), pan(30, 4), pan(31, 4)
    earlier = prepared(write_coco(tmp_path / "a/source", {"train": [*first[:2], *PHOTOS[:8]], "val": first[2:3]}))
    RunRecord(settings={"data": earlier.location}, fingerprint=earlier.fingerprint).save(storage.run("first"))
    pixels = cv2.imdecode(np.frombuffer(PHOTOS[0].content, np.uint8), cv2.IMREAD_COLOR_RGB)[6:, 8:]
    boxes = [(label, *np.subtract(box, (8, 6, 8, 6)).clip(0).tolist()) for label, *box in PHOTOS[0].boxes]
    cropped = Photo("cropped.jpg", boxes, pixels.shape[1::-1], encode((0.8 * pixels).astype(np.uint8)))
    new = prepared(write_coco(tmp_path / "b/source", {"val": [first[3], cropped, *second, *PHOTOS[8:]]}))

    def left(dataset, trained_on):
        unseen = without_seen(dataset, "val", TrainedOn.of(trained_on), storage, "The model", "")
        return {record.file_name.rpartition("/")[2] for record in unseen.split("val")}

    assert left(new, earlier.identities("train")) == names([*second, *PHOTOS[8:]])
    assert len(left(new, earlier.identities("val")[:, ::-1])) == len(new.split("val"))  # a model of another run
    assert left(earlier, earlier.identities("train")) == names(first[2:3])  # the run's own score can be repeated


def test_without_the_run_new_frames_are_found_if_the_training_data_is_given_and_a_notice_asks_for_it(tmp_path, caplog):
    frames, storage = pan(30, 4), Storage.at(tmp_path / "runs")
    old = write_coco(tmp_path / "old", {"train": [*frames[:3], *PHOTOS[:8]], "val": PHOTOS[8:10]})
    new = write_coco(tmp_path / "new", {"train": PHOTOS[10:16], "val": [frames[3], *PHOTOS[16:]]})
    seen = TrainedOn.of(opened(tmp_path, old).identities("train"))

    def left_out(*sources):
        caplog.clear()
        return without_seen(opened(tmp_path, *sources), "val", seen, storage, "The model", "").left_out("val")

    assert left_out(old, new) == 1 and "--data" not in caplog.text
    assert left_out(old) == 0 and "--data" not in caplog.text
    assert left_out(new) == 0 and "11 images that Oxherd cannot find" in caplog.text and "--data" in caplog.text


@pytest.mark.parametrize("holder", ["train", "test"])
def test_without_the_run_new_frames_are_found_in_a_source_that_has_grown(tmp_path, holder):
    frames, storage = pan(30, 4), Storage.at(tmp_path / "runs")
    splits = {"train": PHOTOS[:8], "val": [frames[3], *PHOTOS[16:]], "test": PHOTOS[8:10]}
    source = write_coco(tmp_path / "source", splits | {holder: [*frames[:3], *splits[holder]]})
    seen = TrainedOn.of(opened(tmp_path, source).identities(holder))
    for keep_splits, left_out in ((False, 1), (True, 0)):
        dataset = opened(tmp_path, source, keep_splits=keep_splits)
        assert without_seen(dataset, "val", seen, storage, "The model", "").left_out("val") == left_out


@pytest.mark.slow
@pytest.mark.parametrize("split", ["val", "test"])
def test_without_the_run_unchanged_video_frames_are_scored_whole(shared_data, tmp_path, split):
    source = shared_data / "thermal"
    seen = TrainedOn.of(opened(tmp_path, source, to_train_on=True).identities("train"))
    assert not without_seen(opened(tmp_path, source), split, seen, Storage.at(tmp_path), "The model", "").left_out(
        split
    )

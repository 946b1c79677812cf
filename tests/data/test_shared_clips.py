"""Clips that lie in several splits of one source, or in several sources."""

import io
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from oxherd.api.prepare import open_data
from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.frame_groups import frames_in
from oxherd.data.ingest.frames_between import near_identical_between
from oxherd.errors import OxherdError
from oxherd.model.trained_on import TrainedOn
from oxherd.storage.folders import Storage
from oxherd.training.earlier_data import as_run_had_it, data_as_trained_on, with_val_of_run
from oxherd.training.events import Finished
from oxherd.training.unseen import without_seen
from tests.data.builders import encode, prepared, problems, write_voc
from tests.data.scenes import clip, fixed_camera, landscape, pan, random_boxes, shot
from tests.data.test_combination import assert_counts_are_true, opened, sides_of, some
from tests.training.runs import of_kind, run


def torn(clips, sides):
    """The clips that are both trained on and scored."""
    found = [{sides[frame.name] for frame in frames if frame.name in sides} for frames in clips]
    return [own for own in found if "train" in own and len(own) > 1]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def with_two_shared_clips(tmp_path):
    first, second = pan(40, 4), clip(41, 4)
    splits = {"train": [*first[:3], *second[:3], *some(range(12))]}
    return write_voc(tmp_path / "source", splits | {"val": [first[3], *some([20, 21])], "test": [second[3]]})


def test_training_leaves_out_the_frames_of_scored_clips_and_keeps_the_scored_splits(tmp_path, with_two_shared_clips):
    given = sides_of(opened(tmp_path, with_two_shared_clips))
    dataset = opened(tmp_path, with_two_shared_clips, to_train_on=True)
    assert len(given) == 22
    assert sides_of(dataset) == {name: side for name, side in given.items() if side != "train" or "_" not in name}
    assert problems(dataset) == {"clip_leakage": 6}
    reports = dataset.report_files()
    assert "samples.jpg" in reports and b"40_0.jpg" in reports["combination/report.txt"]
    assert_counts_are_true(dataset)
    assert sides_of(opened(tmp_path, with_two_shared_clips, to_train_on=True, keep_splits=True)) == given


@pytest.mark.parametrize("left_frames_out", [True, False])
def test_a_run_finds_its_data_again_after_a_move(tmp_path, with_two_shared_clips, left_frames_out):
    storage, own = Storage.at(tmp_path / "runs"), opened(tmp_path, with_two_shared_clips, to_train_on=left_frames_out)
    assert as_run_had_it(opened(tmp_path, with_two_shared_clips), storage, own.fingerprint)
    assert not as_run_had_it(opened(tmp_path, with_two_shared_clips, rename="cat=dog"), storage, own.fingerprint)
    moved = str(with_two_shared_clips.rename(tmp_path / "moved"))
    found = data_as_trained_on(moved, storage, DatasetConfig(), own.fingerprint, None, open_data)
    assert found.fingerprint == own.fingerprint


def test_a_fixed_cameras_frames_are_all_trained_on(tmp_path):
    frames = fixed_camera(range(80), 24)
    source = write_voc(tmp_path / "source", {"train": frames[:60], "val": frames[60:]})
    assert opened(tmp_path, source, to_train_on=True).location == opened(tmp_path, source).location


def test_video_that_was_split_frame_by_frame_is_split_again_by_clip(tmp_path):
    clips, photos = [pan(number, 6) for number in range(50, 70)], some(range(3))
    parts = {"train": slice(4), "val": slice(4, 5), "test": slice(5, 6)}
    frames = {name: [frame for own in clips for frame in own[part]] for name, part in parts.items()}
    source = write_voc(tmp_path / "source", frames | {"val": frames["val"] + photos})
    dataset = opened(tmp_path, source, to_train_on=True)
    sides = sides_of(dataset)
    assert not torn(clips, sides)
    assert {sides[item.name] for item in photos} == {"val"}
    assert {sides.get(frame.name) for frame in frames["test"]} == {"test", None}
    assert all(frame.name in sides for frame in frames["train"] + frames["val"])
    info = SimpleNamespace(lineage={"dataset_fingerprint": dataset.fingerprint})
    given = opened(tmp_path, source)
    for split, scored in (("val", dataset), ("train", given)):
        assert with_val_of_run(given, split, Storage.at(tmp_path / "runs"), [info]).location == scored.location
    assert 10 <= len(dataset.split("val")) <= 35
    assert "split again" in dataset.manifest.notes[0]
    assert_counts_are_true(dataset)


def test_one_long_pan_in_two_sources_is_held_out_in_stretches(tmp_path):
    frames = pan(80, 120, step=6)
    first = write_voc(tmp_path / "first", {"train": frames[::2], "val": some([0])})
    second = write_voc(tmp_path / "second", {"train": some([1]), "val": frames[1::2]})
    sides = sides_of(both := opened(tmp_path, first, second))
    in_order = [sides[frame.name] for frame in frames if frame.name in sides]
    train, val = (frames_in(both, split) for split in ("train", "val"))
    assert not len(near_identical_between(train, val))
    assert len(in_order) > 90 and 12 <= in_order.count("val") <= 40
    assert sum(one != other for one, other in pairwise(in_order)) <= 8


def test_held_out_clips_move_to_train_until_half_of_val_is_gone(tmp_path):
    clips = [clip(number, 6) for number in range(100, 140)]
    first = write_voc(tmp_path / "first", {"train": [frame for frames in clips for frame in frames[:3]]})
    later = {"train": [*(frame for frames in clips for frame in frames[3:]), *some(range(20))], "val": some([30])}
    before = list(sides_of(prepared(first)).values()).count("val")
    both = opened(tmp_path, first, write_voc(tmp_path / "second", later))
    assert not torn(clips, sides_of(both))
    assert before / 2 - 3 <= problems(both)["clip_moved_to_train"] <= (before + 1) / 2


def test_test_videos_of_their_own_do_not_use_up_vals_share(tmp_path):
    clips = [pan(number, 6) for number in range(50, 60)]
    splits = {"train": [f for own in clips for f in own[:5]], "val": [own[5] for own in clips]}
    splits["test"] = [frame for number in range(60, 63) for frame in pan(number, 6)]
    dataset = opened(tmp_path, write_voc(tmp_path / "source", splits), to_train_on=True)
    assert 6 <= len(dataset.split("val")) <= 24 and len(dataset.split("test")) == 18


@pytest.mark.parametrize("number", [5, 7])
def test_a_long_clip_with_few_objects_leaves_train_and_its_val_frames_can_be_scored(tmp_path, number):
    frames = clip(number, 30)
    splits = {"train": [*some(range(10, 50)), *(f for n, f in enumerate(frames) if n % 5)], "val": frames[::5]}
    dataset = opened(tmp_path, write_voc(tmp_path / "source", splits), to_train_on=True)
    assert not torn([frames], sides_of(dataset))
    seen = TrainedOn.of(dataset.identities("train"))
    assert not without_seen(dataset, "val", seen, Storage.at(tmp_path / "runs"), "The model", "").left_out("val")


def test_a_class_keeps_its_only_clip_and_the_clips_val_frames_are_not_scored(tmp_path):
    frames = [replace(f, boxes=[("bird", *box) for _, *box in f.boxes]) for f in pan(40, 6)]
    splits = {"train": [*some(range(16)), *frames[:4]], "val": [*some(range(20, 24)), *frames[4:]]}
    dataset = opened(tmp_path, write_voc(tmp_path / "source", splits), to_train_on=True)
    assert [len(dataset.split(name)) for name in splits] == [20, 4]
    assert problems(dataset)["clip_needed_in_train"] == 2


def test_the_ends_of_held_out_stretches_are_not_trained_on(tmp_path):
    source = write_voc(tmp_path / "source", {"train": pan(80, 100, step=6)})
    given, dataset = opened(tmp_path, source), opened(tmp_path, source, to_train_on=True)
    shared = [len(near_identical_between(*(frames_in(own, s) for s in ("train", "val")))) for own in (given, dataset)]
    assert shared[0] > shared[1] == 0 and len(dataset.split("val")) == len(given.split("val"))


def still_scene(frames):
    return [shot(f"still_{n}.jpg", landscape(3), random_boxes(3), noise_seed=n) for n in range(frames)]


def written(root, frames, has_val):
    splits = {"train": [frame for n, frame in enumerate(frames) if n % 4], "val": frames[::4]}
    return write_voc(root / "source", splits if has_val else {"train": frames})


@pytest.mark.parametrize("has_val", [False, True])
def test_a_slow_pan_holds_out_fewer_stretches_and_trains_on_none_of_their_frames(tmp_path, has_val):
    dataset = opened(tmp_path, written(tmp_path, frames := pan(80, 120, step=1), has_val), to_train_on=True)
    dataset.require_trainable()
    sides = [sides_of(dataset).get(frame.name) for frame in frames]
    train, val = ([n for n, side in enumerate(sides) if side == wanted] for wanted in ("train", "val"))
    assert len(train) >= 60 and len(val) >= 8
    assert min(abs(one - other) for one in train for other in val) >= 15  # in pixels too
    assert_counts_are_true(dataset)


def test_a_stretch_that_is_no_longer_held_out_loses_its_frames_beside_a_test_image(tmp_path):
    frames = pan(81, 240, step=1)
    source = write_voc(tmp_path / "source", {"train": frames[:80] + frames[81:], "test": [frames[80]]})
    given, sides = (sides_of(opened(tmp_path, source, to_train_on=wanted)) for wanted in (False, True))
    assert given["81_55.jpg"] == "val" and sides["81_0.jpg"] == "train"
    assert [sides[frame.name] for frame in frames[55:105] if frame.name in sides] == ["test"]


@pytest.mark.parametrize("has_val", [False, True])
@pytest.mark.parametrize("frames", [still_scene(24), pan(80, 24, step=1)], ids=["still", "short pan"])
def test_one_scene_alone_is_refused_unless_the_splits_are_kept(tmp_path, frames, has_val):
    source = written(tmp_path, frames, has_val)
    with pytest.raises(OxherdError, match=r"one scene.*--dataset\.keep-splits"):
        opened(tmp_path, source, to_train_on=True).require_trainable()
    opened(tmp_path, source, to_train_on=True, keep_splits=True).require_trainable()


def test_a_still_scene_beside_other_photos_is_trained_on_and_only_those_are_scored(tmp_path):
    source = written(tmp_path, [*(frames := still_scene(60)), *some(range(10, 22))], has_val=False)
    assert torn([frames], sides_of(opened(tmp_path, source)))
    sides = sides_of(opened(tmp_path, source, to_train_on=True))
    assert {sides[frame.name] for frame in frames} == {"train"} and "val" in sides.values()


def test_two_sources_of_one_short_pan_are_refused_unless_the_splits_are_kept(tmp_path):
    frames = pan(80, 32, step=1)
    sources = [write_voc(tmp_path / str(n), {"train": frames[n:24:2], "val": frames[24 + n :: 2]}) for n in (0, 1)]
    with pytest.raises(OxherdError, match="one scene"):
        opened(tmp_path, *sources, to_train_on=True).require_trainable()
    opened(tmp_path, *sources, to_train_on=True, keep_splits=True).require_trainable()


def test_frames_of_16_bits_are_left_out_too_also_from_a_run_on_tiles(tmp_path, make_job):
    def deep(frame):
        grey = np.asarray(Image.open(io.BytesIO(frame.content)).convert("L"), np.uint16)
        return replace(frame, name=f"{frame.stem}.png", content=encode(grey * 8 + 27_000, "PNG"))

    frames, others = (list(map(deep, own)) for own in (pan(40, 4), some(range(8))))
    source = write_voc(tmp_path / "source", {"train": frames[:3] + others[:6], "val": frames[3:] + others[6:]})
    dataset = opened(tmp_path, source, to_train_on=True)
    assert problems(dataset)["clip_leakage"] == 3 and dataset.pixel_range[0] > 20_000
    settings = {"tile": 96, "epochs": 1, "optim.freeze": "neck"}
    job, whole = (make_job(dataset=own, **settings) for own in (dataset, opened(tmp_path, source)))
    assert job.epoch_samples > 6 and job.epoch_samples / whole.epoch_samples == 6 / 9
    assert of_kind(run(job)[1], Finished)


@pytest.mark.slow
def test_a_pair_of_real_frames_is_found_from_either_side(shared_data, tmp_path):
    dataset = opened(tmp_path, shared_data / "thermal")

    def frame(split, name):
        names = [record.file_name for record in dataset.split(split)]
        return frames_in(dataset, split).take(np.array([names.index(f"JPEGImages/{name}.jpg")]))

    pair = frame("train", "1_120_70_0_09373"), frame("val", "1_120_70_0_09393")
    assert near_identical_between(*pair).tolist() == near_identical_between(*pair[::-1]).tolist() == [[0, 0]]

"""Several sources as one dataset, and `--classes` and `--rename`."""

import itertools
import pickle
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from oxherd.api.prepare import open_data
from oxherd.cli.flags import split_arguments
from oxherd.cli.parser import make_parser
from oxherd.config.class_options import ClassChoice
from oxherd.config.dataset_options import DatasetConfig
from oxherd.config.resolve import checked, chosen_settings
from oxherd.data import combination
from oxherd.data.dataset import Dataset
from oxherd.data.ingest.model_labels import MARK, Mark, sha256_of
from oxherd.data.store.counts import count_records
from oxherd.errors import OxherdError
from oxherd.storage.folders import Storage
from oxherd.training.earlier_data import data_as_trained_on
from tests.data.builders import boxes_of, encode, expected, prepared, problems, write_coco, write_voc, write_yolo
from tests.data.scenes import clip, fixed_camera, landscape, photo, saved_again, shot, turned


def some(numbers, **new_names):
    """A new name of None removes that class's boxes."""
    items = [photo(number) for number in numbers]
    named = [[(new_names.get(name, name), *box) for name, *box in item.boxes] for item in items]
    return [replace(item, boxes=[box for box in boxes if box[0]]) for item, boxes in zip(items, named, strict=True)]


def opened(root, *sources, remembered=None, to_train_on=False, **settings):
    data = tuple(map(str, sources))
    return open_data(data, Storage.at(root / "runs"), DatasetConfig(**settings), remembered, to_train_on=to_train_on)


def assert_counts_are_true(dataset):
    for name, info in dataset.manifest.splits.items():
        recount = count_records(list(dataset.split(name)), len(dataset.classes), info.shards)
        assert info.log_shares_by_class == pytest.approx(recount.log_shares_by_class, abs=0.01)
        apart = {"identities", "frames", "groups", "log_shares_by_class"}
        assert info.model_dump(exclude=apart) == recount.model_dump(exclude=apart)
        assert len(dataset.identities(name)) == info.images


@pytest.fixture
def batches(tmp_path):
    first = write_coco(tmp_path / "first", {"train": some(range(8)), "val": some(range(8, 12))})
    later = {"train": some(range(20, 28), cat="Cat", dog="hound"), "test": some(range(28, 32), cat="Cat", dog="hound")}
    later["val"] = some(range(32, 36), cat="Cat", dog="hound")
    return first, write_yolo(tmp_path / "second", later, ("hound", "Cat"))


def test_sources_in_two_formats_become_one_dataset_without_a_copy_of_their_images(tmp_path, batches):
    alone = opened(tmp_path, batches[0])
    written = {file: file.stat().st_mtime_ns for file in (tmp_path / "runs").rglob("*.arrow")}
    both = opened(tmp_path, *batches, rename=["hound=dog"])
    assert both.classes == ("cat", "dog") and both.manifest.notes == []
    assert boxes_of(both) == expected(
        {
            "train": some([*range(8), *range(20, 28)]),
            "val": some([*range(8, 12), *range(32, 36)]),
            "test": some(range(28, 32)),
        }
    )
    assert {record.file_name.split("/")[0] for record in both.split("val")} == {"first", "second"}
    assert [record.row for record in both.split("train")] == list(range(16))
    assert both.places[0].folder == alone.location and not list((tmp_path / both.location).glob("*.arrow"))
    assert written == {file: file.stat().st_mtime_ns for file in written}
    assert_counts_are_true(both)
    assert boxes_of(pickle.loads(pickle.dumps(both))) == boxes_of(both)

    moved = shutil.move(tmp_path / "runs", tmp_path / "moved")
    assert boxes_of(Dataset.open(both.location.replace(str(tmp_path / "runs"), str(moved)))).keys() == {
        *both.manifest.splits
    }


def test_a_class_that_a_source_never_declared_is_unknown_in_its_images(tmp_path, batches):
    both = opened(tmp_path, *batches)
    assert both.classes == ("cat", "dog", "hound")
    undeclared = {record.origin.name: list(record.origin.undeclared) for record in both.split("train")}
    assert undeclared == {"first": [2], "second": [1]}
    assert "first does not label 'hound'" in both.manifest.notes[0]


def test_classes_are_kept_merged_and_swapped(tmp_path, batches):
    first = batches[0]
    dogs = opened(tmp_path, first, classes="Dog")
    assert boxes_of(dogs)["train"] == expected({"train": some(range(8), cat=None, dog="Dog")})["train"]
    assert dogs.category_ids == (2,) and dogs.manifest.splits["train"].background_images > 0
    pets = opened(tmp_path, first, rename="cat=pet,dog=pet")
    assert boxes_of(pets)["val"] == expected({"val": some(range(8, 12), cat="pet", dog="pet")})["val"]
    swapped = opened(tmp_path, first, rename={"cat": "dog", "dog": "cat"})
    assert boxes_of(swapped)["val"] == expected({"val": some(range(8, 12), cat="dog", dog="cat")})["val"]
    for dataset in (dogs, pets, swapped):
        assert_counts_are_true(dataset)
    assert len({dataset.fingerprint for dataset in (dogs, pets, swapped, opened(tmp_path, first))}) == 4
    assert opened(tmp_path, first, classes="cat,dog").fingerprint == opened(tmp_path, first).fingerprint


def test_a_remembered_choice_applies_as_far_as_it_fits_and_gives_way_to_flags(tmp_path, batches):
    choice = ClassChoice(classes=("dog", "bird"), rename=("hound=dog", "parrot=bird"))
    assert opened(tmp_path, batches[1], remembered=choice).classes == ("dog",)
    assert opened(tmp_path, batches[0], remembered=ClassChoice(classes=("bird",))).classes == ("cat", "dog")
    assert opened(tmp_path, batches[1], remembered=choice, classes="Cat").classes == ("Cat",)


def test_copies_across_sources_leave_train_and_the_later_labels_stand(tmp_path):
    first = write_coco(tmp_path / "first", {"train": some(range(8)), "val": some(range(8, 12))})
    again = [saved_again(item, f"again{item.name}", quality=80) for item in some([0, 1, 8])]
    later = {
        "train": [again[0], again[2], turned(photo(9), "mirrored.jpg", 0, True), *some([20, 21])],
        "val": [again[1], *some([22])],
    }
    both = opened(tmp_path, first, write_voc(tmp_path / "second", later))
    names = {split: set(images) for split, images in boxes_of(both).items()}
    assert names["train"] == {"again0.jpg", *(f"{n}.jpg" for n in [*range(2, 8), 20, 21])}
    assert names["val"] == {"again1.jpg", *(f"{n}.jpg" for n in [*range(8, 12), 22])}
    assert problems(both) == {"train_val_leakage": 3, "image_in_two_sources": 1}
    assert boxes_of(both)["train"]["7.jpg"] == photo(7).boxes
    assert_counts_are_true(both)
    kept = [index for index, record in enumerate(prepared(first).split("train")) if record.file_name[-5] not in "01"]
    np.testing.assert_array_equal(both.identities("train")[:6], prepared(first).identities("train")[kept])


def sides_of(dataset):
    return {name: split for split, images in boxes_of(dataset).items() for name in images}


def test_corrected_labels_in_a_source_without_splits_replace_the_old_ones_on_their_side(tmp_path):
    splits = {"train": some(range(10)), "val": some(range(10, 16)), "test": some(range(16, 20))}
    corrected = some(range(5, 19), cat="dog", dog="cat")
    both = opened(tmp_path, write_coco(tmp_path / "first", splits), write_voc(tmp_path / "fixes", {"train": corrected}))
    newest = {item.name: item for item in [*some(range(20)), *corrected]}
    assert boxes_of(both) == expected({name: [newest[item.name] for item in items] for name, items in splits.items()})
    assert problems(both) == {"image_in_two_sources": 14}
    read = {shard.sha256: shard.size for name in ("train", "val") for shard in both.manifest.splits[name].shards}
    assert both.size == sum(read.values())  # though a shard of the fixes is in both splits
    assert_counts_are_true(both)
    assert both.identities("val").tolist() == both.identities_by_bit_depth("val").tolist()


def test_corrections_that_have_no_box_of_some_class_still_replace_the_old_labels(tmp_path):
    first = write_coco(tmp_path / "first", {"train": some(range(12)), "val": some(range(12, 16))})
    corrected = [replace(item, boxes=[("cat", 1, 2, 30, 40)]) for item in some(range(16)) if len(item.boxes) == 1]
    both = opened(tmp_path, first, write_voc(tmp_path / "fixes", {"train": corrected}))
    found = boxes_of(both)["train"] | boxes_of(both)["val"]
    assert len(corrected) > 4 and found == {item.name: item.boxes for item in [*some(range(16)), *corrected]}


def test_unreviewed_model_labels_replace_no_others(tmp_path):
    first = write_coco(tmp_path / "first", {"train": some(range(10)), "val": some(range(10, 16))})
    guesses = write_yolo(tmp_path / "guesses", {"train": some(range(5, 16), cat="dog", dog="cat")})
    hashes = {str(file.relative_to(guesses)): sha256_of(file.read_bytes()) for file in guesses.rglob("*.txt")}
    (guesses / MARK).write_text(Mark(model="m", score_threshold=0.5, originals={}, sha256=hashes).model_dump_json())
    assert boxes_of(opened(tmp_path, first, guesses)) == boxes_of(opened(tmp_path, first))


@pytest.mark.parametrize("has_splits", [False, True])
def test_a_clip_that_two_sources_share_is_on_one_side(tmp_path, has_splits):
    clips = [clip(number, 8) for number in range(100, 112)]
    early, late = ([frame for frames in clips for frame in frames[half]] for half in (slice(3), slice(5, 8)))
    given = {"train": [*early[9:], *some(range(30))], "val": [*early[:9], *some(range(30, 40))]}
    first = write_voc(tmp_path / "first", given if has_splits else {"train": [*early, *some(range(40))]})
    second = write_voc(tmp_path / "second", {"train": [*late, *some(range(40, 80))]})
    alone = sides_of(opened(tmp_path, first)) | sides_of(prepared(second, split_seed=1))
    both = opened(tmp_path, first, prepared(second, split_seed=1).location)

    def torn(sides):
        return [frames for frames in clips if len({sides[f.name] for f in frames if f.name in sides}) > 1]

    sides = sides_of(both)
    assert torn(alone) and not torn(sides)
    assert {name for name, side in sides.items() if side == "val"} <= {n for n, side in alone.items() if side == "val"}
    assert ("clip_leakage" in problems(both)) == has_splits
    assert alone.keys() - sides.keys() <= {frame.name for frame in [*early, *late[:9]]}
    assert_counts_are_true(both)


@pytest.mark.parametrize("given_side", ["train", "val"])
def test_a_corrected_frame_is_not_parted_from_the_new_frames_of_its_clip(tmp_path, given_side):
    clips = [clip(number, 3) for number in range(103, 107)]
    splits = {"train": some(range(16)), "val": some(range(30, 36))}
    splits[given_side] += [frames[0] for frames in clips]
    fixes = write_voc(tmp_path / "fixes", {"train": [*itertools.chain(*clips), *some(range(40, 52))]})
    sides = sides_of(opened(tmp_path, write_voc(tmp_path / "first", splits), prepared(fixes, split_seed=1).location))
    assert [{sides[f.name] for f in frames if f.name in sides} for frames in clips] == [{given_side}] * len(clips)


def test_corrected_frames_stay_in_a_split_that_was_made_frame_by_frame(tmp_path):
    frames = [shot(f"f{n}.jpg", landscape(n // 2), [("cat", 20, 20, 50, 50)], (n % 2 * 12, 0)) for n in range(8)]
    first = write_voc(tmp_path / "first", {"train": [*frames[::2], *some(range(40))], "val": frames[1::2]})
    fixes = write_voc(tmp_path / "fixes", {"train": [*frames[::2], *some(range(6))]})
    assert sides_of(opened(tmp_path, first, fixes)) == sides_of(opened(tmp_path, first))


def test_a_corrected_photo_is_scored_if_any_source_scores_it_whatever_their_order(tmp_path):
    trains = write_coco(tmp_path / "trains", {"train": some(range(8)), "val": some([8])})
    scores = write_coco(tmp_path / "scores", {"val": some(range(4))})
    fixes = write_coco(tmp_path / "fixes", {"train": some(range(4), cat="dog", dog="cat")})
    wanted = expected({"train": some(range(4, 8)), "val": some(range(4), cat="dog", dog="cat") + some([8])})
    assert boxes_of(opened(tmp_path, scores, trains, fixes)) == wanted
    assert boxes_of(opened(tmp_path, trains, scores, fixes)) == wanted


def test_two_batches_of_a_fixed_camera_keep_their_splits(tmp_path):
    sources = [
        write_voc(tmp_path / f"week{n}", {"train": fixed_camera(range(60 * n, 60 * n + 60), 24)}) for n in (0, 1)
    ]
    alone = sides_of(opened(tmp_path, sources[0])) | sides_of(opened(tmp_path, sources[1]))
    both = opened(tmp_path, *sources)
    assert sides_of(both).items() <= alone.items()
    assert problems(both) == {"image_in_two_sources": 1}  # in 6.jpg and 113.jpg, the one object is a pixel apart


@pytest.mark.parametrize(("prefix", "look_alike", "leaks"), [("IMG_", True, 4), ("IMG_", False, 0), ("1930", False, 4)])
def test_roboflows_names_count_across_sources_unless_chance_explains_them(tmp_path, prefix, look_alike, leaks):
    def name(number, copy):
        return f"{prefix}{number:04}_jpg.rf.{copy:032x}.jpg"

    def augmented(number):  # turned, and then cropped by a quarter
        item = turned(photo(number if look_alike else number + 50), name(number, 1), 2)
        pixels = cv2.imdecode(np.frombuffer(item.content, np.uint8), cv2.IMREAD_COLOR_RGB)[:, :120]
        return replace(item, content=encode(pixels.copy()), size=(120, 120), boxes=[("cat", 5, 5, 40, 40)])

    originals = [replace(photo(number), name=name(number, 0)) for number in range(24)]
    first = write_coco(tmp_path / "first", {"train": originals[:20], "val": originals[20:]})
    second = write_coco(tmp_path / "second", {"train": list(map(augmented, range(10, 24))), "val": some([90])})
    assert problems(opened(tmp_path, first, second)) == ({"clip_leakage": leaks} if leaks else {})


def test_a_photo_stays_twice_if_each_source_labels_other_classes_on_it(tmp_path):
    with_dogs = [number for number in range(20) if len(photo(number).boxes) == 2]
    splits = {"train": with_dogs[2:], "val": with_dogs[:2]}
    cats = write_coco(tmp_path / "cats", {name: some(n, dog=None) for name, n in splits.items()}, ("cat",))
    dogs = write_coco(tmp_path / "dogs", {name: some(n, cat=None) for name, n in splits.items()}, ("dog",))
    full = write_coco(tmp_path / "full", {name: some(numbers) for name, numbers in splits.items()})
    assert opened(tmp_path, cats, dogs).manifest.splits["train"].boxes_by_class == [len(with_dogs) - 2] * 2
    assert {record.origin.name for record in opened(tmp_path, full, cats).split("train")} == {"full"}


def test_a_test_split_without_labels_neither_counts_as_background_nor_takes_photos_out_of_train(tmp_path, batches):
    unlabelled = {"train": some(range(40, 46)), "val": some([46]), "test": some([20, 21], cat=None, dog=None)}
    both = opened(tmp_path, write_coco(tmp_path / "public", unlabelled), batches[1], rename="hound=dog")
    assert [len(both.split(name)) for name in ("train", "test")] == [14, 4]
    assert both.manifest.notes == ["The test split of public has no labels, and is left out."]


def test_identities_from_pixels_follow_the_rows_that_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    first = write_coco(tmp_path / "first", {"train": some(range(4)), "val": some(range(4, 8))})
    second = write_coco(tmp_path / "second", {"train": some([8]), "val": some([7, 9], dog="hound")}, ("cat", "hound"))
    for settings, images in (({}, 6), ({"rename": "hound=dog"}, 5)):
        assert len(opened(tmp_path, first, second, **settings).identities_by_bit_depth("val")) == images


def test_a_run_goes_on_with_its_data_when_the_same_sources_would_now_be_combined_differently(tmp_path, monkeypatch):
    first = write_coco(tmp_path / "first", {"train": some(range(4)), "val": some([4])})
    data = str(first), str(write_coco(tmp_path / "second", {"train": some([4, 5]), "val": some([6])}))
    settings, storage = DatasetConfig(), Storage.at(tmp_path / "runs")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(combination, "REVISION", 0)
        earlier_release.setattr(combination.CombinedSplits, "_drop", lambda *_: None)
        earlier_release.setattr(combination.CombinedSplits, "keep_clips_together", lambda *_: None)
        trained_on = open_data(data, storage, settings).fingerprint
    assert open_data(data, storage, settings).fingerprint != trained_on
    assert data_as_trained_on(data, storage, settings, trained_on, data, open_data).fingerprint == trained_on


def test_a_run_does_not_go_on_with_its_old_data_once_a_class_list_or_a_given_split_has_changed(tmp_path, batches):
    def first(train, val, classes):
        splits = {"train": some(train, dog=None), "val": some(val, dog=None)}
        shutil.rmtree(tmp_path / "first")
        return write_coco(tmp_path / "first", splits, classes)

    settings, storage = DatasetConfig(rename="hound=dog"), Storage.at(tmp_path / "runs")
    data = str(first(range(4), range(4, 8), ("cat", "dog"))), str(batches[1])
    trained_on = open_data(data, storage, settings).fingerprint
    for change in [(range(4), range(4, 8), ("cat",)), (range(4, 8), range(4), ("cat", "dog"))]:
        first(*change)
        assert data_as_trained_on(data, storage, settings, trained_on, data, open_data).fingerprint != trained_on


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": "dgo,cat"}, "--classes names 'dgo', but the data's classes are: cat, dog, hound, Cat"),
        ({"rename": "hund=dog"}, "Did you mean 'hound'"),
        ({"rename": "hound=dog", "classes": "hound"}, "classes after --rename are"),
        ({"rename": ["hound=dog", "Hound=wolf"]}, "two names"),
        ({"classes": "hound"}, "first has none of the classes"),
    ],
)
def test_a_choice_that_does_not_fit_is_refused(tmp_path, batches, settings, message):
    with pytest.raises(OxherdError, match=message):
        opened(tmp_path, *batches, **settings)


def test_sources_that_cannot_be_combined_are_refused(tmp_path, batches):
    first, second = batches
    with pytest.raises(OxherdError, match="twice"):
        opened(tmp_path, first, f"{first}/")
    (second / "data.yaml").unlink()
    with pytest.raises(OxherdError, match="second only numbers its classes"):
        opened(tmp_path, first, second)
    assert opened(tmp_path, first, second, rename="0=dog,1=cat").classes == ("cat", "dog")


def test_flags_yaml_and_keywords_say_the_same(tmp_path):
    (file := tmp_path / "run.yaml").write_text("data: [a, 'b,c']\nclasses: [x, y-z]\nrename:\n  old-one: x\n  w: y-z\n")
    words = ["train", "--data", "a", "b,c", "--classes", "x,y-z", "--rename", "old-one=x", "--rename", "w=y-z"]
    flags = split_arguments(make_parser(), words)
    del flags["run"]
    keywords = {"data": [tmp_path.relative_to(tmp_path) / "a", "b,c"], "classes": ["x", "y-z"]}
    keywords["rename"] = {"old-one": "x", "w": "y-z"}
    first, *others = (checked(chosen_settings(*given)) for given in [(file, {}), (None, flags), (None, keywords)])
    assert others == [first, first]
    assert (first.data, first.dataset.renamings) == (("a", "b,c"), [["old-one", "x"], ["w", "y-z"]])
    with pytest.raises(OxherdError, match="OLD=NEW"):
        checked({"dataset.rename": "dog"})


@pytest.mark.parametrize("command", [["evaluate"], ["models", "promote"]])
def test_a_model_may_come_after_the_sources(command):
    for words in (["--data", "a", "b", "model"], ["model", "--data", "a", "b"]):
        settings = split_arguments(make_parser(), [*command, *words])
        assert (settings["model"], settings["data"]) == ("model", ["a", "b"])

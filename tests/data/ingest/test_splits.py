"""No photo is both trained on and scored, whatever has been done to the files."""

import re
from dataclasses import replace

import numpy as np
import pytest

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.images.copies import has_copy
from oxherd.data.ingest.data_report import notices
from oxherd.data.ingest.preparation import ensure_prepared, prepare
from oxherd.errors import OxherdError
from tests.data.builders import WRITERS, Photo, boxes_of, encode, prepared, problems, put, write_coco, write_yolo
from tests.data.scenes import clip, fixed_camera, landscape, photo, saved_again, shot, turned

PHOTOS = [photo(number) for number in range(120)]
SAVINGS = [("jpg", "JPEG", {"quality": 60}), ("jpg", "JPEG", {}), ("png", "PNG", {}), ("webp", "WEBP", {"method": 0})]


def numbers(dataset, split):
    """Of the photos, which is the first number in a file's name."""
    return {int(re.search(r"\d+", name)[0]) for name in boxes_of(dataset).get(split, ())}


def export(folder, members, rng, saves_again):
    """In some format, under new names and in a new order, some folders down."""
    items = []
    for number in rng.permutation(members):
        name, (suffix, kind, options) = f"{rng.choice(list('abc'))}{number}", SAVINGS[rng.integers(len(SAVINGS))]
        if saves_again:
            items.append(saved_again(PHOTOS[number], f"{name}.{suffix}", kind, **options))
        else:
            items.append(replace(PHOTOS[number], name=f"{name}.jpg"))
    write = list(WRITERS.values())[rng.integers(len(WRITERS))]
    write(folder.joinpath(*["deeper"] * rng.integers(3)), {"train": items})
    return str(folder)


@pytest.mark.parametrize("seed", range(4))
def test_no_training_photo_reaches_validation_when_a_dataset_is_moved_renamed_saved_again_and_grown(tmp_path, seed):
    rng, trained_on, held_out = np.random.default_rng(seed), set(), set()
    order = rng.permutation(len(PHOTOS))
    for version, count in enumerate(sorted(rng.integers(8, len(PHOTOS), 4))):
        source = export(tmp_path / str(version), order[:count], rng, saves_again=version > 0)
        dataset = ensure_prepared(source, str(tmp_path / "storage"), DatasetConfig(split_seed=seed))
        train, val = numbers(dataset, "train"), numbers(dataset, "val")
        assert len(train | val) == count and val
        assert not val & trained_on
        trained_on, held_out = trained_on | train, held_out | val
    assert 0.1 < len(val) / count < 0.35


def test_a_photos_side_follows_from_its_content_where_no_earlier_split_is_known(tmp_path):
    rng = np.random.default_rng(0)
    small, large, saved = (
        numbers(prepare(export(tmp_path / name, np.arange(count), rng, again), str(tmp_path / f"{name}-out")), "val")
        for name, count, again in (("small", 60, False), ("large", 120, False), ("saved", 120, True))
    )
    assert small == large & set(range(60)) and 14 <= len(large) <= 34
    assert len(saved ^ large) <= 2  # those at the very edge of the window, in such small pictures


def test_preparing_again_into_one_folder_keeps_the_sides_that_a_small_dataset_had(tmp_path):
    """The only photo of a class stays in train. It must not leave once the class has more."""
    inside = sorted(numbers(prepared(write_coco(tmp_path / "all", {"train": PHOTOS})), "val"))[0]
    rare = replace(PHOTOS[inside], boxes=[("bird", 1, 1, 9, 9)])
    others = [item for item in PHOTOS[:40] if item is not PHOTOS[inside]]
    more = [replace(item, boxes=rare.boxes) for item in PHOTOS[40:50]]
    for items in ([rare, *others], [rare, *others, *more]):
        dataset = prepared(write_coco(tmp_path / "source", {"train": items}, ("cat", "dog", "bird")))
        assert inside in numbers(dataset, "train")


def test_each_seed_holds_out_other_photos(tmp_path):
    source = write_coco(tmp_path / "source", {"train": PHOTOS[:60]})
    held = [frozenset(numbers(prepared(source, split_seed=seed), "val")) for seed in (0, 1, 2, 3, 0)]
    assert len(set(held)) == 4 and held[0] == held[-1]


@pytest.mark.parametrize("seed", range(3))
def test_near_identical_frames_and_copies_stay_on_one_side(tmp_path, seed):
    items = [*PHOTOS[60:], *(frame for number in range(20) for frame in clip(number, 8))]
    items += [copy for item in PHOTOS[20:40] for copy in (item, saved_again(item, f"{item.stem}_small.jpg", scale=0.5))]
    # Roboflow's augmented copies look unlike each other, and are known by their names.
    items += [replace(PHOTOS[40 + n], name=f"{40 + n // 2}_jpg.rf.{n:032}.jpg") for n in range(20)]
    dataset = prepared(write_coco(tmp_path / "source", {"train": items}), split_seed=seed)
    assert not numbers(dataset, "train") & numbers(dataset, "val")
    assert 0.1 <= len(dataset.split("val")) / len(items) <= 0.3


@pytest.mark.parametrize("kind", ["pan", "objects come and go"])
def test_the_frames_of_a_clip_stay_together_when_their_boxes_change(tmp_path, kind):
    items = []
    for number in range(15):
        ground = landscape(number)
        boxes = [
            ("cat", 10 + 18 * n, 10 + (17 * n * number) % 90, 18 + 18 * n, 18 + (17 * n * number) % 90)
            for n in range(6)
        ]
        for frame in range(6):
            shown, shake = (boxes, (5 * frame, 0)) if kind == "pan" else (boxes[:frame] + boxes[frame + 1 :], (0, 0))
            items.append(shot(f"{number}_{frame}.jpg", ground, shown, shake, noise_seed=frame))
    dataset = prepared(write_coco(tmp_path / "source", {"train": items}))
    assert numbers(dataset, "val") and not numbers(dataset, "train") & numbers(dataset, "val")


def test_with_one_clip_for_each_class_train_keeps_every_class(tmp_path):
    names = ("fist", "palm", "thumb")
    frames = [replace(f, boxes=[(name, *f.boxes[0][1:])]) for n, name in enumerate(names) for f in clip(n, 12)]
    dataset = prepared(write_coco(tmp_path / "source", {"train": frames}, names))
    assert numbers(dataset, "train") == {0, 1, 2} and 4 <= len(dataset.split("val")) <= 14


def test_train_keeps_the_greater_part_of_three_photos(tmp_path):
    source = write_coco(tmp_path / "source", {"train": PHOTOS[:3]})
    assert {len(prepared(source, split_seed=seed).split("train")) for seed in range(3)} == {2}


def test_frames_whose_boxes_never_move_are_copies_only_if_the_objects_are_the_same(tmp_path):
    def lamp(number):
        ground = landscape(0, (480, 360))
        ground[150:174, 200:224] = [40 * (number // 4**band % 4) for band in range(3)]
        return shot(f"{number}.jpg", ground, [("cat", 200, 150, 224, 174)], noise_seed=number)

    val = [lamp(number) for number in range(0, 40, 5)]
    train = [*(lamp(number) for number in range(40) if number % 5), saved_again(val[3], "99.jpg")]
    dataset = prepared(write_coco(tmp_path / "source", {"train": train, "val": val}))
    assert numbers(dataset, "val") == set(range(0, 40, 5)) and problems(dataset)["train_val_leakage"] == 1
    assert not has_copy(dataset.identities("val"), dataset.identities("train")).any()


@pytest.mark.parametrize(("side", "size", "cameras"), [(30, (160, 120), 1), (8, (480, 360), 1), (12, (160, 120), 3)])
def test_a_fixed_camera_whose_frames_differ_only_in_their_objects_gets_a_split_of_the_usual_size(
    tmp_path, side, size, cameras
):
    frames = [frame for n in range(cameras) for frame in fixed_camera(range(n, 120, cameras), side, size, camera=n)]
    val = numbers(prepared(write_coco(tmp_path / "source", {"train": frames})), "val")
    assert 14 <= len(val) <= 34
    assert {number % cameras for number in val} == set(range(cameras))


def test_a_fixed_cameras_frames_are_no_copies_of_each_other(tmp_path):
    splits = {name: fixed_camera(part, 8, (480, 360)) for name, part in (("train", range(40)), ("val", range(40, 50)))}
    assert numbers(prepared(write_coco(tmp_path / "source", splits)), "train") == set(range(40))


def test_a_fixed_cameras_many_empty_frames_stay_in_train(tmp_path):
    empty = [shot(f"{number}.jpg", landscape(0), [], noise_seed=number) for number in range(100, 200)]
    source = write_coco(tmp_path / "source", {"train": [*fixed_camera(range(40), 30), *empty]})
    for seed in range(5):
        val = numbers(prepared(source, split_seed=seed), "val")
        assert 4 <= len(val) <= 15 and max(val) < 40


def test_of_one_unbroken_sequence_whole_stretches_are_held_out(tmp_path):
    frames = [shot(f"{x}.jpg", landscape(0), [("cat", x, 40, x + 30, 70)], noise_seed=x) for x in range(120)]
    dataset = prepared(write_coco(tmp_path / "source", {"train": frames}))
    val = numbers(dataset, "val")
    assert 12 <= len(val) <= 40 and sum(x + 1 not in val for x in val) <= 4
    assert "one unbroken sequence" in notices(dataset)[0]


def test_copies_of_val_and_test_images_leave_train_and_are_counted(tmp_path):
    val, test = PHOTOS[:4], PHOTOS[4:8]
    copies = [
        replace(val[0], name="100.jpg"),
        saved_again(val[1], "101.jpg", scale=0.5, quality=60),
        replace(saved_again(val[2], "102.png", "PNG"), boxes=[("dog", 1, 1, 9, 9)]),
        saved_again(test[0], "103.webp", "WEBP"),
        replace(PHOTOS[30], name=f"104_jpg.rf.{'1' * 32}.jpg"),
    ]
    test = [*test, replace(PHOTOS[31], name=f"104_jpg.rf.{'2' * 32}.jpg"), replace(val[3], name="105.jpg")]
    dataset = prepared(write_yolo(tmp_path / "source", {"train": [*PHOTOS[10:20], *copies], "val": val, "test": test}))
    assert numbers(dataset, "train") == set(range(10, 20))
    assert (len(dataset.split("val")), len(dataset.split("test"))) == (4, 6)
    assert problems(dataset) == {"train_val_leakage": 3, "train_test_leakage": 2}
    assert dataset.manifest.problems["train_val_leakage"].examples[0].endswith("100.jpg, a copy of images/val/0.jpg")


def test_mirrored_and_turned_copies_of_val_images_leave_train(tmp_path):
    val = [*PHOTOS[:8], replace(PHOTOS[8], boxes=[])]
    copies = [turned(val[n], f"{100 + n}.jpg", n % 4, n > 3) for n in range(1, 9)]
    dataset = prepared(write_coco(tmp_path / "source", {"train": [*PHOTOS[10:20], *copies], "val": val}))
    assert numbers(dataset, "train") == set(range(10, 20)) and problems(dataset)["train_val_leakage"] == 8


def test_a_mirrored_frame_stays_with_its_clip(tmp_path):
    clips = [clip(number, 4) for number in range(20)]
    items = [frame for frames in clips for frame in (*frames, turned(frames[0], f"{frames[0].stem}m.jpg", 0, True))]
    dataset = prepared(write_coco(tmp_path / "source", {"train": items}))
    assert numbers(dataset, "val") and not numbers(dataset, "train") & numbers(dataset, "val")


def test_a_train_split_of_nothing_but_copies_is_refused(tmp_path):
    source = write_coco(tmp_path / "source", {"train": PHOTOS[:6], "val": PHOTOS[:3], "test": PHOTOS[3:6]})
    with pytest.raises(OxherdError, match=r"also in val or test .* none is left to train on"):
        prepared(source)


def test_photos_of_other_classes_that_roboflow_got_under_one_name_are_no_copies(tmp_path):
    def uploads(label, items):
        return [
            replace(item, name=f"{n}_jpg.rf.{item.stem:0>32}.jpg", boxes=[(label, *item.boxes[0][1:])])
            for n, item in enumerate(items)
        ]

    splits = {"train": uploads("cat", PHOTOS[:8]), "val": uploads("dog", PHOTOS[8:12])}
    assert len(prepared(write_coco(tmp_path / "source", splits)).split("train")) == 8


def test_photos_that_differ_only_in_their_tint_are_no_copies(tmp_path):
    def tinted(number):
        pixels = np.full((96, 128, 3), (60 + 6 * number, 90, 90), np.uint8)
        pixels[30:60, 30:60] = 250
        return Photo(f"{number}.jpg", [("cat", 30, 30, 60, 60)], (128, 96), encode(pixels))

    splits = {"train": list(map(tinted, range(6))), "val": list(map(tinted, range(6, 9)))}
    assert len(prepared(write_coco(tmp_path / "source", splits)).split("train")) == 6


@pytest.mark.parametrize("others", ["val: images/train", "val: images/val", "val: images/val\ntest: images/train"])
def test_a_split_that_is_the_training_set_again_counts_as_none(tmp_path, others):
    alone = prepared(write_yolo(tmp_path / "alone", {"train": PHOTOS[:40]}))
    root = write_yolo(tmp_path / "source", {"train": PHOTOS[:40], "val": PHOTOS[:40] if "/val" in others else []})
    put(root / "data.yaml", f"train: images/train\n{others}\nnames: [cat, dog]\n")
    dataset = prepared(root)
    assert boxes_of(dataset) == boxes_of(alone)
    assert "val split is its training set again" in notices(dataset)[0]


def test_a_file_that_changes_between_the_two_passes_is_not_stored_with_anothers_identity(tmp_path):
    source = write_yolo(tmp_path / "source", {"train": PHOTOS[:2], "val": PHOTOS[2:3]})

    def swap(done, total):
        put(source / "images/train/0.jpg", PHOTOS[9].content)

    with pytest.raises(OxherdError, match=r"0\.jpg changed while it was being read"):
        prepare(str(source), str(tmp_path / "out"), progress=swap)

"""One rule says when two names are one class, for a dataset and for a model."""

import pytest

from oxherd.data.class_names import match_classes
from oxherd.errors import OxherdError
from tests.data.builders import (
    TWO_SPLITS,
    WRITERS,
    Photo,
    all_boxes,
    boxes_of,
    expected,
    prepared,
    problems,
    put,
    put_yolo,
    write_yolo,
)

SAME = [
    ("White Pawn", "white-pawn"),
    ("HotDog", "hot_dog"),
    ("RBC", "rbc"),
    ("T-shirt", "t-shirt"),
    ("Type A", "type-a"),
    ("B+ cell", "b+_cell"),
    ("Size 1-2", "size_1_2"),
]
DIFFERENT = [
    ("A", "a"),
    ("letter_K", "letter_k"),
    ("B", "B-"),
    ("B+", "B-"),
    ("A blood", "A- blood"),
    ("1-2", "12"),
    ("-1", "1"),
    ("below -5", "below 5"),
    ("-", "_"),
]


def with_classes(tmp_path, write, names):
    photo = Photo("a.jpg", [(name, 1 + 3 * index, 1, 3 + 3 * index, 9) for index, name in enumerate(names)])
    return prepared(write(tmp_path / "source", {"val": [photo]}, names))


@pytest.mark.parametrize(("first", "second"), SAME + DIFFERENT)
def test_a_models_name_matches_other_spellings_and_no_other_name(first, second):
    matches = {0: 0} if (first, second) in SAME else {}
    assert match_classes([first], [second]) == match_classes([second], [first]) == matches


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_spellings_of_one_name_become_one_class_and_are_reported(tmp_path, write):
    dataset = with_classes(tmp_path, write, [name for pair in SAME for name in pair])
    assert sorted(dataset.classes) == sorted(first for first, _ in SAME)
    assert [box[0] for box in all_boxes(dataset)["a.jpg"]] == [first for first, _ in SAME for _ in range(2)]
    assert problems(dataset) == {"similar_class_names": len(SAME)}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_names_that_really_differ_stay_apart(tmp_path, write):
    names = sorted({name for pair in DIFFERENT for name in pair})
    dataset = with_classes(tmp_path, write, names)
    assert (list(dataset.classes), problems(dataset)) == (names, {})


def test_two_spellings_in_a_model_share_one_class_and_an_exact_name_wins():
    both = ["White Pawn", "white-pawn"]
    assert match_classes(both, ["king", "white-pawn"]) == {0: 1, 1: 1}
    assert match_classes(both[::-1], both) == {0: 1, 1: 0}
    assert match_classes(["Letter A", "Letter a"], ["letter_a", "letter_A"]) == {0: 1, 1: 0}


def test_a_folder_without_a_class_list_is_refused_if_the_lists_around_it_disagree(tmp_path):
    root = tmp_path / "source"
    for split, items in TWO_SPLITS.items():
        put_yolo(root / split, root / split, items)
    put(root / "train/classes.txt", "cat\ndog")
    put(root / "old.names", "dog\ncat")
    with pytest.raises(OxherdError, match=r"old\.names and .*train/classes\.txt number the classes differently"):
        prepared(root)
    put(root / "val/classes.txt", "cat\ndog")
    assert boxes_of(prepared(root)) == expected(TWO_SPLITS)
    (root / "val/classes.txt").unlink()
    put(root / "old.names", "cat\ndog\nbird")
    assert boxes_of(prepared(root)) == expected(TWO_SPLITS)


def test_a_class_list_that_contradicts_the_yaml_file_is_named(tmp_path):
    root = write_yolo(tmp_path / "source", TWO_SPLITS)
    put(root / "labels/classes.txt", "dog\ncat")
    assert "labels/classes.txt numbers the classes differently from data.yaml" in prepared(root).manifest.notes[0]

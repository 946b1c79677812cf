"""Which split the name of a file or a folder stands for, if any."""

import re
from collections.abc import Iterable

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset", "minitrain"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "minival", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
# These also name things: train_station, test_tube, valid_ticket.
_EVERYDAY_WORDS = {"train", "training", "test", "testing", "valid", "validate", "eval"}
# Folders named for the kind of file in them. Without these, a label's path and its image's path are the same.
_KIND_FOLDER = re.compile(r"(jpeg)?images?|imgs?|labels?|annotations?|annots?|anns?|xmls?|txts?|\.{0,2}")
# Words that say nothing of a name's subject, so that obj_Validation_data and test-dev are as plain as `val`.
_FILLER = re.compile(
    rf"{_KIND_FOLDER.pattern}|photos?|obj|data(set)?|(sub)?set|split|instances|coco|json"
    r"|small|mini|full|dev|final|part|batch|v"
)


def is_kind_folder(name: str) -> bool:
    return bool(_KIND_FOLDER.fullmatch(name.lower()))


def whole_split(name: str) -> str | None:
    return _SPLIT_WORDS.get(name.lower().rstrip("0123456789_-"))


def split_in(name: str) -> str | None:
    """`instances_val2017`, `obj_Train_data` and `trainImages` each mention a split; `interval` does not."""
    splits = [_SPLIT_WORDS[word] for word in _words(name) if word in _SPLIT_WORDS]
    if splits[-2:] == ["train", "val"]:
        return "train"
    return splits[-1] if splits else None


def bare_split(name: str) -> str | None:
    """Of a name that says nothing else: `val2017` or `val_images`, but not `test_tube`."""
    return whole_split(name) or (None if _subject(name) else split_in(name))


def final_split(name: str) -> str | None:
    """Of a name that ends in one, such as `pets_test`."""
    words = _words(name)
    return split_in(name) if words and words[-1] in _SPLIT_WORDS else None


def splits_among(names: Iterable[str]) -> dict[str, str | None]:
    """Of names that stand side by side. `test_tube` is a split only if the others show that they are splits."""
    mentioned = {name: split_in(name) for name in names}
    are_splits = {"train", "val"} <= set(mentioned.values()) or "train" in map(bare_split, mentioned)
    by_subject: dict[tuple[str, ...], set[str | None]] = {}
    for name, split in mentioned.items():
        by_subject.setdefault(_subject(name), set()).add(split)

    def is_split(name: str) -> bool:
        if are_splits or bare_split(name) or _EVERYDAY_WORDS.isdisjoint(_words(name)):
            return True
        others = by_subject[_subject(name)] - {mentioned[name]}
        # pets_test beside pets_train or beside pets, but not test_tube beside tube
        return any(others) or bool(others and final_split(name))

    return {name: split if is_split(name) else None for name, split in mentioned.items()}


def _words(name: str) -> list[str]:
    words = map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    return [word for word in words if not _FILLER.fullmatch(word)]


def _subject(name: str) -> tuple[str, ...]:
    return tuple(word for word in _words(name) if word not in _SPLIT_WORDS)

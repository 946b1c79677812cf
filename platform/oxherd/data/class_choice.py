"""One list of classes for several sources, after `--rename` and `--classes`."""

from collections.abc import Sequence
from difflib import get_close_matches
from itertools import chain
from typing import NamedTuple

from oxherd.config.class_options import ClassChoice
from oxherd.data.class_names import ClassNames, normalised_spelling
from oxherd.data.store.manifest import DROPPED
from oxherd.errors import OxherdError
from oxherd.text import printable

MOST_NAMES_SHOWN = 20

Declared = Sequence[Sequence[str]]  # the classes of each source


class CommonClasses(NamedTuple):
    names: list[str]
    labels: list[list[int]]  # for each class of each source, its index in `names` or DROPPED


def common_classes(declared: Declared, choice: ClassChoice) -> CommonClasses:
    """In the order of `--classes`, or else as they first appear, so that a later batch adds its own at the end."""
    for old, _ in choice.renamings:
        _require_class(old, list(chain(*declared)), "--rename")
    new_names = [renamed(names, choice) for names in declared]
    for name in choice.classes or ():
        _require_class(name, list(chain(*new_names)), "--classes", " after --rename" if choice.rename else "")
    common = ClassNames()
    for name in choice.classes or chain(*new_names):
        if common.find(name) is None:
            common.append(normalised_spelling(name))
    labels = [[DROPPED if (label := common.find(name)) is None else label for name in names] for names in new_names]
    return CommonClasses(common.names, labels)


def renamed(names: Sequence[str], choice: ClassChoice) -> list[str]:
    """Each is renamed once, so that two classes can swap their names."""
    olds, news = ClassNames(), list[str]()
    for old, new in choice.renamings:
        if (index := olds.find(old)) is not None and news[index] != new:
            raise OxherdError(f"--rename gives {old!r} two names, {news[index]!r} and {new!r}. Keep one.")
        olds.append(old)
        news.append(new)
    return [name if (index := olds.find(name)) is None else news[index] for name in names]


def fitted_to(choice: ClassChoice, declared: Declared) -> ClassChoice:
    """The part of a model's choice that applies to these sources, which may not be those that it was trained on."""
    own = ClassNames(chain(*declared))
    choice = ClassChoice(
        classes=choice.classes,
        rename=tuple("=".join(pair) for pair in choice.renamings if own.find(pair[0]) is not None),
    )
    present = ClassNames(renamed(own.names, choice))
    kept = tuple(name for name in choice.classes or () if present.find(name) is not None)
    return ClassChoice(classes=kept or None, rename=choice.rename)


def renamings_for_data(choice: ClassChoice, declared: Declared, model_classes: Sequence[str]) -> tuple[str, ...] | None:
    """Without those of a class that only a model still has, as after its name was corrected in the labelling tool."""
    own, models = ClassNames(chain(*declared)), ClassNames(model_classes)
    pairs = [pair for pair in choice.renamings if own.find(pair[0]) is not None or models.find(pair[0]) is None]
    return tuple(map("=".join, pairs)) or None


def choice_of_both(first: ClassChoice | None, second: ClassChoice | None) -> ClassChoice:
    """For scoring two models alike. It keeps what either keeps, and where they rename one class, `second` decides."""
    first, second = first or ClassChoice(), second or ClassChoice()
    decided = ClassNames(old for old, _ in second.renamings)
    others = ["=".join(pair) for pair in first.renamings if decided.find(pair[0]) is None]
    kept = (*second.classes, *renamed(first.classes, second)) if first.classes and second.classes else None
    return ClassChoice(classes=kept, rename=(*(second.rename or ()), *others))


def _require_class(name: str, names: list[str], flag: str, when: str = "") -> None:
    if ClassNames(names).find(name) is None:
        distinct = list(dict.fromkeys(names))
        shown = ", ".join(distinct[:MOST_NAMES_SHOWN]) + (", ..." if len(distinct) > MOST_NAMES_SHOWN else "")
        guess = "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, distinct, 1))
        raise OxherdError(printable(f"{flag} names {name!r}, but the data's classes{when} are: {shown}.{guess}"))

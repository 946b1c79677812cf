"""A flag for every setting. Values stay text, and are checked by the same code as those from YAML or Python."""

import argparse
import re
from collections import ChainMap, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from oxherd.config.command_options import Backend
from oxherd.config.group import Group, Several
from oxherd.config.keys import SHORT_KEYS, Settings, fields, flag_for
from oxherd.errors import OxherdError

VALUELESS = ("-h", "--help", "--version", "--json", "--verbose")
TRUTH_VALUES = ("true", "false", "yes", "no", "on", "off", "1", "0")
SHORT_FLAGS = {"dataset.format": ["--format"]} | {key: [flag_for(short)] for short, key in SHORT_KEYS.items()}
COMMON = (
    *("data", "out", "trials", "space", "confirm", "model", "weights", "image_size", "epochs", "batch_size", "workers"),
    *("minutes", "latency_ms", "pick"),
    *("name", "register", "split", "score_threshold", "annotate", "format", "nms", "int8", "force", "port"),
    *("min_gain", "max_class_drop"),
    "storage",
)
HINTS = {
    **dict.fromkeys(("data", "out", "storage"), "PATH"),
    **dict.fromkeys(("name", "register", "experiment"), "NAME"),
    **dict.fromkeys(("pixel_range", "dataset.pixel_range"), "LOW:HIGH"),
    **{"dataset.classes": "A,B,...", "dataset.rename": "OLD=NEW"},
    **{"class_names": "A,B,...", "images": "PATH", "dataset.images": "PATH"},
    **{"weights": "MODEL", "space": "FILE", "batch_size": "N|auto", "weights_mirror": "URL"},
    **{"plot": "FILE", "backend": "|".join(get_args(Backend))},
    "augment.custom": "FILE.py:FUNCTION",
}
TYPE_HINTS = {"bool": "true|false", "int": "N", "float": "X"}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # Leaving out what was not given is how a recipe knows which settings are the user's.
        super().__init__(
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
            add_help=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **options,
        )
        self.switches: set[str] = set()  # the flags that need no value, of every command
        self.lists: dict[str, set[str]] = {}  # the flags that take several values, by command
        self.operands: dict[str, int] = {}  # how many words that are not flags a command needs, after its first

    def error(self, message: str) -> NoReturn:
        raise OxherdError(f"{message}. See `{self.prog} --help`.")


def add_settings(parser: Parser, *schemas: type[Group]) -> tuple[Any, Any]:
    """The common flags come first, then the rest, then each group's. Returns the first two sections."""
    settings = list(ChainMap(*(dict(fields(schema)) for schema in schemas)).items())  # the first schema's key stands
    flags = {flag_for(key) for key, _ in settings}
    sections = {title: parser.add_argument_group(title) for title in ("common flags", "more flags")}
    for key, field in sorted(settings, key=lambda entry: COMMON.index(entry[0]) if entry[0] in COMMON else len(COMMON)):
        title = key.rpartition(".")[0] or ("common flags" if key in COMMON else "more flags")
        if title not in sections:
            sections[title] = parser.add_argument_group(title)
        sections[title].add_argument(
            flag_for(key),
            *(flag for flag in SHORT_FLAGS.get(key, []) if flag not in flags),
            dest=key,
            metavar=value_hint(key, field),
            required=field.is_required(),
            help=_help(key, field),
            nargs="?" if is_switch(field) else "+" if is_list(field) else None,
            action="extend" if is_list(field) else "store",
        )
    return sections["common flags"], sections["more flags"]


def is_switch(field: FieldInfo) -> bool:
    return field.annotation in (bool, bool | None)


def is_list(field: FieldInfo) -> bool:
    return any(isinstance(mark, Several) for mark in field.metadata)


def split_arguments(parser: Parser, arguments: Sequence[str]) -> Settings:
    """A flag that argparse does not know becomes a setting too, so that a typo gets the validator's suggestion."""
    lists, operands = parser.lists.get(arguments[0], set()), parser.operands.get(arguments[0], 0)
    words = list(_with_values_attached(arguments, parser.switches, lists))
    known, leftovers = parser.parse_known_args(_with_enough_operands(words, operands))
    settings = vars(known)
    for word in leftovers:
        flag, has_value, value = word.partition("=")
        if not flag.startswith("-") and "input" in settings and not has_value:
            settings["input"].append(word)  # argparse takes only one unbroken run of them
            continue
        if not flag.startswith("-"):
            advice = (
                f"Write it as --{flag} {value}" if has_value else "A flag takes one value, and a value needs its flag"
            )
            raise OxherdError(f"Unexpected argument {word}. {advice}.")
        if (key := flag.lstrip("-").replace("-", "_")) in settings:
            raise OxherdError(f"There is no flag {flag} here. --help shows the usage.")
        settings[key] = value if has_value else "true"
    return settings


def _with_values_attached(arguments: Sequence[str], switches: set[str], lists: set[str]) -> Iterator[str]:
    """As `--flag=value`. Otherwise argparse takes an input for a switch's value, and a typo's value for an input."""
    words = deque(arguments)
    while words and words[0] != "--":
        word = words.popleft()
        if not re.match(r"--?[A-Za-z]", word) or word in VALUELESS:
            yield word
            continue
        flag, has_value, value = word.partition("=")
        flag, following = flag.replace("_", "-"), words[0] if words and not words[0].startswith("--") else None
        if has_value:
            yield f"{flag}={value}"
        elif flag in switches and str(following).lower() not in TRUTH_VALUES:
            yield f"{flag}=true"
        else:
            yield flag if following is None else f"{flag}={words.popleft()}"
        while flag in lists and words and _is_another_value(words[0], flag):
            yield f"{flag}={words.popleft()}"
    yield from words


def _is_another_value(word: str, flag: str) -> bool:
    """`epochs=3` is how other trainers take a setting, and gets advice of its own."""
    is_a_setting = re.match(r"[\w.-]+=", word) and not flag.endswith("rename") and not Path(word).exists()
    return not word.startswith("-") and not is_a_setting


def _with_enough_operands(words: list[str], operands: int) -> list[str]:
    """In `evaluate --data pets MODEL`, the list's last value is the model."""
    missing = operands - sum(not word.startswith("-") for word in words[1:])
    for index in reversed(range(1, len(words))):
        flag, has_value, value = words[index].partition("=")
        if missing > 0 and has_value and words[index - 1].startswith(f"{flag}="):
            words[index], missing = value, missing - 1
    return words


def value_hint(key: str, field: FieldInfo) -> str:
    if key in HINTS:
        return HINTS[key]
    if key == "image_size" and field.default is None:
        return "N|WxH"
    if get_origin(field.annotation) is Literal:
        return "|".join(get_args(field.annotation))
    words = str(field.annotation)
    return next((hint for name, hint in TYPE_HINTS.items() if name in words), "TEXT")


def _help(key: str, field: FieldInfo) -> str:
    has_default = not field.is_required() and field.default_factory is None and field.default is not None
    has_default &= key != "image_size"  # which follows from the data
    return f"{field.description}{f' [{field.default}]' if has_default else ''}".replace("%", "%%")

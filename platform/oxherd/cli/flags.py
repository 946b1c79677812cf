"""A flag for every setting. Values stay text, and are checked by the same code as those from YAML or Python."""

import argparse
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from oxherd.config.group import Group
from oxherd.config.keys import Settings, fields
from oxherd.errors import OxherdError

SHORT_FLAGS = {"dataset.format": ["--format"]}
COMMON = (
    *("data", "out", "trials", "space", "confirm", "model", "weights", "image_size", "epochs", "batch_size", "workers"),
    *("name", "register", "split", "score_threshold", "annotate", "format", "nms", "force", "port", "storage"),
)
HINTS = {
    **dict.fromkeys(("data", "out", "storage"), "PATH"),
    **dict.fromkeys(("name", "register", "experiment"), "NAME"),
    **{"weights": "MODEL", "space": "FILE", "batch_size": "N|auto", "weights_mirror": "URL"},
}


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

    def error(self, message: str) -> NoReturn:
        raise OxherdError(f"{message}. See `{self.prog} --help`.")


def add_settings(parser: Parser, *schemas: type[Group]) -> tuple[Any, Any]:
    """The common flags come first, then the rest, then each group's. Returns the first two sections."""
    settings = [entry for schema in schemas for entry in fields(schema)]
    sections = {title: parser.add_argument_group(title) for title in ("common flags", "more flags")}
    for key, field in sorted(settings, key=lambda entry: COMMON.index(entry[0]) if entry[0] in COMMON else len(COMMON)):
        title = key.rpartition(".")[0] or ("common flags" if key in COMMON else "more flags")
        if title not in sections:
            sections[title] = parser.add_argument_group(title)
        sections[title].add_argument(
            f"--{key.replace('_', '-')}",
            *SHORT_FLAGS.get(key, []),
            dest=key,
            metavar=value_hint(key, field),
            required=field.is_required(),
            help=_help(field),
            **({"nargs": "?", "const": "true"} if field.annotation is bool else {}),
        )
    return sections["common flags"], sections["more flags"]


def split_arguments(parser: Parser, arguments: Sequence[str]) -> Settings:
    """Flags that argparse does not know become settings too: `--batch_size` works, and a typo gets a suggestion."""
    known, leftovers = parser.parse_known_args(arguments)
    settings = vars(known)
    while leftovers:
        word = leftovers.pop(0)
        if not word.startswith("--"):
            example = f"--{word.replace('=', ' ', 1)}" if "=" in word else "--data PATH"
            raise OxherdError(f"Unexpected argument {word}. Settings are given as flags, such as {example}.")
        key, has_value, value = word[2:].partition("=")
        if not has_value:
            value = leftovers.pop(0) if leftovers and not leftovers[0].startswith("--") else "true"
        settings[key.replace("-", "_")] = value
    return settings


def value_hint(key: str, field: FieldInfo) -> str:
    if key in HINTS:
        return HINTS[key]
    if get_origin(field.annotation) is Literal:
        return "|".join(get_args(field.annotation))
    words = str(field.annotation)
    return "true|false" if "bool" in words else "N" if "int" in words else "X" if "float" in words else "TEXT"


def _help(field: FieldInfo) -> str:
    has_default = not field.is_required() and field.default_factory is None and field.default is not None
    return f"{field.description}{f' [{field.default}]' if has_default else ''}".replace("%", "%%")

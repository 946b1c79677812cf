"""A flag for every setting. Values stay text, and are checked by the same code as those from YAML or Python."""

import argparse
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from oxherd.config.group import Group
from oxherd.config.keys import Settings, fields
from oxherd.errors import OxherdError

SHORT_FLAGS = {"dataset.format": ["--format"]}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # Leaving out what was not given is how a recipe knows which settings are the user's.
        super().__init__(
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **options,
        )

    def error(self, message: str) -> NoReturn:
        raise OxherdError(f"{message}. See `{self.prog} --help`.")


def add_settings(parser: Parser, schema: type[Group]) -> None:
    sections: dict[str, Any] = {"": parser}
    for key, field in fields(schema):
        group = key.rpartition(".")[0]
        if group not in sections:
            sections[group] = parser.add_argument_group(group)
        sections[group].add_argument(
            f"--{key.replace('_', '-')}",
            *SHORT_FLAGS.get(key, []),
            dest=key,
            metavar=value_hint(field),
            required=field.is_required(),
            help=_help(field),
            **({"nargs": "?", "const": "true"} if field.annotation is bool else {}),
        )


def split_arguments(parser: Parser, arguments: Sequence[str] | None) -> Settings:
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


def value_hint(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return "|".join(get_args(field.annotation))
    words = str(field.annotation)
    return "true|false" if "bool" in words else "N" if "int" in words else "X" if "float" in words else "TEXT"


def _help(field: FieldInfo) -> str:
    has_default = not field.is_required() and field.default_factory is None and field.default is not None
    return f"{field.description}{f' [{field.default}]' if has_default else ''}".replace("%", "%%")

"""Users' text in the descriptions that MLflow renders as GitHub's Markdown."""

import re

from oxherd.text import printable

# Beyond plain Markdown, that makes links of @name and www.name, emoji of :name:, and one character of three dots.
_MARKUP = re.compile(r"[\\`*\[\]<>&~|@]|:(?! )|(?<=www)\.|\.(?=\.)|(?<![^\W_])_|_(?![^\W_])", re.IGNORECASE)


def as_markdown(text: str) -> str:
    """For the inside of a line."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", printable(text))


def as_python(text: str) -> str:
    """A string literal for a code block. MLflow's renderer looks for HTML tags even there."""
    return repr(text).replace("<", r"\x3c")

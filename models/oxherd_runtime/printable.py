"""Text from a file, such as a name, made safe to show."""

import unicodedata

_JOINERS = "\u200c\u200d"  # part of the spelling of Persian and Indic words, and of emoji


def printable(text: str) -> str:
    """Control characters, such as a terminal's escape codes, are spelt out rather than obeyed."""
    return text if text.isprintable() else "".join(char if _is_text(char) else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    """The same for a whole message, whose line breaks stay."""
    return "\n".join(map(printable, text.split("\n")))


def _is_text(char: str) -> bool:
    return char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs"  # a space of any width

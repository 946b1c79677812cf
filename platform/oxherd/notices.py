"""Telling the user something from below the terminal. The `oxherd` logger carries it, and the console shows it."""

import logging

from oxherd.text import printable_lines

LOGGER = logging.getLogger("oxherd")


def notify(text: str) -> None:
    LOGGER.warning("%s", printable_lines(text))


def is_verbose() -> bool:
    """Whether the libraries underneath may speak: under `--verbose`, or once the logger is set to DEBUG."""
    return LOGGER.isEnabledFor(logging.DEBUG)

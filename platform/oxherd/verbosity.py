"""Whether the libraries underneath may speak."""

import logging


def is_verbose() -> bool:
    """True under `--verbose`, or in Python once the `oxherd` logger is set to DEBUG."""
    return logging.getLogger("oxherd").isEnabledFor(logging.DEBUG)

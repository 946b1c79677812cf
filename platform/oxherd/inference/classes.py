"""Relating a model's classes to a dataset's."""

import re
from collections.abc import Sequence


def match_classes(wanted: Sequence[str], known: Sequence[str]) -> dict[int, int]:
    """Index in `wanted` -> index in `known`. Failing an exact match, case and word separators do not count."""
    exact = {name: index for index, name in enumerate(known)}
    loose = {_loosely(name): index for name, index in exact.items() if name not in wanted}
    matches = {index: exact.get(name, loose.get(_loosely(name))) for index, name in enumerate(wanted)}
    return {index: match for index, match in matches.items() if match is not None}


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())

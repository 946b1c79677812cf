"""Reading the JSON files that carry a `format_version`."""

import json
from collections.abc import Callable
from typing import Any

from oxherd_runtime.errors import OxherdError


def read_versioned[T](
    make: Callable[[dict[str, Any]], T], newest: int, text: str | bytes, source: object, remedy: str
) -> T:
    """`make` takes the fields, and raises a ValueError or a TypeError that names a wrong one."""
    try:
        fields = json.loads(text)
        if (version := fields["format_version"]) > newest:
            raise OxherdError(f"{source} was saved by a newer Oxherd, in format version {version}. Upgrade Oxherd.")
    except (ValueError, KeyError, TypeError) as error:
        raise OxherdError(f"{source} is damaged. {remedy}") from error
    try:
        return make(fields)
    except (ValueError, TypeError) as error:
        raise OxherdError(f"{source} is damaged ({error}). {remedy}") from error

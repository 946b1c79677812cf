"""Reading the JSON files that carry a `format_version`."""

import json

from pydantic import BaseModel, ValidationError

from oxherd.errors import OxherdError
from oxherd.storage.locations import Location


def parse_versioned[T: BaseModel](kind: type[T], text: str | bytes, source: Location, remedy: str) -> T:
    """The newest version that can be read is the default of the kind's `format_version`."""
    try:
        fields = json.loads(text)
        if (version := fields["format_version"]) > kind.model_fields["format_version"].default:
            raise OxherdError(f"{source} was saved by a newer Oxherd, in format version {version}. Upgrade Oxherd.")
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(map(str, (*first["loc"], first["msg"])))
        raise OxherdError(f"{source} is damaged ({cause}). {remedy}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise OxherdError(f"{source} is damaged. {remedy}") from error

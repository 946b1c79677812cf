"""A JSON file that carries a `format_version`, as a pydantic model."""

from typing import Any

from pydantic import BaseModel, ValidationError

from oxherd_runtime.versioned import read_versioned


def parse_versioned[T: BaseModel](kind: type[T], text: str | bytes, source: object, remedy: str) -> T:
    """The newest version that can be read is the default of the kind's `format_version`."""

    def validated(fields: dict[str, Any]) -> T:
        try:
            return kind.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(": ".join(map(str, (*first["loc"], first["msg"])))) from error

    return read_versioned(validated, kind.model_fields["format_version"].default, text, source, remedy)

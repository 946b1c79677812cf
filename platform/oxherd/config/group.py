"""What every group of settings has in common."""

import os
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


PathText = Annotated[str, BeforeValidator(_path_as_text)]
Location = Annotated[PathText, Field(min_length=1)]
Probability = Annotated[float, Field(ge=0, le=1)]


def _as_pair(value: Any) -> Any:
    pair = value.strip("[]() ").replace(",", ":").split(":") if isinstance(value, str) else value
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise ValueError("give LOW:HIGH, such as 0:4095")
    return pair


def _as_rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("LOW must be below HIGH")
    return pair


PixelRange = Annotated[tuple[float, float], BeforeValidator(_as_pair), AfterValidator(_as_rising)]
"""The values of a deep image that become 0 and 255."""


def _as_several(value: Any) -> list[Any]:
    """A tuple of two numbers is one value: a width and a height."""
    is_pair = isinstance(value, tuple) and len(value) == 2 and all(isinstance(item, int) for item in value)
    if isinstance(value, list | tuple | range) and not is_pair:
        return [part for item in value for part in _as_several(item)]
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else [value]


@dataclass(frozen=True)
class Several(BeforeValidator):
    """Marks a list whose flag takes one or more values. A single value, or text with commas, will do for it."""

    func: Any = _as_several


class Group(BaseModel):
    """The docstring under each field is its `--help` text and its row in the settings reference."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, serialize_by_alias=True
    )

"""What every group of settings has in common."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


PathText = Annotated[str, BeforeValidator(_path_as_text)]
Location = Annotated[PathText, Field(min_length=1)]
Probability = Annotated[float, Field(ge=0, le=1)]


def _as_tile(side: int) -> int:
    if side and side < 64:
        raise ValueError("give a side of at least 64 pixels, or 0 for whole images")
    return side


TileSide = Annotated[int, AfterValidator(_as_tile)]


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


def _as_one_or_several(value: Any) -> Any:
    """A path may hold a comma, so it is never split."""
    several = [_path_as_text(item) for item in (value if isinstance(value, list | tuple) else [value])]
    if value is not None and not (several and all(isinstance(item, str) and item for item in several)):
        raise ValueError("give the location of a dataset, or a list of them")
    return several[0] if len(several) == 1 else tuple(several)


SEVERAL_SOURCES = Several(_as_one_or_several)
Sources = str | tuple[str, ...]
"""One dataset, or several that are used as one. A field of this type needs the mark SEVERAL_SOURCES."""
Data = str | PurePath | Sequence[str | PurePath]
"""The same, as a function takes it."""


def each_of(data: Sources) -> tuple[str, ...]:
    return (data,) if isinstance(data, str) else data


def title_of(data: Sources) -> str:
    return " + ".join(PurePath(source).name or source for source in each_of(data))


def _as_list(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


Names = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_as_list)]


class Group(BaseModel):
    """The docstring under each field is its `--help` text and its row in the settings reference."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, serialize_by_alias=True
    )

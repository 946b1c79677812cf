"""All that it takes to get a model's answers right. Training, scoring and every backend read this one description.

These are plain dataclasses, because importing pydantic would add an eighth to the runtime's memory.
"""

import math
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Literal, NamedTuple, Self, get_args

from oxherd_runtime.errors import OxherdError
from oxherd_runtime.images.decoding import GREY
from oxherd_runtime.images.pixel_range import Range
from oxherd_runtime.images.resizing import BILINEAR, Resize
from oxherd_runtime.versioned import read_versioned

FORMAT_VERSION = 3
FORMAT_WITHOUT_TILES = 2  # which such a model is still stored in, so that older runtimes refuse only those with tiles
SMALLEST_TILE = 64
INFO_KEY = "oxherd"  # where an exported file keeps what model.json holds
DEFAULT_THRESHOLD = 0.3
COPY_AGAIN = "Copy the model again."


class Shape(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    def side_for(self, width: int, height: int) -> int:
        """The length of an image's longer side, once it is as large as fits in this shape."""
        longer = max(width, height)
        # Up, because the shorter side is then rounded down.
        return min(math.ceil(self.width * longer / width), math.ceil(self.height * longer / height))


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The defaults are Megvii's. It is all spelt out for those who run the weights without this package."""

    channels: Literal["BGR"] = "BGR"
    pixel_range: tuple[Literal[0], Literal[255]] = (0, 255)
    resize: Resize = BILINEAR
    pad_value: Literal[114] = GREY
    deep_range: Range | None = None
    """The values of a 16-bit or float image that become 0 and 255. Without it, each goes by its own bit depth."""

    def __post_init__(self) -> None:
        if (self.channels, self.pixel_range, self.pad_value) != ("BGR", (0, 255), GREY):
            raise ValueError(f"the input must be BGR from 0 to 255, padded with {GREY}")
        if self.resize not in get_args(Resize):
            raise ValueError(f"the resize {self.resize!r} is unknown")
        if (ends := self.deep_range) is not None and not (len(ends) == 2 and -math.inf < ends[0] < ends[1] < math.inf):
            raise ValueError("the low end of the range must be below the high end")


@dataclass(frozen=True, kw_only=True)
class Tiles:
    """Of a model that was trained on tiles, and so searches every image in them."""

    side: int  # the longer one, in the image's pixels. A tile has the proportions of the input
    usual_image: tuple[int, int]  # width and height, in training. The latency depends on it

    def __post_init__(self) -> None:
        if not isinstance(self.side, int) or self.side < SMALLEST_TILE:
            raise ValueError(f"a tile's side cannot be {self.side!r}: it is at least {SMALLEST_TILE} pixels")
        if min(Shape(*self.usual_image)) < 1:
            raise ValueError(f"usual_image cannot be {self.usual_image}")


@dataclass(frozen=True, kw_only=True)
class Description:
    """The part of `model.json` that running a model needs."""

    classes: tuple[str, ...]
    image_size: int  # the input's longer side
    input_size: tuple[int, int] | None = None  # width and height. Without it, as in format 1, the input is square
    preprocessing: Preprocessing = Preprocessing()
    tiles: Tiles | None = None
    score_threshold: float = DEFAULT_THRESHOLD  # after training, the one with the best F1
    nms_iou: float = 0.65
    nms_across_classes: bool = False
    average_boxes: bool = False  # each box that NMS keeps becomes a mean of those that overlap it
    precision: Literal["float32", "int8"] = "float32"

    def __post_init__(self) -> None:
        if not self.classes:
            raise ValueError("there are no classes")
        if max(self.shape) != self.image_size:
            raise ValueError(f"image_size {self.image_size} is not the longer side of input_size {self.shape}")
        if any(side <= 0 or side % 32 for side in self.shape):
            raise ValueError(f"image_size: each side of {self.shape} should be a positive multiple of 32")
        for key in ("score_threshold", "nms_iou"):
            if not (isinstance(value := getattr(self, key), Real) and 0 <= float(value) <= 1):
                raise ValueError(f"{key} cannot be {value!r}: it runs from 0 to 1")

    @classmethod
    def parse(cls, text: str | bytes, source: object) -> Self:
        """Older formats lack only fields that have defaults."""

        return read_versioned(cls._of_fields, FORMAT_VERSION, text, source, COPY_AGAIN)

    @classmethod
    def _of_fields(cls, stored: dict[str, Any]) -> Self:
        known = _fields_of(cls, stored)
        known["preprocessing"] = Preprocessing(**_fields_of(Preprocessing, stored.get("preprocessing", {})))
        if known.get("tiles") is not None:
            known["tiles"] = Tiles(**_fields_of(Tiles, known["tiles"]))
        return cls(**known)

    @property
    def tile(self) -> int:
        """0 if it sees images whole."""
        return self.tiles.side if self.tiles else 0

    @property
    def shape(self) -> Shape:
        """Of the network's input."""
        return Shape(*self.input_size or (self.image_size, self.image_size))

    def changes(
        self, shape: tuple[int, int] | None = None, pixel_range: Range | None = None, **settings: Any
    ) -> dict[str, Any]:
        """The fields that differ once these settings apply, checked. A setting of None stays as it is."""
        wanted = {key: value for key, value in settings.items() if value is not None}
        if shape and shape != self.shape:
            wanted |= {"image_size": max(shape), "input_size": tuple(shape)}
        try:
            if pixel_range is not None:
                wanted["preprocessing"] = replace(self.preprocessing, deep_range=tuple(pixel_range))  # type: ignore[arg-type]
            Description(**_fields_of(Description, vars(self)) | wanted)
        except (ValueError, TypeError) as error:
            raise OxherdError(f"A setting is not valid ({error}).") from None
        return {key: value for key, value in wanted.items() if value != getattr(self, key)}

    def changed(self, changes: dict[str, Any]) -> Self:
        return replace(self, **changes)


def _fields_of(kind: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Those that the dataclass has, with JSON's lists as tuples."""
    known = {field.name: values[field.name] for field in fields(kind) if field.name in values}
    return {key: tuple(value) if isinstance(value, list) else value for key, value in known.items()}

"""All that it takes to get a model's answers right. Training, scoring and every backend read this one description."""

import math
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from oxherd_runtime.errors import OxherdError
from oxherd_runtime.images.decoding import GREY
from oxherd_runtime.images.pixel_range import Range
from oxherd_runtime.images.resizing import BILINEAR, Resize
from oxherd_runtime.versioned import first_fault, parse_versioned

FORMAT_VERSION = 2
INFO_KEY = "oxherd"  # where an exported file keeps what model.json holds
DEFAULT_THRESHOLD = 0.3

Side = Annotated[int, Field(gt=0, multiple_of=32)]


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


class Preprocessing(BaseModel):
    """The defaults are Megvii's. It is all spelt out for those who run the weights without this package."""

    model_config = ConfigDict(allow_inf_nan=False)

    channels: Literal["BGR"] = "BGR"
    pixel_range: tuple[Literal[0], Literal[255]] = (0, 255)
    resize: Resize = BILINEAR
    pad_value: Literal[114] = GREY
    deep_range: Range | None = None
    """The values of a 16-bit or float image that become 0 and 255. Without it, each goes by its own bit depth."""

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.deep_range and self.deep_range[0] >= self.deep_range[1]:
            raise ValueError("the low end of the range must be below the high end")
        return self


class Description(BaseModel):
    """The part of `model.json` that running a model needs."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    classes: tuple[str, ...] = Field(min_length=1)
    image_size: Side  # the input's longer side
    input_size: tuple[Side, Side] | None = None  # width and height. Without it, as in format 1, the input is square
    preprocessing: Preprocessing = Preprocessing()
    score_threshold: float = Field(default=DEFAULT_THRESHOLD, ge=0, le=1)  # after training, the one with the best F1
    nms_iou: float = Field(default=0.65, ge=0, le=1)
    nms_across_classes: bool = False
    precision: Literal["float32", "int8"] = "float32"

    @classmethod
    def parse(cls, text: str | bytes, source: object) -> Self:
        """Format 1 lacks only fields that have defaults."""
        info = parse_versioned(cls, text, source, "Copy the model again.")
        return info.model_copy(update={"format_version": FORMAT_VERSION})

    @property
    def shape(self) -> Shape:
        """Of the network's input."""
        return Shape(*self.input_size or (self.image_size, self.image_size))

    def changes(
        self, shape: tuple[int, int] | None = None, pixel_range: Range | None = None, **fields: Any
    ) -> dict[str, Any]:
        """The fields that differ once these settings apply, checked. A setting of None stays as it is."""
        wanted = {key: value for key, value in fields.items() if value is not None}
        if shape and shape != self.shape:
            wanted |= {"image_size": max(shape), "input_size": shape}
        if pixel_range is not None:
            wanted["preprocessing"] = dict(self.preprocessing) | {"deep_range": pixel_range}
        try:
            changed = self.model_validate(dict(self) | wanted)
        except ValidationError as error:
            raise OxherdError(f"A setting is not valid ({first_fault(error)}).") from None
        return {key: getattr(changed, key) for key in wanted if getattr(changed, key) != getattr(self, key)}

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if max(self.shape) != self.image_size:
            raise ValueError(f"image_size {self.image_size} is not the longer side of input_size {self.shape}")
        return self

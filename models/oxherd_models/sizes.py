"""The six published sizes."""

from typing import Literal, NamedTuple

SizeName = Literal["nano", "tiny", "s", "m", "l", "x"]

STRIDES = (8, 16, 32)


class Size(NamedTuple):
    depth: float
    width: float
    image_size: int  # the side, in pixels, at which the published figures were measured
    depthwise: bool = False

    def channels(self, at_full_width: int) -> int:
        return int(at_full_width * self.width)

    @property
    def blocks(self) -> int:
        """Bottlenecks in an ordinary CSP layer."""
        return max(round(3 * self.depth), 1)


SIZES: dict[SizeName, Size] = {
    "nano": Size(0.33, 0.25, 416, depthwise=True),
    "tiny": Size(0.33, 0.375, 416),
    "s": Size(0.33, 0.5, 640),
    "m": Size(0.67, 0.75, 640),
    "l": Size(1.0, 1.0, 640),
    "x": Size(1.33, 1.25, 640),
}

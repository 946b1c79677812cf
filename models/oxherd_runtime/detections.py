"""What a prediction returns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oxherd_runtime.drawing import Pixels, colour_of, draw_boxes
from oxherd_runtime.errors import OxherdError
from oxherd_runtime.images.pixel_range import Range
from oxherd_runtime.images.sources import ImageSource, as_pixels

if TYPE_CHECKING:
    import supervision


@dataclass(frozen=True, eq=False)
class Detections:
    """One image's objects, the surest first."""

    boxes: NDArray[np.float32]  # [n, 4]: x1, y1, x2, y2 in the original's pixels
    scores: NDArray[np.float32]  # [n]
    class_indices: NDArray[np.int64]  # [n]
    classes: tuple[str, ...]  # all of the model's
    pixel_range: Range | None = None  # the model's, to draw on a deep image as the model saw it

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.class_indices]

    def select(self, which: NDArray[Any]) -> "Detections":
        """By a mask or by indices."""
        return replace(
            self, boxes=self.boxes[which], scores=self.scores[which], class_indices=self.class_indices[which]
        )

    def to_dict(self) -> dict[str, list[Any]]:
        """Ready for JSON."""
        boxes, scores = self.boxes.astype(float).round(3), self.scores.astype(float).round(7)
        return {"boxes": boxes.tolist(), "scores": scores.tolist(), "labels": self.labels}

    def draw(self, image: ImageSource) -> Image.Image:
        """A copy of the image that these were found in, with them drawn on it."""
        return Image.fromarray(self.draw_on(as_pixels(image, self.pixel_range).copy())[..., ::-1])

    def draw_on(self, pixels: Pixels) -> Pixels:
        """In place."""
        captions = (f"{label} {score:.2f}" for label, score in zip(self.labels, self.scores, strict=True))
        return draw_boxes(pixels, self.boxes, map(colour_of, self.class_indices), captions)

    def to_supervision(self) -> "supervision.Detections":
        try:
            import supervision
        except ImportError as error:
            raise OxherdError("This needs the supervision package: pip install supervision") from error
        names = np.array(self.labels, str)
        return supervision.Detections(
            self.boxes, confidence=self.scores, class_id=self.class_indices, data={"class_name": names}
        )

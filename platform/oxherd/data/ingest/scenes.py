"""What grouping needs to know of each image. A prepared dataset stores it, so `SCENE` is part of its format."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.copies import original_photo
from oxherd.data.images.identity import LUMA, THUMBNAIL, Identities
from oxherd.data.ingest.ground import GROUND, ground_of
from oxherd.data.ingest.similar_pictures import ARRANGEMENT_LENGTH, SIGNATURE_LENGTH, arrangement_of, signature_of

COARSE_SIDE = 5
LEAST_CONTRAST = 8  # grey levels. Without it, the noise in an empty frame would count as its scene

SCENE = np.dtype(
    [
        ("box_side", np.float32),  # the mean, as a share of the image
        ("label_sum", np.float32),
        ("coarse", np.float16, 3 * COARSE_SIDE**2),  # stays the same when the camera trembles or its exposure drifts
        ("signature", np.float16, SIGNATURE_LENGTH),
        ("arrangement", np.float16, ARRANGEMENT_LENGTH),
        ("grey", np.uint8, (THUMBNAIL, THUMBNAIL)),
        ("ground", GROUND),
    ]
)


def scene_of(thumbnail: NDArray[np.float32], boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One `SCENE`."""
    coarse = cv2.resize(thumbnail, (COARSE_SIDE, COARSE_SIDE), interpolation=cv2.INTER_AREA)
    coarse = (coarse - coarse.mean()).ravel() / (coarse.std(axis=(0, 1)).mean() + LEAST_CONTRAST)
    side = (boxes[:, 2:] - boxes[:, :2]).mean() if len(boxes) else 0
    grey = (thumbnail @ LUMA).round()
    looks = coarse, signature_of(thumbnail), arrangement_of(boxes)
    return np.array((side, labels.sum(), *looks, grey, ground_of(thumbnail, boxes)), SCENE)


class Frames(NamedTuple):
    """Each field has an entry for each image."""

    originals: list[str | None]  # the photo that Roboflow made it from
    identities: Identities
    scenes: np.ndarray
    boxes: list[np.ndarray]  # [n, 4], in shares of the image
    classes: list[frozenset[int]]  # those that it has a box to learn from

    @classmethod
    def named(
        cls,
        names: Sequence[str],
        identities: Identities,
        scenes: np.ndarray,
        boxes: Sequence[np.ndarray],
        classes: Sequence[frozenset[int]],
    ) -> "Frames":
        in_float32 = [own.astype(np.float32) for own in boxes]
        return cls(list(map(original_photo, names)), identities, scenes, in_float32, list(classes))

    @classmethod
    def joined(cls, parts: Sequence["Frames"]) -> "Frames":
        return cls(
            [original for part in parts for original in part.originals],
            np.concatenate([part.identities for part in parts]),
            np.concatenate([part.scenes for part in parts]),
            [boxes for part in parts for boxes in part.boxes],
            [classes for part in parts for classes in part.classes],
        )

    def take(self, rows: NDArray[np.int64]) -> "Frames":
        def some[T](entries: list[T]) -> list[T]:
            return [entries[row] for row in rows.tolist()]

        return Frames(
            some(self.originals), self.identities[rows], self.scenes[rows], some(self.boxes), some(self.classes)
        )

    def to_bytes(self) -> bytes:
        """Five .npy files in a row. The identities have a file of their own."""
        stream = io.BytesIO()
        for array in (
            np.array([original or "" for original in self.originals]),
            self.scenes,
            np.array([list(map(len, self.boxes)), list(map(len, self.classes))], np.int32),
            np.concatenate(self.boxes),
            np.array([label for classes in self.classes for label in sorted(classes)], np.int32),
        ):
            np.save(stream, array)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, identities: Identities) -> "Frames":
        stream = io.BytesIO(content)
        originals, scenes, counts, boxes, labels = (np.load(stream) for _ in range(5))
        box_ends, class_ends = counts.cumsum(1)[:, :-1]
        classes = [frozenset(own.tolist()) for own in np.split(labels, class_ends)]
        return cls(
            [name or None for name in originals.tolist()], identities, scenes, np.split(boxes, box_ends), classes
        )

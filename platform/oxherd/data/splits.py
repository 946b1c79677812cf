"""Settles which split each image is in, and holds out a validation split where the source has none."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from oxherd.config.dataset import DatasetConfig
from oxherd.data.annotations import CROWD, DIFFICULT, LABEL, LabelledImage

_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]{16,}\.\w+$")


def original_photo(name: str) -> str | None:
    """Roboflow names each augmented copy `PHOTO.rf.HASH.jpg`."""
    match = _ROBOFLOW_COPY.search(name) if ".rf." in name else None
    return match[1] if match else None


def hold_out(
    images: list[LabelledImage], digests: Mapping[str, bytes], settings: DatasetConfig
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Train and validation images. Copies of one photo stay together, and train keeps every class if it can.

    `digests` has, by path, the content hash of each image that may have an identical twin.
    """
    groups = sorted(_copies(images, digests), key=lambda group: shuffle_key(group[0].name, settings.split_seed))
    classes = [{label for image in group for label in _trainable_labels(image)} for group in groups]
    groups_with = Counter(label for labels in classes for label in labels)
    with_boxes = [index for index, labels in enumerate(classes) if labels]
    if len(with_boxes) < 2:
        return images, []
    wanted, held = max(round(settings.val_fraction * len(images)), 1), set[str]()

    def can_spare(index: int) -> bool:
        return all(groups_with[label] > 1 for label in classes[index])

    def hold(index: int) -> None:
        held.update(image.path for image in groups[index])
        groups_with.subtract(classes[index])

    # Validation needs boxes, so its first group has some, and is the smallest such if all are too large.
    candidates = list(filter(can_spare, with_boxes)) or with_boxes
    first = min(candidates, key=lambda index: max(len(groups[index]), wanted))
    hold(first)
    for index, group in enumerate(groups):
        if index != first and can_spare(index) and len(held) + len(group) / 2 <= wanted:
            hold(index)
    return [image for image in images if image.path not in held], [image for image in images if image.path in held]


def shuffle_key(name: str, seed: int) -> bytes:
    """Sorting by this shuffles, and adding images leaves the others in the same order."""
    return hashlib.sha256(f"{seed} {name}".encode()).digest()


def _trainable_labels(image: LabelledImage) -> list[float]:
    rows = image.rows
    is_ignored = (rows[:, CROWD] > 0) | (rows[:, DIFFICULT] > 0)
    has_area = (rows[:, 0] != rows[:, 2]) & (rows[:, 1] != rows[:, 3])
    return list(rows[has_area & ~is_ignored, LABEL])


def _copies(images: list[LabelledImage], digests: Mapping[str, bytes]) -> list[list[LabelledImage]]:
    """Groups joined by identical content or by Roboflow's name for the photo."""
    leader = list(range(len(images)))

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = index = leader[leader[index]]
        return index

    first_with: dict[str | bytes, int] = {}
    for index, image in enumerate(images):
        for key in (digests.get(image.path), original_photo(image.name)):
            if key:
                leader[find(index)] = find(first_with.setdefault(key, index))
    groups = defaultdict(list)
    for index, image in enumerate(images):
        groups[find(index)].append(image)
    return list(groups.values())

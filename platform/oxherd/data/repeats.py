"""Images that a source lists more than once."""

import numpy as np

from oxherd.data.annotations import Annotations, LabelledImage
from oxherd.data.layout import SPLITS
from oxherd.errors import OxherdError


def by_split(annotations: Annotations) -> dict[str, list[LabelledImage]]:
    """Each image once a split. Images that nothing assigns are for training."""
    assigned = {image.path for image in annotations.images if image.split}
    splits: dict[str, dict[str, LabelledImage]] = {split: {} for split in SPLITS}
    for image in annotations.images:
        if not image.split and image.path in assigned:  # a file of all the annotations, beside one for each split
            annotations.problems.add("repeated_image", image.name)
            continue
        first = splits[image.split or "train"].setdefault(image.path, image)
        if first is image:
            continue
        annotations.problems.add("repeated_image", image.name)
        if np.array_equal(first.rows, image.rows, equal_nan=True):
            continue
        if first.label_file != image.label_file:
            raise OxherdError(
                f"{first.label_file} and {image.label_file} give {image.name} different labels. "
                "Give the path of the annotation file to use, or move the other out of the dataset."
            )
        first.rows = np.concatenate([first.rows, image.rows])  # some converters write an image entry for each box
    return {split: list(images.values()) for split, images in splits.items() if images}

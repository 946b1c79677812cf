"""Images that a source lists more than once."""

from collections import Counter, defaultdict

import numpy as np

from oxherd.data.ingest.annotations import Annotations, LabelledImage
from oxherd.data.ingest.image_index import SPLITS
from oxherd.data.ingest.overlaps import overlapping_pairs
from oxherd.errors import OxherdError

SAME_OBJECT_IOU = 0.3
"""Two people's boxes around one object overlap by at least this."""


def by_split(annotations: Annotations) -> dict[str, list[LabelledImage]]:
    """Each image once a split. Images that nothing assigns are for training."""
    assigned = {image.path for image in annotations.images if image.split}
    splits: dict[str, dict[str, LabelledImage]] = {split: {} for split in SPLITS}
    differing: defaultdict[tuple[str, str], dict[bytes, LabelledImage]] = defaultdict(dict)
    for image in annotations.images:
        if not image.split and image.path in assigned:  # a file of all the annotations, beside one for each split
            annotations.problems.add("repeated_image", image.name)
            continue
        split = image.split or "train"
        first = splits[split].setdefault(image.path, image)
        if first is image:
            continue
        if np.array_equal(first.rows, image.rows, equal_nan=True):
            annotations.problems.add("repeated_image", image.name)
        elif first.label_file == image.label_file:
            for entry in (first, image):
                differing[split, image.path].setdefault(entry.rows.tobytes(), entry)
        else:
            raise OxherdError(
                f"{first.label_file} and {image.label_file} give {image.name} different labels. "
                "Give the path of the annotation file or folder to use, or move the other out of the dataset."
            )
    _merge_entries([list(entries.values()) for entries in differing.values()], annotations)
    return {split: list(images.values()) for split, images in splits.items() if images}


def _merge_entries(groups: list[list[LabelledImage]], annotations: Annotations) -> None:
    """Each group is one file's entries for one image. Its first entry receives the boxes to keep.

    Entries that mark the same objects are the work of several annotators. Otherwise each holds a part of the labels.
    """
    overlaps = [_mark_the_same_objects(entries) for entries in groups]
    votes = Counter((entries[0].label_file, overlap) for entries, overlap in zip(groups, overlaps, strict=True))
    with_several_boxes = {image.label_file for image in annotations.images if len(image.rows) > 1}
    for entries, overlap in zip(groups, overlaps, strict=True):
        first, file = entries[0], entries[0].label_file
        # Some converters write an image entry for each box, and a few of those boxes overlap by chance.
        has_entry_per_box = file not in with_several_boxes and votes[file, False] > votes[file, True]
        if overlap and not has_entry_per_box:
            annotations.problems.add("image_labelled_twice", first.name)
            first.rows = max((entry.rows for entry in entries), key=len)
        else:
            annotations.problems.add("image_entries_joined", first.name)
            first.rows = np.concatenate([entry.rows for entry in entries])


def _mark_the_same_objects(entries: list[LabelledImage]) -> bool:
    counts = [len(entry.rows) for entry in entries]
    entry_of = np.repeat(np.arange(len(entries)), counts)
    boxes = np.concatenate([entry.rows[:, :4] for entry in entries])
    earlier, later = overlapping_pairs(boxes, np.zeros(len(boxes)), SAME_OBJECT_IOU)
    repeated = len(np.unique(later[entry_of[earlier] != entry_of[later]]))
    return repeated > 0 and repeated >= (sum(counts) - max(counts)) / 2

"""Keeping a model's training images out of the splits that it is scored on."""

from collections.abc import Sequence

import numpy as np

from oxherd.data.dataset import Dataset
from oxherd.data.images.identity import BOX_COUNT
from oxherd.data.overlap import copies_of, with_their_clips
from oxherd.errors import OxherdError
from oxherd.model.trained_on import TrainedOn
from oxherd.notices import notify
from oxherd.storage.folders import Storage
from oxherd.text import counted
from oxherd.training.parent import Parent
from oxherd.training.trained_frames import find_trained_rows, in_trained_clips

FEWEST_LEFT = 5  # images with boxes; or half of them, in a split that is small to begin with
TOO_FEW_TO_VALIDATE = "Add new images to the validation split, or start from weights that have not seen these."


def without_seen(
    dataset: Dataset, split: str, seen: TrainedOn, storage: Storage, who: str, advice: str | None
) -> Dataset:
    """`who` was trained on the images. Too few left is an error with that advice; with none, the split is emptied."""
    name = dataset.split_name(split)
    if name == "train" or not seen.identities:
        return dataset
    trained, missing = find_trained_rows(seen.images, dataset, storage)
    if missing:
        notify(
            f"{who} was trained on {counted(missing, 'image')} that Oxherd cannot find in the data or in the runs in "
            f"{storage.root}. Copies of them are left out of {name}. To leave out other frames of their videos too, "
            "give the model's --storage, or add its training data to --data."
        )
    is_copy = copies_of(seen.images, dataset, name)
    is_seen = with_their_clips(is_copy | in_trained_clips(trained, dataset, name), dataset, name)
    if not is_seen.any():
        return dataset
    has_boxes = dataset.identities(name)[:, BOX_COUNT] > 0
    left = int((has_boxes & ~is_seen).sum())
    fact = f"{who} was trained on {is_copy.sum():,} of the {counted(len(is_seen), f'{name} image')}"
    if frames := int((is_seen & ~is_copy).sum()):
        fact += f", and on near-identical frames of {frames:,} more"
    if left >= max(min(FEWEST_LEFT, has_boxes.sum() / 2), 1):
        notify(f"{fact}, so those are left out.")
        return dataset.without(name, is_seen)
    problem = f"{fact}. That leaves {left} with boxes, too few for a fair score."
    if advice:
        raise OxherdError(f"{problem} {advice}")
    notify(f"{problem} The {name} split will not be scored.")
    return dataset.without(name, np.ones_like(is_seen))


def unseen_by(parents: Sequence[Parent], dataset: Dataset, splits: Sequence[str], storage: Storage) -> Dataset:
    """For training from these models. It needs a validation split, and can do without a test split."""
    seen = TrainedOn.union(parent.trained_on for parent in parents)
    who = " or ".join(parent.reference for parent in parents if parent.trained_on.identities)
    for split in (split for split in splits if split in dataset.manifest.splits):
        dataset = without_seen(dataset, split, seen, storage, who, TOO_FEW_TO_VALIDATE if split == "val" else None)
    return dataset

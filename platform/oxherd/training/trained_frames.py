"""Finding new frames of the clips that a model was trained on.

A model's record holds no pictures. They come from the prepared datasets that it and its ancestors were trained on, or
else from the data that is being scored.
"""

from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from oxherd.data.dataset import Dataset
from oxherd.data.frame_groups import frames_in
from oxherd.data.images.copies import has_copy
from oxherd.data.images.identity import BYTES, Identities
from oxherd.data.ingest.frames_between import near_identical_between
from oxherd.data.store.side_files import identity_of_record
from oxherd.storage.folders import Storage
from oxherd.training.earlier_data import datasets_of_runs, source_datasets


def training_data_at_hand(seen: Identities, dataset: Dataset, storage: Storage) -> tuple[list[Dataset], int]:
    """The datasets that may hold those images, and how many of the images none of them holds."""
    found = [other for other in datasets_of_runs(storage) if _was_trained_on(other, seen)]
    missing = seen[~_are_among(seen, np.concatenate([seen[:0], *(other.identities("train") for other in found)]))]
    if not len(missing):
        return found, 0
    # Not the combination itself, because it has left out the very training images that are near a scored one.
    given = source_datasets(dataset)
    for source in given:
        for name in source.manifest.splits:
            missing = missing[~_are_held(missing, source.identities(name))]
    return found + [source for source in given if "train" in source.manifest.splits], len(missing)


def in_trained_clips(seen: Identities, at_hand: list[Dataset], dataset: Dataset, split: str) -> NDArray[np.bool_]:
    """For each of the split's stored rows. An image that was scored beside those training images is not new."""
    identities = dataset.identities(split)
    is_found, frames = np.zeros(len(identities), bool), cache(partial(frames_in, dataset, split))
    for earlier in at_hand:
        scored = (earlier.identities(name) for name in earlier.manifest.splits if name != "train")
        new = np.flatnonzero(~has_copy(identities, np.concatenate([seen[:0], *scored])))
        if len(new) and len(trained := np.flatnonzero(_are_held(earlier.identities("train"), seen))):
            pairs = near_identical_between(frames().take(new), frames_in(earlier, "train").take(trained))
            is_found[new[pairs[:, 0]]] = True
    return is_found


def _was_trained_on(dataset: Dataset, seen: Identities) -> bool:
    """Format 1 stores no identities, and working them out decodes every image. So one image is tried first."""
    is_stored = bool(dataset.manifest.splits["train"].identities)
    may_be = is_stored or _are_among(identity_of_record(dataset.split("train")[0]), seen).all()
    return bool(may_be and _are_among(dataset.identities("train"), seen).all())


def _are_held(some: Identities, others: Identities) -> NDArray[np.bool_]:
    """As they are, or as a copy. The first is much quicker to tell."""
    is_held = _are_among(some, others)
    if not is_held.all():
        is_held[~is_held] = has_copy(some[~is_held], others)
    return is_held


def _are_among(some: Identities, others: Identities) -> NDArray[np.bool_]:
    own, theirs = (np.ascontiguousarray(rows).view(f"V{BYTES}").ravel() for rows in (some, others))
    return np.isin(own, theirs)

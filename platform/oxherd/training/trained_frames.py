"""Finding new frames of the clips that a model was trained on.

A model's record holds no pictures. They come from the prepared datasets that it and its ancestors were trained on.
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
from oxherd.training.earlier_data import datasets_of_runs


def in_trained_clips(seen: Identities, dataset: Dataset, split: str, storage: Storage) -> NDArray[np.bool_]:
    """For each of the split's stored rows. An image that was scored beside those training images is not new."""
    identities = dataset.identities(split)
    is_found, frames = np.zeros(len(identities), bool), cache(partial(frames_in, dataset, split))
    for earlier in (other for other in datasets_of_runs(storage) if _was_trained_on(other, seen)):
        scored = np.concatenate([earlier.identities(name) for name in earlier.manifest.splits if name != "train"])
        if len(new := np.flatnonzero(~has_copy(identities, scored))):
            is_found[new[near_identical_between(frames().take(new), frames_in(earlier, "train"))[:, 0]]] = True
    return is_found


def _was_trained_on(dataset: Dataset, seen: Identities) -> bool:
    """Format 1 stores no identities, and working them out decodes every image. So one image is tried first."""
    is_stored = bool(dataset.manifest.splits["train"].identities)
    may_be = is_stored or _are_among(identity_of_record(dataset.split("train")[0]), seen)
    return may_be and _are_among(dataset.identities("train"), seen)


def _are_among(some: Identities, others: Identities) -> bool:
    own, theirs = (np.ascontiguousarray(rows).view(f"V{BYTES}") for rows in (some, others))
    return bool(np.isin(own, theirs).all())

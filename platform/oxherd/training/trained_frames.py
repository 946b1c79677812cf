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
    own, known = (np.ascontiguousarray(some).view(f"V{BYTES}") for some in (dataset.identities("train"), seen))
    return bool(np.isin(own, known).all())

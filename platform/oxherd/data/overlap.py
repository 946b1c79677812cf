"""Which images of a prepared split show the same as some other images, of which only the identities are known."""

import numpy as np
from numpy.typing import NDArray

from oxherd.data.dataset import Dataset
from oxherd.data.frame_groups import frames_in, greys_in
from oxherd.data.images.copies import has_copy
from oxherd.data.images.identity import Identities
from oxherd.data.images.turned_copies import turned_copies_between
from oxherd.data.ingest.frames import group_images


def copies_of(others: Identities, dataset: Dataset, name: str) -> NDArray[np.bool_]:
    """For each of the split's stored rows."""
    identities = dataset.identities(name)
    is_copy = has_copy(identities, others)
    if dataset.pixel_range:  # the others may come from a dataset in format 1
        is_copy |= has_copy(dataset.identities_by_bit_depth(name), others)
    is_copy[turned_copies_between(identities, others, greys_in(dataset, name))[:, 0]] = True
    return is_copy


def with_their_clips(is_chosen: NDArray[np.bool_], dataset: Dataset, name: str) -> NDArray[np.bool_]:
    """Those of the split's stored rows, and the other frames of their clips."""
    if is_chosen.all() or not is_chosen.any():
        return is_chosen
    groups = group_images(frames_in(dataset, name), may_cut=False).groups
    return np.isin(groups, groups[is_chosen])

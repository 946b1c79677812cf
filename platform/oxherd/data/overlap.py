"""Which images of a prepared split show the same as some other images, of which only the identities are known."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxherd.data.dataset import Dataset
from oxherd.data.frame_groups import frames_in, scenes_in
from oxherd.data.images.copies import has_copy
from oxherd.data.images.identity import Identities
from oxherd.data.images.turned_copies import turned_copies_between
from oxherd.data.ingest.frames import group_images


class Overlap(NamedTuple):
    is_copy: NDArray[np.bool_]
    is_grouped_with_a_copy: NDArray[np.bool_]  # the copies, and the other frames of their clips


def overlap_with(others: Identities, dataset: Dataset, name: str) -> Overlap:
    """For each of the split's stored rows."""
    identities, split = dataset.identities(name), dataset.stored_split(name)
    is_copy = has_copy(identities, others)
    if dataset.pixel_range:  # the others may come from a dataset in format 1
        is_copy |= has_copy(dataset.identities_by_bit_depth(name), others)
    is_copy[turned_copies_between(identities, others, lambda rows: scenes_in(split, rows)["grey"])[:, 0]] = True
    if is_copy.all() or not is_copy.any():
        return Overlap(is_copy, is_copy)

    # An identity does not match the other frames of its clip, so they are found through the copy.
    groups = group_images(frames_in(dataset, name), may_cut=False).groups
    return Overlap(is_copy, np.isin(groups, groups[is_copy]))

"""Finding new frames of the clips that a model was trained on.

A model's record holds no pictures. They come from the prepared datasets that it and its ancestors were trained on, or
else from the data that is being scored.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxherd.data.dataset import Dataset
from oxherd.data.frame_groups import frames_in
from oxherd.data.images.copies import file_keys, has_copy
from oxherd.data.images.identity import BYTES, Identities
from oxherd.data.ingest.frames_between import near_identical_between
from oxherd.data.ingest.scenes import Frames
from oxherd.data.store.side_files import identity_of_record
from oxherd.storage.folders import Storage
from oxherd.training.earlier_data import datasets_of_runs, source_datasets


class TrainedRows(NamedTuple):
    """Where some of a model's training images are."""

    dataset: Dataset
    split: str
    rows: NDArray[np.int64]
    keeps_scored: bool  # the dataset's own val and test images are scored, however near they are to these


def find_trained_rows(seen: Identities, dataset: Dataset, storage: Storage) -> tuple[list[TrainedRows], int]:
    """Also gives the number of images that were not found."""
    found, missing = [], set(file_keys(seen))
    for earlier in (other for other in datasets_of_runs(storage) if _was_trained_on(other, seen)):
        keys = file_keys(earlier.identities("train"))
        found.append(TrainedRows(earlier, "train", np.arange(len(keys)), keeps_scored=True))
        missing.difference_update(keys)
    # Not a combination itself, because it has left out the very training images that are near a scored one.
    for source in source_datasets(dataset) if missing else ():
        for name in source.manifest.splits:
            keys = file_keys(source.identities(name))
            if len(rows := np.flatnonzero([key in missing for key in keys])):
                found.append(TrainedRows(source, name, rows, dataset.settings.keep_splits))
                missing.difference_update(keys)
    return found, len(missing)


def in_trained_clips(trained: list[TrainedRows], dataset: Dataset, split: str) -> NDArray[np.bool_]:
    """For each of the split's stored rows."""
    identities = dataset.identities(split)
    is_found, frames = np.zeros(len(identities), bool), cache(partial(frames_in, dataset, split))
    for earlier, earlier_split, rows, keeps_scored in trained:
        scored = [earlier.identities(name) for name in earlier.manifest.splits if name != "train" and keeps_scored]
        new = np.flatnonzero(~has_copy(identities, np.concatenate(scored))) if scored else np.arange(len(identities))
        if not len(new):
            continue
        near = frames_in(earlier, earlier_split).take(rows)
        if not keeps_scored:
            near = _that_training_would_leave_out(near, dataset)
        if len(near.scenes):
            is_found[new[near_identical_between(frames().take(new), near)[:, 0]]] = True
    return is_found


def _that_training_would_leave_out(trained: Frames, dataset: Dataset) -> Frames:
    """Each side proposes other candidates. With training's search, unchanged data gives the score of the run."""
    scored = Frames.joined([frames_in(dataset, name) for name in dataset.manifest.splits if name != "train"])
    return trained.take(np.unique(near_identical_between(trained, scored)[:, 0]))


def _was_trained_on(dataset: Dataset, seen: Identities) -> bool:
    """Format 1 stores no identities, and working them out decodes every image. So one image is tried first."""
    is_stored = bool(dataset.manifest.splits["train"].identities)
    may_be = is_stored or _are_among(identity_of_record(dataset.split("train")[0]), seen)
    return may_be and _are_among(dataset.identities("train"), seen)


def _are_among(some: Identities, others: Identities) -> bool:
    own, theirs = (np.ascontiguousarray(rows).view(f"V{BYTES}") for rows in (some, others))
    return bool(np.isin(own, theirs).all())

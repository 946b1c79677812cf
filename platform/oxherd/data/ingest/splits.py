"""Decides which split each image is in, so that no photo is both trained on and scored."""

from collections.abc import Callable
from itertools import compress

import numpy as np

from oxherd.data.images.copies import file_keys, has_copy, sharing_a_key
from oxherd.data.images.identity import BYTES, Identities
from oxherd.data.ingest.annotations import Annotations
from oxherd.data.ingest.frames import group_images
from oxherd.data.ingest.frames_between import copies_in_any_orientation
from oxherd.data.ingest.hold_out import HELD_OUT, TRAINED_ON, UNASSIGNED, hold_out
from oxherd.data.ingest.scenes import Frames
from oxherd.data.ingest.survey import UsableImage
from oxherd.errors import OxherdError

Splits = dict[str, list[UsableImage]]
EarlierSplit = Callable[[], dict[str, Identities]]
"""Gives the train and val images of the splits that were held out before, with the same settings."""

SAME_SET_SHARE = 0.9
"""A split that holds this much of train is the training set under another name."""


def assign_splits(given: Splits, annotations: Annotations, earlier: EarlierSplit) -> tuple[Splits, bool]:
    """Also says whether the validation split is one that was held out here."""
    splits = dict(given)
    if "train" not in splits:
        return splits, False
    for name in [name for name in ("val", "test") if name in splits]:
        if len(_copies_among(splits["train"], splits[name])) >= SAME_SET_SHARE * len(splits["train"]):
            annotations.notes.append(f"The source's {name} split is its training set again, so it counts as none.")
            splits["train"] = splits["train"] + _not_in(splits.pop(name), splits["train"])
    for name in [name for name in ("val", "test") if name in splits]:
        copies = _copies_among(splits["train"], splits[name])
        for index, original in sorted(copies.items()):
            place = f"{splits['train'][index].labels.name}, a copy of {splits[name][original].labels.name}"
            annotations.problems.add(f"train_{name}_leakage", place)
        splits["train"] = [image for index, image in enumerate(splits["train"]) if index not in copies]
        if copies and not any(len(image.labels.rows) for image in splits["train"]):
            raise OxherdError(
                f"Every training image with boxes in {annotations.source.location} is also in val or test ({place}), "
                "so none is left to train on. Give the splits different images, or give train alone."
            )
    if "val" in splits:
        return splits, False
    train, val = _held_out(splits.pop("train"), annotations, earlier())
    return {name: images for name, images in ({"train": train, "val": val} | splits).items() if images}, True


def identities_of(images: list[UsableImage]) -> Identities:
    return np.array([image.identity for image in images], np.uint8).reshape(-1, BYTES)


def frames_of(images: list[UsableImage]) -> Frames:
    names, scenes = [image.labels.name for image in images], np.array([image.scene for image in images])
    boxes, classes = [image.box_shares for image in images], [image.trainable_classes for image in images]
    return Frames.named(names, identities_of(images), scenes, boxes, classes)


def _copies_among(images: list[UsableImage], others: list[UsableImage]) -> dict[int, int]:
    """For each of the images that has one, the index of a copy among the others."""
    own, theirs = frames_of(images), frames_of(others)
    by_name = sharing_a_key(own.originals, theirs.originals)
    by_name = by_name[[_may_show_one_photo(images[index], others[other]) for index, other in by_name]]
    by_content = copies_in_any_orientation(own, theirs)
    return dict(np.concatenate([by_name, by_content[::-1]]).tolist())  # the last entry stands, which is the surest


def _may_show_one_photo(image: UsableImage, other: UsableImage) -> bool:
    """Photos that were uploaded class by class often share their names, such as 1.jpg."""
    first, second = image.trainable_classes, other.trainable_classes
    return bool(first & second or not first or not second)


def _not_in(images: list[UsableImage], others: list[UsableImage]) -> list[UsableImage]:
    known = set(file_keys(identities_of(others)))
    return [image for image, key in zip(images, file_keys(identities_of(images)), strict=True) if key not in known]


def _held_out(
    images: list[UsableImage], annotations: Annotations, earlier: dict[str, Identities]
) -> tuple[list[UsableImage], list[UsableImage]]:
    settings, frames = annotations.settings, frames_of(images)
    grouping = group_images(frames)
    earlier_splits = np.full(len(images), UNASSIGNED)
    for split, mark in (("val", HELD_OUT), ("train", TRAINED_ON)):
        if split in earlier:
            earlier_splits[has_copy(frames.identities, earlier[split])] = mark
    vignettes = np.array([image.vignette for image in images])
    fraction, seed = settings.val_fraction, settings.split_seed
    held = hold_out(grouping, vignettes, frames.originals, frames.classes, earlier_splits, fraction, seed)
    if not held.any():
        annotations.notes.append("The source has no validation split, and too few different images to hold any out.")
        return images, []
    together = (
        "Most of them, or those of each class, are one unbroken sequence of near-identical frames, of which whole "
        "stretches were held out. Label other scenes to learn how the model does there."
        if grouping.was_cut
        else "Copies of a photo and near-identical frames stay together."
    )
    annotations.notes.append(
        f"The source has no validation split: held out {held.sum():,} of {len(images):,} training images with seed "
        f"{settings.split_seed}. {together}"
    )
    return list(compress(images, ~held)), list(compress(images, held))

"""Puts one image's boxes into its pixels, and repairs or drops the defective ones."""

import numpy as np

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.ingest.annotations import AREA, CROWD, DIFFICULT, LABEL, LabelledImage
from oxherd.data.ingest.overlaps import overlapping_pairs
from oxherd.data.ingest.problems import Problems
from oxherd_runtime.images.decoding import ImageFile

ROUNDING = 0.05
"""Pixels. Less than this comes from how numbers were printed, and is not worth reporting."""
SAME_BOX_IOU = 0.9

Size = tuple[int, int]


def labels_orientation(labels: LabelledImage, image: ImageFile, settings: DatasetConfig, problems: Problems) -> int:
    """The EXIF turn that the labeller saw. 1 is the stored pixels."""
    records_stored_size = labels.recorded_size == image.stored_size != image.displayed_size
    if settings.exif == "auto" and records_stored_size and not labels.as_displayed:
        problems.add("exif_ignored", labels.name)
        return 1
    return 1 if settings.exif == "stored" else image.orientation


def pixel_scale(
    labels: LabelledImage, image: ImageFile, size: Size, settings: DatasetConfig, problems: Problems
) -> tuple[float, float] | None:
    """What to multiply x and y by to get pixels in a frame of `size`, or None if that cannot be known."""
    recorded = labels.recorded_size
    if labels.relative:
        return size
    if recorded is None or recorded in (image.stored_size, image.displayed_size) or not len(labels.rows):
        return 1, 1
    policy = _mismatch_policy(labels, recorded, size) if settings.size_mismatch == "auto" else settings.size_mismatch
    place = f"{labels.name}: {size[0]}x{size[1]}, recorded as {recorded[0]:g}x{recorded[1]:g}"
    if policy == "scale":
        problems.add("size_mismatch_scaled", place)
        return size[0] / recorded[0], size[1] / recorded[1]
    if policy == "keep":
        problems.add("size_mismatch_kept", place)
        return 1, 1
    problems.add("size_mismatch_skipped", place)
    return None


def _mismatch_policy(labels: LabelledImage, recorded: tuple[float, float], size: Size) -> str:
    """Either the image was resized after labelling or the record is wrong. Where the boxes fit can tell which."""
    fits_recorded, fits_image = labels.fits(recorded), labels.fits(size)
    if fits_image and not fits_recorded:
        return "keep"
    same_shape = abs(recorded[1] * size[0] / recorded[0] - size[1]) <= max(1, 0.01 * size[1])
    stretched = fits_recorded and not fits_image and recorded != size[::-1]  # not turned, with its EXIF since removed
    return "scale" if same_shape or stretched else "skip"


def repair_boxes(
    rows: np.ndarray, images: np.ndarray, sizes: np.ndarray, names: list[str], problems: Problems
) -> np.ndarray:
    """Repairs a whole shard's `rows` [boxes, 8] in place, and says which to keep.

    `images` [boxes] is each box's index into `sizes` [images, 2] and `names`.
    """
    keep = np.ones(len(rows), bool)

    def report(kind: str, found: np.ndarray, drop: bool) -> None:
        for image, count in zip(*np.unique(images[found & keep], return_counts=True), strict=True):
            problems.add(kind, names[image], int(count))
        if drop:
            keep[found] = False

    report("malformed_box", ~np.isfinite(rows[:, :4]).all(axis=1), drop=True)
    written = np.where(keep[:, None], rows[:, :4], 0).reshape(-1, 2, 2)  # [boxes, corner, xy]
    ordered = np.sort(written, axis=1)
    clipped = ordered.clip(0, sizes[images, None])
    extent = clipped[:, 1] - clipped[:, 0]
    report("degenerate_box", (ordered[:, 1] - ordered[:, 0] < ROUNDING).any(axis=1), drop=True)
    report("box_outside_image", (extent < ROUNDING).any(axis=1), drop=True)
    repeated = np.ones(len(rows), bool)
    identity = np.column_stack([images, ordered.reshape(-1, 4), rows[:, [LABEL, CROWD, DIFFICULT]]])
    repeated[np.unique(identity, axis=0, return_index=True)[1]] = False
    report("duplicate_box", repeated, drop=True)
    report("reversed_box", (written != ordered).any(axis=(1, 2)), drop=False)
    report("out_of_frame_box", (abs(clipped - ordered) > ROUNDING).any(axis=(1, 2)), drop=False)
    rows[:, :4] = clipped.reshape(-1, 4)
    objects = np.flatnonzero(keep & (rows[:, CROWD] == 0))
    earlier, later = (objects[pair] for pair in overlapping_pairs(rows[objects, :4], images[objects], SAME_BOX_IOU))
    same_class = rows[earlier, LABEL] == rows[later, LABEL]
    report("near_duplicate_box", np.isin(np.arange(len(rows)), later[same_class]), drop=False)
    report("box_with_two_classes", np.isin(np.arange(len(rows)), later[~same_class]), drop=False)
    rows[:, AREA] = np.where((rows[:, AREA] > 0) & np.isfinite(rows[:, AREA]), rows[:, AREA], extent.prod(axis=1))
    return keep

"""Checks on the dataset as a whole: what is worth pointing out, and what would make training meaningless."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping

from oxherd.data.images.suffixes import IMAGE_SUFFIXES, UNREAD_IMAGE_SUFFIXES
from oxherd.data.ingest.annotations import Annotations
from oxherd.data.ingest.problems import MEANINGS, Problems
from oxherd.data.ingest.source import IMAGES_FLAG, Source, is_within
from oxherd.data.ingest.split_names import split_in
from oxherd.data.store.manifest import SplitInfo
from oxherd.errors import OxherdError
from oxherd.text import counted

MAX_LOST_SHARE = 0.25
_LOST_BOXES = ("malformed_box", "unknown_class", "orphan_labels", "box_outside_image", "degenerate_box")


def _too_many(lost: int, total: int) -> bool:
    """A handful of defects is not a pattern, unless it is half of the dataset."""
    return lost > MAX_LOST_SHARE * total and (lost > 4 or lost >= max(total / 2, 2) or lost == total)


def _describe(problems: Problems, kind: str) -> str:
    cause = MEANINGS[kind].replace("; skipped", "")
    return f"Most often: {cause}. For example: {'; '.join(place.rstrip('.') for place in problems.places[kind][:3])}"


def refuse_lost_images(annotations: Annotations, kept: Mapping[str, int]) -> None:
    """A test split that is listed but was never downloaded does not stand in the way of training."""
    for split, lost in annotations.lost.items():
        count = lost.counts.total()
        total = count + kept.get(split, 0)
        if _too_many(count, total) and (split != "test" or set(kept) <= {"test"}):
            kind = lost.counts.most_common(1)[0][0]
            is_about_place = kind in ("missing_image", "orphan_labels", "ambiguous_image")
            advice = where_images_are(annotations.source) if is_about_place else "Fix or remove them."
            raise OxherdError(
                f"{count:,} of the {total:,} {split} images in {annotations.source.location} cannot be used. "
                f"{_describe(lost, kind)}. {advice}"
            )


def where_images_are(source: Source) -> str:
    """Advice for when labels do not find their images."""
    if source.image_folder:
        return f"The images were looked for in {source.image_folder}. Check the folder given to {IMAGES_FLAG}."
    return f"Give the folder that holds both labels and images, or name the images' folder with {IMAGES_FLAG}."


def refuse_lost_boxes(annotations: Annotations, kept: Mapping[str, int]) -> None:
    """`kept` is the number of boxes in each split."""
    problems, location = annotations.problems, annotations.source.location
    lost = sum(problems.counts[kind] for kind in _LOST_BOXES)
    total = lost + sum(kept.values())
    if lost > total / 2 or _too_many(problems.counts["unknown_class"], total):
        commonest = max(_LOST_BOXES, key=lambda kind: problems.counts[kind])
        raise OxherdError(
            f"{lost:,} of the {total:,} labels in {location} cannot be used. {_describe(problems, commonest)}. "
            "Fix them, or export the dataset again."
        )
    if not any(kept.values()) or kept.get("train") == 0:
        files = [image.label_file for image in annotations.images if image.label_file and image.split != "val"]
        where = f"The train split of {location}" if any(kept.values()) else location
        example = f" ({annotations.source.name(files[0])} has none)" if files else ""
        raise OxherdError(f"{where} has no boxes{example}. Export the dataset with its bounding boxes.")


def refuse_relative_corners(annotations: Annotations) -> None:
    images = [image for image in annotations.images if len(image.rows) and not image.relative]
    if images and all(image.rows[:, :4].max() <= 2 and (image.rows[:, :4] % 1).any() for image in images):
        raise OxherdError(
            f"The boxes in {images[0].label_file} look like shares of the image, from 0 to 1, but this format takes "
            "pixels. Multiply them by each image's width and height."
        )


def refuse_misplaced_boxes(annotations: Annotations, cut: int, total: int) -> None:
    if cut > max(total / 2, 4):
        raise OxherdError(
            f"{cut:,} of the {total:,} boxes in {annotations.source.location} reach far outside their images, as in "
            f"{annotations.problems.places['out_of_frame_box'][0]}. Check the order of the numbers: COCO takes left, "
            "top, width, height, and YOLO takes centre x, centre y, width, height."
        )


def note_unlisted_images(annotations: Annotations) -> None:
    """Tells of every photo and video that is not used, and that the reader said nothing about."""
    source, used = annotations.source, {image.path for image in annotations.images}
    for path in source.with_suffix(*UNREAD_IMAGE_SUFFIXES):
        annotations.leave_out("unread_image", path)
    for path in source.videos():
        annotations.leave_out("video", path)
    used_folders, elsewhere = set(map(posixpath.dirname, used)), defaultdict(list)
    for path in source.with_suffix(*IMAGE_SUFFIXES):
        if path in used or path in annotations.reported:
            continue
        folder = posixpath.dirname(path)
        if folder in used_folders or (not source.chosen and is_within(path, source.image_folder or source.root)):
            annotations.leave_out("unlisted_image", path)
        else:  # most likely another split or dataset, which is no defect
            annotations.reported.add(path)
            elsewhere[folder].append(source.name(path))
    if elsewhere:
        counts = [f"{counted(len(names), 'image')} such as {names[0]}" for names in elsewhere.values()]
        more = f", and those in {counted(len(counts) - 5, 'more folder')}" if len(counts) > 5 else ""
        annotations.notes.append(f"Left out, as the given labels do not cover them: {', '.join(counts[:5])}{more}.")


def note_subject_names(annotations: Annotations, has_file_per_image: bool) -> None:
    """Says where a word such as `test` was taken as part of a subject, in case it was meant as a split."""
    images = [image for image in annotations.images if not image.split]
    names = {name for folder in {posixpath.dirname(image.name) for image in images} for name in folder.split("/")}
    if not has_file_per_image:
        names |= {posixpath.basename(image.label_file) for image in images if image.label_file}
    if subjects := sorted(name for name in names if split_in(name) in ("val", "test")):
        annotations.notes.append(
            f"Not taken as the name of a split: {', '.join(subjects[:5])}. To make it one, call it val or test."
        )


def note_classes(classes: list[str], splits: Mapping[str, SplitInfo], problems: Problems) -> None:
    for split, info in splits.items():
        for name, count in zip(classes, info.boxes_by_class, strict=True):
            if info.boxes and not count:
                problems.add("class_missing_from_split", f"{name} in {split}")

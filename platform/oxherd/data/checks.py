"""Checks on the dataset as a whole: what is worth pointing out, and what would make training meaningless."""

from collections import defaultdict
from collections.abc import Mapping

from oxherd.data.annotations import Annotations
from oxherd.data.manifest import SplitInfo
from oxherd.data.problems import MEANINGS, Problems
from oxherd.errors import OxherdError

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
            raise OxherdError(
                f"{count:,} of the {total:,} {split} images in {annotations.source.location} cannot be used. "
                f"{_describe(lost, lost.counts.most_common(1)[0][0])}. Fix or remove them, and give the folder that "
                "holds both images and labels, or the one annotation file to use."
            )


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
    used = {image.path for image in annotations.images}
    for path in annotations.source.images():
        if path not in used:
            annotations.problems.add("unlisted_image", annotations.source.name(path))


def note_classes(classes: list[str], splits: Mapping[str, SplitInfo], problems: Problems) -> None:
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(name)
    for names in spellings.values():
        if len(names) > 1:
            problems.add("similar_class_names", " and ".join(names))
    for split, info in splits.items():
        for name, count in zip(classes, info.boxes_by_class, strict=True):
            if info.boxes and not count:
                problems.add("class_missing_from_split", f"{name} in {split}")

"""What VOC and YOLO share: a label file an image, with splits from lists or from folder names."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from oxherd.data.annotations import Annotations, Row
from oxherd.data.layout import Layout, dataset_folder
from oxherd.errors import OxherdError
from oxherd.text import counted

MAX_UNLABELLED_SHARE = 0.75


class Sidecar(NamedTuple):
    file: str | None
    rows: list[Row]
    recorded_size: tuple[object, object] = (None, None)


class Sidecars:
    """Collects label files and split lists in any order, then pairs them with images."""

    def __init__(self, annotations: Annotations, layout: Layout, relative: bool) -> None:
        self.annotations = annotations
        self.layout = layout
        self.listed: defaultdict[str, list[str]] = defaultdict(list)
        """By image, the splits that list it."""
        self._relative = relative
        self._labels: defaultdict[str, list[Sidecar]] = defaultdict(list)
        self._unusable: set[str] = set()

    def attach(self, sidecar: Sidecar, matches: list[str]) -> None:
        file = str(sidecar.file)
        name, split = self.annotations.source.name(file), self.layout.split_of(file)
        if image := self.annotations.only_match(matches, name, split, "orphan_labels"):
            self._labels[image].append(sidecar)
        else:
            self._unusable.update(matches)

    def give_up(self, file: str, matches: list[str], cause: str) -> None:
        """An image whose labels cannot be read must not be trained on as background."""
        self._unusable.update(matches)
        self.annotations.lost[self.layout.split_of(file) or "train"].add("unreadable_labels", cause)

    def finish(self, in_scope: Callable[[str], bool] = lambda image: True) -> None:
        """`in_scope` tells this dataset's images from those of others in the same source."""
        annotations, source = self.annotations, self.annotations.source
        listed_splits = {split for splits in self.listed.values() for split in splits}
        expecting_labels = self._folders_expecting_labels()
        for folder, count in sorted(Counter(map(posixpath.dirname, self.layout.masks)).items()):
            annotations.notes.append(f"{source.name(folder)} was left out, as {counted(count, 'segmentation mask')}.")
        unlabelled: list[tuple[str, str | None]] = []
        for image in source.images():
            if image in self._unusable or image in self.layout.masks:
                continue
            splits: list[str | None] = list(self.listed.get(image, ()))
            if not splits:
                if posixpath.dirname(image) not in expecting_labels:  # they may be previews, with objects in them
                    if in_scope(image) or not source.chosen:
                        annotations.problems.add("unlabelled_folder", source.name(image))
                    continue
                splits = [self.layout.split_of(image)]
                if (splits[0] or "train") in listed_splits:
                    annotations.problems.add("unlisted_image", source.name(image))
                    continue
            for split in splits:
                for file, rows, size in self._labels.get(image, ()):
                    annotations.add(image, file, split, rows, size, self._relative)
                if image not in self._labels:
                    unlabelled.append((image, split))
        self._add_unlabelled(unlabelled)

    def _folders_expecting_labels(self) -> set[str]:
        """Those with a labelled image, and those of a train or val split beside them whose labels are all missing."""
        split_of = {posixpath.dirname(image): self.layout.split_of(image) for image in self.layout.images}
        labelled = {posixpath.dirname(image) for image in self._labels}
        forgotten = {"train", "val"} - {split_of.get(folder) or "train" for folder in labelled}
        datasets = set(map(dataset_folder, labelled))
        return labelled | {f for f, split in split_of.items() if split in forgotten and dataset_folder(f) in datasets}

    def _add_unlabelled(self, images: list[tuple[str, str | None]]) -> None:
        annotations, policy = self.annotations, self.annotations.settings.unlabelled
        labelled = Counter(image.split for image in annotations.images)
        for split, count in Counter(split for _, split in images).items():
            if policy == "auto" and split != "test" and count > MAX_UNLABELLED_SHARE * (count + labelled[split]):
                example = next(image for image, its_split in images if its_split == split)
                raise OxherdError(
                    f"{count:,} of {count + labelled[split]:,} {split or 'training'} images have no label file, "
                    f"such as {example}. If they show no objects, pass --dataset.unlabelled background; if they are "
                    "not labelled yet, pass --dataset.unlabelled skip."
                )
        for image, split in images:
            kind = "unlabelled_image_skipped" if policy == "skip" else "image_without_labels"
            annotations.problems.add(kind, annotations.source.name(image))
            if policy != "skip":
                annotations.add(image, None, split, [])

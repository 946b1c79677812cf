"""What VOC, YOLO and LabelMe share: a label file an image, with splits from lists or from folder names."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from oxherd.data.images.suffixes import UNREAD_IMAGE_SUFFIXES
from oxherd.data.ingest.annotations import Annotations, Row
from oxherd.data.ingest.image_index import ImageIndex, dataset_folder
from oxherd.data.ingest.source import is_within
from oxherd.errors import OxherdError
from oxherd.text import counted, valid_utf8

MAX_UNLABELLED_SHARE = 0.25


class Sidecar(NamedTuple):
    file: str | None
    rows: list[Row]
    recorded_size: tuple[object, object] = (None, None)


class Sidecars:
    """Collects label files and split lists in any order, then pairs them with images."""

    def __init__(self, annotations: Annotations, image_index: ImageIndex, relative: bool) -> None:
        self.annotations = annotations
        self.image_index = image_index
        self.listed: defaultdict[str, list[str]] = defaultdict(list)
        """By image, the splits that list it."""
        self._relative = relative
        self._labels: defaultdict[str, list[Sidecar]] = defaultdict(list)
        self._unusable: set[str] = set()
        self._unread: dict[str, str | None] = {}  # counted last, since a list may give them another split
        self._labelled_elsewhere: set[str] = set()
        self._copies: dict[str, list[str]] = {}  # by image, the identical files that share its label file

    def chosen_among(self, files: list[str]) -> list[str]:
        """If the user named one folder of label files, those beside it are other versions or other splits."""
        source = self.annotations.source
        inside = [file for file in files if is_within(file, source.root)]
        if not source.is_labels_only or not any(self.image_index.has_stem(_base(file)) for file in inside):
            return files
        for file in set(files).difference(inside):
            self._labelled_elsewhere.update(self.named_like(file))
        return inside

    def named_like(self, file: str) -> list[str]:
        """The images that a label file's own name fits best."""
        return self.image_index.find(_base(file), file, self.image_index.split_of(file))

    def attach(self, sidecar: Sidecar, matches: list[str]) -> None:
        file = str(sidecar.file)
        name, split = self.annotations.source.name(file), self.image_index.split_of(file)
        if matches and matches[0].lower().endswith(UNREAD_IMAGE_SUFFIXES):
            self._unread[matches[0]] = split
        elif image := self.annotations.only_match(matches, name, split, "orphan_labels"):
            for copy in matches:
                self._labels[copy].append(sidecar)
                if len(matches) > 1:
                    self._copies[copy] = [image, *matches]
        else:
            self._unusable.update(matches)

    def attach_embedded(self, sidecar: Sidecar, suffix: str, namesakes: list[str]) -> None:
        """For a label file that holds its image. `namesakes` may be that image too, so they are no background."""
        file = str(sidecar.file)
        split = next(filter(None, map(self.image_index.split_of, [file, *namesakes[:1]])), None)
        image = self.annotations.add(file, file, split, sidecar.rows, sidecar.recorded_size)
        image.is_embedded = True
        image.name = posixpath.splitext(image.name)[0] + valid_utf8(suffix)
        self._labelled_elsewhere.update(namesakes)
        self.annotations.reported.update(namesakes)

    def mark_unreadable(self, file: str, matches: list[str], cause: str) -> None:
        """An image whose labels cannot be read must not be trained on as background."""
        self._unusable.update(matches)
        self.annotations.reported.update(matches)
        self.annotations.lost[self.image_index.split_of(file) or "train"].add("unreadable_labels", cause)

    def finish(self, in_scope: Callable[[str], bool] = lambda image: True) -> None:
        """`in_scope` tells this dataset's images from those of others in the same source."""
        annotations, source = self.annotations, self.annotations.source
        listed_splits = {split for splits in self.listed.values() for split in splits}
        expecting_labels = self._folders_expecting_labels()
        for folder, count in sorted(Counter(map(posixpath.dirname, self.image_index.masks)).items()):
            annotations.notes.append(f"{source.name(folder)} was left out, as {counted(count, 'segmentation mask')}.")
        annotations.reported |= self.image_index.masks
        for photo, its_split in self._unread.items():
            annotations.report_unread_photo(photo, its_split)
        unusable = self._unusable | self.image_index.masks | self._labelled_elsewhere.difference(self._labels)
        unlabelled: list[tuple[str, str | None]] = []
        for image in source.images():
            if image in unusable:
                continue
            if self._is_redundant_copy(image):
                annotations.leave_out("repeated_image", image)
                continue
            splits: list[str | None] = list(self.listed.get(image, ()))
            if not splits:
                if posixpath.dirname(image) not in expecting_labels:  # they may be previews, with objects in them
                    if in_scope(image) or not source.chosen:
                        annotations.leave_out("unlabelled_folder", image)
                    continue
                splits = [self._split_by_folders(image)]
                if (splits[0] or "train") in listed_splits:
                    annotations.leave_out("unlisted_image", image)
                    continue
            for split in splits:
                for file, rows, size in self._labels.get(image, ()):
                    annotations.add(image, file, split, rows, size, self._relative)
                if image not in self._labels:
                    unlabelled.append((image, split))
        self._add_unlabelled(unlabelled)

    def _is_redundant_copy(self, image: str) -> bool:
        copies = self._copies.get(image)
        if not copies or image in self.listed:
            return False
        return image != copies[0] or any(copy in self.listed for copy in copies)

    def _split_by_folders(self, image: str) -> str | None:
        """One folder of images may go with labels/train and labels/val."""
        paths = [image, *(str(sidecar.file) for sidecar in self._labels.get(image, ()))]
        return next(filter(None, map(self.image_index.split_of, paths)), None)

    def _folders_expecting_labels(self) -> set[str]:
        """Those with a labelled image, and those of a train or val split beside them whose labels are all missing."""
        split_of = {posixpath.dirname(image): self.image_index.split_of(image) for image in self.image_index.images}
        labelled = {posixpath.dirname(image) for image in self._labels}
        forgotten = {"train", "val"} - {split_of.get(folder) or "train" for folder in labelled}
        datasets = set(map(dataset_folder, labelled))
        return labelled | {f for f, split in split_of.items() if split in forgotten and dataset_folder(f) in datasets}

    def _add_unlabelled(self, images: list[tuple[str, str | None]]) -> None:
        annotations, policy = self.annotations, self.annotations.settings.unlabelled
        labelled = Counter(image.split for image in annotations.images)
        for split, count in Counter(split for _, split in images).items():
            total = count + labelled[split]
            # One missing file is no pattern, and a test split is often published with no labels at all.
            is_doubtful = count > max(MAX_UNLABELLED_SHARE * total, 1) if labelled[split] else split != "test"
            if policy == "auto" and is_doubtful:
                example = next(image for image, its_split in images if its_split == split)
                raise OxherdError(
                    f"{count:,} of {total:,} {split or 'training'} images have no label file, "
                    f"such as {example}. If they show no objects, pass --dataset.unlabelled background; if they are "
                    "not labelled yet, pass --dataset.unlabelled skip."
                )
        for image, split in images:
            if policy == "skip":
                annotations.leave_out("unlabelled_image_skipped", image)
            else:
                annotations.problems.add("image_without_labels", annotations.source.name(image))
                annotations.add(image, None, split, [])


def _base(file: str) -> str:
    return posixpath.basename(file).rpartition(".")[0]

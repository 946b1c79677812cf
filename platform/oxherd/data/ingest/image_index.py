"""What paths say: which split a file is in, and which image a label means."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

from oxherd.data.class_names import normalised_spelling
from oxherd.data.images.suffixes import IMAGE_SUFFIXES, UNREAD_IMAGE_SUFFIXES
from oxherd.data.ingest.source import Source
from oxherd.data.ingest.split_names import bare_split, final_split, is_kind_folder, split_in, splits_among, whole_split
from oxherd.storage import locations

SPLITS = ("train", "val", "test")
_PHOTO_SUFFIXES = IMAGE_SUFFIXES + UNREAD_IMAGE_SUFFIXES
_MASK = re.compile(r"/(segmentation(class|object)\w*|masks?)/[^/]+\.png$", re.IGNORECASE)

Key = tuple[str, ...]


def split_in_path(path: str) -> str | None:
    """Of a file directly in a split's folder, such as val/1.jpg or val/images/1.jpg."""
    folders = _folder_key(posixpath.dirname(path))
    return bare_split(folders[-1]) if folders else None


def splits_of_files(files: Sequence[str]) -> dict[str, str | None]:
    """By their names alone. A lone file has no others to go by, and names a split by ending in it."""
    names = {file: posixpath.basename(file).rpartition(".")[0] for file in files}
    splits = splits_among(names.values())
    return {file: splits[name] or (final_split(name) if len(files) == 1 else None) for file, name in names.items()}


def stem(path: str) -> str:
    """A file's name without folders or a photo's suffixes, in the form in which names are compared."""
    name = _comparable(path.replace("\\", "/").rpartition("/")[2])
    while name.endswith(_PHOTO_SUFFIXES):  # converters leave IMG_1.heic.jpg
        name = name.rpartition(".")[0]
    return name


def _comparable(text: str) -> str:
    return normalised_spelling(text).lower()  # as on Windows


@functools.lru_cache(maxsize=2**16)
def _folder_key(folder: str) -> Key:
    return tuple(part for part in _comparable(folder).split("/") if not is_kind_folder(part))


def _masks(source: Source) -> set[str]:
    """Segmentation masks are named after other images. Photos of people in mask/ and no_mask/ are not."""
    images, by_folder = source.images(), defaultdict(list)
    for path in images:
        if _MASK.search(f"/{source.name(path)}"):
            by_folder[posixpath.dirname(path)].append(path)
    if not by_folder:
        return set()
    photos = {stem(path) for path in images if "mask" not in path.split("/")[-2].lower()}
    labelled = {_folder_key(posixpath.dirname(file)) for file in source.with_suffix(".txt", ".xml")}
    masks = set()
    for folder, paths in by_folder.items():
        named_after_photos = sum(re.sub(r"[_-]?(mask|seg|gt)\w*$", "", stem(path)) in photos for path in paths)
        is_vocs = posixpath.basename(folder).lower().startswith("segmentation")
        if is_vocs or (named_after_photos > len(paths) / 2 and _folder_key(folder) not in labelled):
            masks.update(paths)
    return masks


class ImageIndex:
    """An index of a source's images."""

    def __init__(self, source: Source, unread: bool = False, tables: Sequence[str] = ()) -> None:
        """With `unread`, it is an index of the photos of kinds that are not read. `tables` hold the labels."""
        self.source = source
        self.masks = set() if unread else _masks(source)
        self.images = source.unread_images() if unread else [i for i in source.images() if i not in self.masks]
        self._unread = ImageIndex(source, True, tables) if not unread and source.unread_images() else None
        self._keys = {path: self._key(path) for path in self.images}
        self._by_ending: dict[int, dict[Key, list[str]]] = {}
        self._folder_splits: dict[str, str | None] = {}
        folders = {posixpath.dirname(path) for path in self.images}
        self._folder_names = {part for folder in folders for part in _folder_key(folder)}
        self._shared_folders = set(posixpath.commonprefix([source.name(f"{f}/.").split("/") for f in folders]))
        self._own_split = _split_of_export(source.top) or _split_of_export(source.image_folder)
        self._splits_by_parent = _splits_by_parent(source, tables)
        self._splits_with_images = {self._split_of_folder(folder) for folder in folders}

    def split_of(self, path: str) -> str | None:
        """The split that the folders around a file name."""
        return self._split_of_folder(path.rpartition("/")[0])

    def splits_of_label_files(self, files: Sequence[str]) -> dict[str, str | None]:
        """From their names, or else their folders."""
        splits = splits_of_files(files)
        if self.source.chosen:  # the files beside it show that test_pets.json is a split
            beside = self.source.with_suffix(posixpath.splitext(self.source.chosen)[1].lower())
            among = splits_of_files([file for file in beside if posixpath.dirname(file) == self.source.root])
            splits = {file: split or among.get(file) for file, split in splits.items()}
        return {file: split or self.split_of(file) for file, split in splits.items()}

    def has_image(self, path: str) -> bool:
        return path in self._keys

    def is_beside(self, image: str, label_file: str) -> bool:
        """In one folder, or in folders such as images/val and annotations/val."""
        return _folder_key(posixpath.dirname(image)) == _folder_key(posixpath.dirname(label_file))

    def has_stem(self, name: str) -> bool:
        return (stem(name),) in self._endings(1) or bool(self._unread and self._unread.has_stem(name))

    def find(self, reference: str, label_file: str, split: str | None = None) -> list[str]:
        """The images that fit best a path written in `label_file`, perhaps on another machine.

        A photo of a kind that is not read is given only if no other fits.
        """
        reference = reference.strip().replace("\\", "/")
        folder = label_file.rpartition("/")[0]
        wanted = reference if re.match(r"/|\w+:/", reference) else f"{folder}/{reference}"
        if wanted in self._keys:
            return [wanted]
        key = self._key(wanted)
        matches = self._longest_ending(key)
        matches = [path for path in matches if self._is_plausible(path, key, _folder_key(folder), split)]
        if not matches and unquote(reference) != reference:
            return self.find(unquote(reference), label_file, split)
        if not matches:
            return self._unread.find(reference, label_file, split) if self._unread else []
        if len(matches) == 1:
            return matches
        ranks = [self._rank(path, wanted, label_file, split) for path in matches]
        best = max(ranks)
        return [path for path, rank in zip(matches, ranks, strict=True) if rank == best]

    def find_each(self, references: Sequence[tuple[str, str | None]], label_file: str) -> list[list[str]]:
        """`find` for all the paths in one file, each with its split. Two different paths never share an image."""
        found = [self.find(path, label_file, split) or self._outside(path, label_file) for path, split in references]
        claims = defaultdict(set)
        for (reference, _), matches in zip(references, found, strict=True):
            if len(matches) == 1:
                claims[matches[0]].add(reference)
        for (reference, _), matches in zip(references, found, strict=True):
            contested = len(matches) == 1 and len(claims[matches[0]]) > 1
            if contested and not matches[0].endswith("/" + reference.replace("\\", "/").lstrip("./")):
                matches.clear()
        return found

    def _outside(self, reference: str, label_file: str) -> list[str]:
        """A path that leads out of the source to a real file is followed, unless the user said where to look."""
        if self.source.image_folder:
            return []
        path = locations.join(posixpath.dirname(label_file), reference.strip().replace("\\", "/"))
        if locations.is_remote(path) or not path.lower().endswith(IMAGE_SUFFIXES) or not locations.exists(path):
            return []
        self.source.include(posixpath.dirname(path))
        return [path] if path in self.source.files else []

    @staticmethod
    def _key(path: str) -> Key:
        folder, _, name = path.rpartition("/")
        return (*_folder_key(folder), stem(name))

    def _endings(self, length: int) -> dict[Key, list[str]]:
        if length not in self._by_ending:
            index = self._by_ending[length] = defaultdict(list)
            for path, key in self._keys.items():
                index[key[-length:]].append(path)
        return self._by_ending[length]

    def _longest_ending(self, key: Key) -> list[str]:
        matches = self._endings(1).get(key[-1:], [])
        for length in range(2, len(key) + 1):
            if len(matches) < 2 or key[-length:] not in self._endings(length):
                break
            matches = self._endings(length)[key[-length:]]
        return matches

    def _is_plausible(self, path: str, wanted: Key, label_folder: Key, split: str | None) -> bool:
        """When train/1.jpg is missing, val/1.jpg must not take its labels."""
        folders = self._keys[path][:-1]
        if folders in (label_folder, wanted[:-1]):
            return True
        if any(part in self._folder_names and part not in folders for part in wanted[:-1]):
            return False
        own, written = self.split_of(path), whole_split(wanted[-2]) if len(wanted) > 1 else None
        if own is None or own == (written or split):
            return True
        # Split files are often cut from one annotation file, and leave all the images in train/.
        return not written and (split is None or split not in self._splits_with_images)

    def _rank(self, path: str, wanted: str, label_file: str, split: str | None) -> tuple[int, ...]:
        parts, label_name = path.split("/"), _comparable(posixpath.basename(label_file))
        return (
            self.split_of(path) == split,
            len(posixpath.commonprefix([parts, label_file.split("/")])),
            len(posixpath.commonprefix([parts[::-1], wanted.split("/")[::-1]])),
            _comparable(parts[-2]) in label_name,  # train2017/ for instances_train2017.json
            _comparable(parts[-1]) == _comparable(posixpath.basename(wanted)),
            parts[-1].rpartition(".")[0] == posixpath.basename(wanted),
        )

    def _split_of_folder(self, folder: str) -> str | None:
        if folder not in self._folder_splits:
            ancestors = _ancestors(self.source, folder)[::-1]  # the nearest first
            # A folder around all the images, such as my_test_project, is not a split unless that is its whole name.
            bare = [whole_split(name) if name in self._shared_folders else bare_split(name) for _, name in ancestors]
            hinted = [
                self._splits_by_parent.get(parent, {}).get(name)
                for parent, name in ancestors
                if name not in self._shared_folders
            ]
            self._folder_splits[folder] = next(filter(None, bare + hinted), self._own_split)
        return self._folder_splits[folder]


def _ancestors(source: Source, folder: str) -> list[tuple[Key, str]]:
    """Each folder on the way down to this one, as the folders above it and its name."""
    parts = source.name(f"{folder}/.").split("/")
    return [(tuple(parts[:depth]), name) for depth, name in enumerate(parts)]


def _splits_by_parent(source: Source, tables: Sequence[str]) -> dict[Key, dict[str, str | None]]:
    children = defaultdict(set)
    for folder in source.filled_folders().union(map(posixpath.dirname, tables)):
        for parent, name in _ancestors(source, folder):
            children[parent].add(name)
    return {parent: splits_among(names) for parent, names in children.items()}


def _split_of_export(folder: str | None) -> str | None:
    """A folder that is one split of a larger export, such as export/valid, stays that split."""
    parent, name = posixpath.split(folder or "")
    split = whole_split(name)
    return split if split and "train" in map(whole_split, locations.contents_of(parent)) else None


def dataset_folder(folder: str) -> str:
    """`pets` for pets/images/train and for pets/valid/images."""
    parent, name = posixpath.split(folder)
    return dataset_folder(parent) if name and (split_in(name) or is_kind_folder(name)) else folder

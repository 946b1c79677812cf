"""What paths say: which split a file is in, and which image a label means."""

import functools
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

from oxherd import locations
from oxherd.data.source import Source
from oxherd.data.suffixes import IMAGE_SUFFIXES

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset", "minitrain"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "minival", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
# Folders named for the kind of file in them. Without these, a label's path and its image's path are the same.
_KIND_FOLDER = re.compile(r"(jpeg)?images?|imgs?|labels?|annotations?|annots?|anns?|xmls?|txts?|\.{0,2}")
# Words that say nothing of a name's subject, so that obj_Validation_data is as plain as `val`.
_FILLER = re.compile(rf"{_KIND_FOLDER.pattern}|photos?|obj|data(set)?|set|split|instances|coco|json")
_MASK = re.compile(r"/(segmentation(class|object)\w*|masks?)/[^/]+\.png$", re.IGNORECASE)

Key = tuple[str, ...]


def split_in(name: str) -> str | None:
    """`instances_val2017`, `obj_Train_data` and `trainImages` each name a split; `interval` does not."""
    splits = [_SPLIT_WORDS[word] for word in _words(name) if word in _SPLIT_WORDS]
    return "train" if splits[-2:] == ["train", "val"] else splits[-1] if splits else None


def _words(name: str) -> list[str]:
    words = map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    return [word for word in words if not _FILLER.fullmatch(word)]


def _plain_split(name: str) -> str | None:
    """Of a name that says nothing else: `val2017` or `val_images`, but not `test_tube`."""
    return whole_split(name) or (split_in(name) if set(_words(name)) <= _SPLIT_WORDS.keys() else None)


def split_in_path(path: str) -> str | None:
    """Of a file directly in a split's folder, such as val/1.jpg or val/images/1.jpg."""
    folders = _folder_key(posixpath.dirname(path))
    return _plain_split(folders[-1]) if folders else None


def is_kind_folder(name: str) -> bool:
    return bool(_KIND_FOLDER.fullmatch(name.lower()))


def stem(path: str) -> str:
    """A file's name without folders or an image's suffix, in the form in which names are compared."""
    name = _comparable(path.replace("\\", "/").rpartition("/")[2])
    return name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name


def plain_spelling(text: str) -> str:
    """macOS stores accents as separate characters, and pasted text brings no-break spaces. Both look the same."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _comparable(text: str) -> str:
    return plain_spelling(text).lower()  # as on Windows


@functools.lru_cache(maxsize=2**16)
def _folder_key(folder: str) -> Key:
    return tuple(part for part in _comparable(folder).split("/") if not is_kind_folder(part))


def _masks(source: Source) -> set[str]:
    """Segmentation masks are named after other images. Photos of people in mask/ and no_mask/ are not."""
    images, by_folder = source.images(), defaultdict(list)
    for path in images:
        if _MASK.search(path, len(source.root)):
            by_folder[posixpath.dirname(path)].append(path)
    if not by_folder:
        return set()
    photos = {stem(path) for path in images if "mask" not in path.split("/")[-2].lower()}
    labelled = {_folder_key(posixpath.dirname(file)) for file in source.with_suffix(".txt", ".xml")}
    masks = set()
    for folder, paths in by_folder.items():
        twins = sum(re.sub(r"[_-]?(mask|seg|gt)\w*$", "", stem(path)) in photos for path in paths)
        is_vocs = posixpath.basename(folder).lower().startswith("segmentation")
        if is_vocs or (twins > len(paths) / 2 and _folder_key(folder) not in labelled):
            masks.update(paths)
    return masks


class Layout:
    """An index of a source's images."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.masks = _masks(source)
        self.images = [path for path in source.images() if path not in self.masks]
        self._keys = {path: self._key(path) for path in self.images}
        self._by_ending: dict[int, dict[Key, list[str]]] = {}
        self._folder_splits: dict[str, str | None] = {}
        folders = {posixpath.dirname(path) for path in self.images}
        self._folder_names = {part for folder in folders for part in _folder_key(folder)}
        self._shared_folders = set(posixpath.commonprefix([source.name(f"{f}/.").split("/") for f in folders]))
        self._own_split = self._split_of_root()
        self._splits_with_images = {self._split_of_folder(folder) for folder in folders}

    def split_of(self, path: str) -> str | None:
        """The split that the folders around a file name."""
        return self._split_of_folder(path.rpartition("/")[0])

    def splits_of_label_files(self, files: Sequence[str]) -> dict[str, str | None]:
        """From their names, or else their folders. A word that tells no file from another may be just the subject."""
        names = {file: posixpath.basename(file).rpartition(".")[0] for file in files}
        names_differ = len(set(map(split_in, names.values()))) > 1
        splits = {}
        for file, name in names.items():
            words = _words(name) or [""]
            if names_differ or _plain_split(name) or (len(files) == 1 and words[-1] in _SPLIT_WORDS):
                splits[file] = split_in(name) or self.split_of(file)
            else:  # val_small is a split, and covid_test_kits is not
                splits[file] = self.split_of(file) or _SPLIT_WORDS.get(words[-1]) or _SPLIT_WORDS.get(words[0])
        return splits

    def has_stem(self, name: str) -> bool:
        return (stem(name),) in self._endings(1)

    def find(self, reference: str, label_file: str, split: str | None = None) -> list[str]:
        """The images that fit best a path written in `label_file`, perhaps on another machine."""
        reference = reference.strip().replace("\\", "/")
        folder = label_file.rpartition("/")[0]
        wanted = reference if re.match(r"/|\w+:/", reference) else f"{folder}/{reference}"
        if wanted in self._keys:
            return [wanted]
        key = self._key(wanted)
        matches = self._longest_ending(key)
        matches = [path for path in matches if self._is_plausible(path, key, _folder_key(folder), split)]
        if not matches:
            return self.find(unquote(reference), label_file, split) if unquote(reference) != reference else []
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
        """A path that leads out of the source to a real file is followed."""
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
            parts = self.source.name(f"{folder}/.").split("/")[::-1]  # the nearest first
            # A folder around all the images, such as my_test_project, is not a split unless that is its whole name.
            plain = [whole_split(part) if part in self._shared_folders else _plain_split(part) for part in parts]
            hinted = [split_in(part) for part in parts if part not in self._shared_folders]
            self._folder_splits[folder] = next(filter(None, plain + hinted), self._own_split)
        return self._folder_splits[folder]

    def _split_of_root(self) -> str | None:
        """A source that is one split of a larger export, such as export/valid, stays that split."""
        parent, name = posixpath.split(self.source.root)
        split = whole_split(name)
        return split if split and "train" in map(whole_split, locations.contents_of(parent)) else None


def dataset_folder(folder: str) -> str:
    """`pets` for pets/images/train and for pets/valid/images."""
    parent, name = posixpath.split(folder)
    return dataset_folder(parent) if name and (split_in(name) or is_kind_folder(name)) else folder


def whole_split(name: str) -> str | None:
    return _SPLIT_WORDS.get(name.lower().rstrip("0123456789_-"))

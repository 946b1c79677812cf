"""The folder that `label` writes: copies of the images, their pre-labels, and the mark."""

import itertools
import posixpath
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2

from oxherd.data.images.suffixes import IMAGE_SUFFIXES
from oxherd.data.ingest.formats.yolo_classes import is_names_file
from oxherd.data.ingest.image_index import stem
from oxherd.data.ingest.model_labels import MARK, Mark, read_mark, sha256_of
from oxherd.errors import OxherdError
from oxherd.model.folder import ModelInfo
from oxherd.prediction.label_formats import LabelFormat, PreLabelled
from oxherd.prediction.media import Media
from oxherd.prediction.predictor import READERS, Found
from oxherd.read_ahead import read_ahead
from oxherd.storage import locations
from oxherd.text import counted, valid_utf8
from oxherd_runtime.images.decoding import open_image

LONGEST_STEM = 180  # bytes. A name may have 255
BROWSER_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")
_UNFINISHED = ".oxherd-label-"  # hidden, so that what an interruption leaves is never read as data
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%#]')


def replaceable_files(folder: Path, overwrite: bool) -> list[Path]:
    """Those of an earlier `label`. Anything that was edited or added may be a review, and stops the command."""
    with locations.explained("list", folder):
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")] if folder.exists() else []
        paths = (path for entry in entries for path in (entry, *(entry.rglob("*") if entry.is_dir() else ())))
        files = [path for path in paths if not path.is_dir() and not path.name.startswith(".")]
    if not files:
        return []
    if folder / MARK not in files:
        raise OxherdError(f"{folder} is not empty, and has no {MARK}. Give --out a new folder.")
    if not overwrite:
        raise OxherdError(f"{folder} holds earlier pre-labels. Choose another place, or pass --overwrite.")
    mark, names = read_mark(folder), {path.relative_to(folder).as_posix() for path in files} - {MARK}
    changed = sorted(mark.sha256.keys() - names)
    changed += [name for name in sorted(names) if not mark.wrote(name, locations.read(folder / name))]
    if changed:
        raise OxherdError(
            f"{folder} may hold reviewed work: {counted(len(changed), 'file')} changed since it was labelled, such as "
            f"{changed[0]}. --overwrite does not replace that. Give --out a new folder, or delete this one."
        )
    return files


def write_folder(
    folder: Path,
    found: Sequence[Found],
    media: Media,
    label_format: LabelFormat,
    info: ModelInfo,
    mark: Mark,
    overwrite: bool,
    progress: Callable[[int, int], None],
) -> None:
    """`mark` is filled in. Earlier pre-labels stay until the new ones are whole."""

    def copy(location: str) -> tuple[bytes, str, tuple[int, int]]:
        return _portable_copy(location, label_format, info)

    sources = [each.location for each in found]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=folder) as unfinished:

        def write(name: str, content: bytes) -> None:
            locations.write(Path(unfinished, name), content, durable=False)
            mark.sha256[name] = sha256_of(content)

        images, copies = [], read_ahead(copy, sources, READERS, most=READERS)
        stems = _distinct_stems([media.name(source) for source in sources])
        for each, name, (content, suffix, size) in zip(found, stems, copies, strict=True):
            write(f"{label_format.images}/{name}{suffix}", content)
            mark.originals[name + suffix] = valid_utf8(each.location)
            images.append(PreLabelled(name + suffix, *size, each.detections))
            progress(len(images), len(found))
        for name, text in label_format.write(images, info.classes, mark.model):
            write(name, text.encode(errors="replace"))

        for path in replaceable_files(folder, overwrite):  # again, as a review may have begun meanwhile
            path.unlink()
        for entry in folder.iterdir():
            if not entry.name.startswith("."):
                shutil.rmtree(entry)
        locations.write(folder / MARK, mark.model_dump_json(indent=1).encode())  # first, so that no label lacks it
        for entry in list(Path(unfinished).iterdir()):
            entry.rename(folder / entry.name)


def _distinct_stems(paths: Sequence[str]) -> list[str]:
    """One flat folder, so that a subfolder called `val` makes no split. Equal names get their folders in front."""

    def usable(path: str) -> str:
        name = _UNSAFE.sub("_", valid_utf8(posixpath.splitext(path)[0]))
        name = name.encode()[-LONGEST_STEM:].decode(errors="ignore").strip(". ") or "image"
        return f"{name}_" if is_names_file(f"{name}.txt") else name  # or its YOLO labels would be taken for classes

    short = [usable(posixpath.basename(path)) for path in paths]
    uses, taken, stems = Counter(map(stem, short)), set[str](), []
    for path, name in zip(paths, short, strict=True):
        wanted = name if uses[stem(name)] == 1 else usable(path)
        numbered = (wanted if number == 1 else f"{wanted}-{number}" for number in itertools.count(1))
        stems.append(next(option for option in numbered if stem(option) not in taken))
        taken.add(stem(stems[-1]))
    return stems


def _portable_copy(location: str, label_format: LabelFormat, info: ModelInfo) -> tuple[bytes, str, tuple[int, int]]:
    """The content, its suffix and its size. Tools disagree about EXIF rotation, so such a photo is saved upright."""
    image, suffix = open_image(locations.read(location)), posixpath.splitext(location)[1]
    if label_format.is_shown_by_a_browser:
        is_usable = suffix.lower() in BROWSER_SUFFIXES and not (image.raster and image.raster.is_deep)
    else:
        is_usable = suffix.lower() in IMAGE_SUFFIXES
    if is_usable and image.orientation == 1:
        return image.content, suffix, image.displayed_size
    suffix = suffix if suffix.lower() in (".jpg", ".jpeg") else ".png"
    quality = [] if suffix == ".png" else [cv2.IMWRITE_JPEG_QUALITY, 95]
    pixels = image.decode(info.preprocessing.deep_range)
    return cv2.imencode(suffix, pixels, quality)[1].tobytes(), suffix, image.displayed_size

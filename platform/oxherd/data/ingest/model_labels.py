"""The file that marks a folder as model-labelled. `oxherd label` writes it, and reading the folder tells of it."""

import hashlib
import posixpath

from pydantic import BaseModel

from oxherd.data.ingest.annotations import Annotations
from oxherd.storage import locations
from oxherd.storage.versioned import parse_versioned
from oxherd.text import counted

FORMAT_VERSION = 1
MARK = "model-labelled.json"


class Mark(BaseModel):
    format_version: int = FORMAT_VERSION
    model: str
    score_threshold: float
    originals: dict[str, str]
    """By the name of each image in the folder, where it was copied from. With --pick, the most useful comes first."""
    sha256: dict[str, str]
    """By path in the folder, of every file as it was written."""

    def wrote(self, name: str, content: bytes) -> bool:
        return self.sha256.get(name) == sha256_of(content)


def sha256_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_mark(folder: locations.Location) -> Mark:
    path = f"{folder}/{MARK}"
    return parse_versioned(Mark, locations.read(path), path, "Delete it.")


def note_model_labels(annotations: Annotations) -> None:
    """A label file that was edited in place may be reviewed in whole or in part, so it is told apart."""
    source = annotations.source
    for path in (path for path in source.with_suffix(MARK) if posixpath.basename(path) == MARK):
        mark = read_mark(folder := posixpath.dirname(path))
        names = {f"{folder}/{name}": name for name in mark.sha256}
        used = [image.label_file for image in annotations.images if image.label_file in names]
        files = sorted(set(map(str, used)))
        contents = zip(files, locations.read_each(files), strict=True)
        edited = {file for file, content in contents if not mark.wrote(names[file], content)}
        if used:
            changed = sum(file in edited for file in used)
            annotations.is_model_labelled |= not changed
            review = (
                f"The label files of {changed:,} were edited since" if changed else "No label file was edited since"
            )
            annotations.notes.append(
                f"{counted(len(used), 'model-labelled image')}, by {mark.model}. {review}. Unreviewed labels teach a "
                f"model's own mistakes, and hide them in scores. After a review, delete {source.name(path)}."
            )

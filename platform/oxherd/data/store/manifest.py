"""The file that makes a folder a prepared dataset. It is written last."""

from typing import Annotated

from pydantic import BaseModel, Field

from oxherd.errors import OxherdError
from oxherd.storage import locations
from oxherd.storage.versioned import parse_versioned

FORMAT_VERSION, COMBINATION_VERSION = 2, 3  # only a combination, which has `sources`, needs the second
MANIFEST = "oxherd-dataset.json"
UNFINISHED = "oxherd-unfinished"
"""Marks a folder that `prepare` has begun to fill, and may therefore fill again."""
REPORT_FILES = REPORT_TEXT, REPORT_JSON, REPORT_PICTURE = ("report.txt", "report.json", "samples.jpg")
SHARD_NAME = r"(train|val|test)-\d{5,}-[0-9a-f]{12}\.arrow"
SIDE_FILE_NAME = r"(identities|frames|groups)-(train|val|test)-[0-9a-f]{12}\.bin"
SIZE_EDGES = (8, 16, 32, 96, 256)
"""Boxes are counted by the square root of their area, in pixels, between these edges."""
SIDE_STEP = 32
DROPPED = -1

SideFile = Annotated[str | None, Field(pattern=f"^{SIDE_FILE_NAME}$")]


class ShardInfo(BaseModel):
    name: str = Field(pattern=f"^{SHARD_NAME}$")
    rows: int
    size: int
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    source: int | None = None
    """In a combination: the index of the source whose folder holds the file."""
    left_out: list[int] = []
    """In a combination: rows of the file that `rows` does not count."""


class SplitInfo(BaseModel):
    images: int
    background_images: int
    boxes: int
    ignored_boxes: int
    """Crowd and difficult boxes, which `boxes` includes."""
    max_boxes: int
    boxes_by_class: list[int]
    boxes_by_size: list[int]
    frame: tuple[float, float] = (1.0, 1.0)
    """The share of a square's width and height that the images reach, when each is fitted into it."""
    images_by_side: dict[int, int] = {}
    """By their longer side, rounded up to a multiple of SIDE_STEP. Format 1 lacks this and the next."""
    log_shares_by_class: list[float] = []
    """Summed over the boxes: the logarithm of the square root of the area, as a share of the image's longer side."""
    shards: list[ShardInfo]
    identities: SideFile = None
    """The file that tells its images from others. Format 1 has no side files."""
    frames: SideFile = None
    """The file by which its near-identical frames are found."""
    groups: SideFile = None
    """The file that says which of its images are copies, or frames of one clip. The training split has none."""

    @property
    def side_files(self) -> list[str]:
        return [name for name in (self.identities, self.frames, self.groups) if name]


class HoldOut(BaseModel):
    fraction: float
    seed: int


class ProblemInfo(BaseModel):
    count: int
    meaning: str
    examples: list[str]


class SourceInfo(BaseModel):
    """A prepared dataset that is part of a combination."""

    name: str
    """Goes before the names of its images. Empty if it is the only source."""
    location: str
    """Only the folder's name if it lies beside the combination, so that a storage can be moved."""
    version: str
    """Which of the versions that its folder has held."""
    labels: list[int]
    """For each of its own classes, the index in the combination, or DROPPED."""
    is_held_out: bool
    """Whether Oxherd chose its validation split."""


class Manifest(BaseModel):
    format_version: int = COMBINATION_VERSION
    fingerprint: str
    source_key: str = ""
    """A hash of where the source was, to tell an update from a replacement by another dataset."""
    source_format: str
    classes: list[str]
    has_class_names: bool = True
    """False if the source only numbers its classes, so that "0" and "1" say nothing of what they show."""
    is_model_labelled: bool = False
    """True for the output of `oxherd label` in which no label file was edited."""
    category_ids: list[int]
    pixel_range: tuple[float, float] | None = None
    """The values of a deep image that become 0 and 255."""
    hold_out: HoldOut | None = None
    """How the validation split was chosen, if the source has none."""
    splits: dict[str, SplitInfo]
    problems: dict[str, ProblemInfo]
    notes: list[str]
    sources: list[SourceInfo] = []

    def undeclared(self, source: SourceInfo) -> list[int]:
        """The classes whose objects may be in its images without a label."""
        return sorted(set(range(len(self.classes))).difference(source.labels))


def is_prepared(folder: str) -> bool:
    return locations.exists(f"{folder}/{MANIFEST}")


def read_manifest(folder: str) -> Manifest:
    path = f"{folder}/{MANIFEST}"
    if not is_prepared(folder):
        raise OxherdError(f"{folder} is not a prepared dataset: it has no {MANIFEST}. Make one with `oxherd prepare`.")
    manifest = parse_versioned(Manifest, locations.read(path), path, "Prepare the dataset again.")
    if manifest.format_version == 1:
        manifest.has_class_names = not any(note.startswith("No class names were found") for note in manifest.notes)
    return manifest

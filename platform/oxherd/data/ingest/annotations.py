"""What every reader produces: images with their boxes, and one class list shared by name."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.class_names import ClassNames, normalised_spelling
from oxherd.data.images.suffixes import UNREAD_IMAGE_SUFFIXES
from oxherd.data.ingest.problems import Problems
from oxherd.data.ingest.source import Source
from oxherd.errors import OxherdError
from oxherd.text import valid_utf8

MAX_BOXES_PER_IMAGE = 20_000
CROWD_ATTRIBUTES = ("iscrowd", "is_crowd", "crowd")
"""What users of CVAT call the attribute that marks a crowd."""

Box = tuple[float, float, float, float]
Row = tuple[float, float, float, float, int, bool, bool, float]
"""x1, y1, x2, y2, class index, crowd, difficult, and the recorded area or 0."""
LABEL, CROWD, DIFFICULT, AREA = range(4, 8)


@dataclass(slots=True)
class LabelledImage:
    path: str
    name: str
    label_file: str | None
    split: str | None
    rows: np.ndarray  # float64 [boxes, 8], as in Row
    recorded_size: tuple[float, float] | None = None
    relative: bool = False  # corners are shares of the image's width and height
    image_id: int | None = None
    as_displayed: bool = False  # the boxes follow the photo's EXIF turn, whatever size is recorded
    is_embedded: bool = False  # `path` is a LabelMe file that holds the image

    def fits(self, size: tuple[float, float]) -> bool:
        """Whether every box lies in a frame of this width and height, give or take a pixel."""
        return not (self.rows[:, :4] > (size[0] + 1, size[1] + 1) * 2).any()


class Annotations:
    def __init__(self, source: Source, settings: DatasetConfig) -> None:
        self.source = source
        self.settings = settings
        self.images: list[LabelledImage] = []
        self.category_ids: dict[str, int] = {}
        self.has_class_names = True
        """False if the source numbers its classes and names none."""
        self.is_model_labelled = False
        self.problems = Problems()
        self.lost: defaultdict[str, Problems] = defaultdict(Problems)
        """By split, the problems that cost a whole image."""
        self.notes: list[str] = []
        self.reported: set[str] = set()
        """The photos that are left out, and that a problem or a note already tells of."""
        self._classes = ClassNames()
        self._indices: dict[str, int] = {}  # by every spelling met
        self._taken_ids: set[int] = set()

    def class_index(self, name: str, category_id: int | None = None) -> int:
        """The name decides, so files may number their classes differently. The first id given for it is kept."""
        name = valid_utf8(normalised_spelling(name).strip())
        if name in self._indices:
            return self._indices[name]
        index = self._classes.find(name)
        if index is None:
            if category_id is None or category_id in self._taken_ids:
                category_id = max(self._taken_ids, default=-1) + 1
            index = self._classes.append(name)
            self.category_ids[name] = category_id
            self._taken_ids.add(category_id)
        else:
            self.problems.add("similar_class_names", f"{self._classes.names[index]} and {name}")
        self._indices[name] = index
        return index

    def declare_classes(self, names: dict[int, str], file: str) -> dict[int, int]:
        """Takes a file's class list, and gives the class index for each of its numbers."""
        self.problems.add("repeated_class_name", self.source.name(file), len(names) - len(set(names.values())))
        return {number: self.class_index(names[number], number) for number in sorted(names)}

    def sort_classes(self) -> None:
        """For formats with no class list, so that neither order nor spelling depends on which file came first."""
        names: dict[int, str] = {}
        for name in sorted(self._indices):
            names.setdefault(self._indices[name], name)
        new_index = np.argsort(list(names))
        for image in self.images:
            image.rows[:, LABEL] = new_index[image.rows[:, LABEL].astype(int)]
        self._classes = ClassNames(names.values())
        self._indices = {name: int(new_index[index]) for name, index in self._indices.items()}
        self.category_ids = {name: index for index, name in enumerate(names.values())}

    def add(
        self,
        path: str,
        label_file: str | None,
        split: str | None,
        rows: Sequence[Row],
        recorded_size: tuple[object, object] = (None, None),
        relative: bool = False,
        image_id: int | None = None,
        as_displayed: bool = False,
    ) -> LabelledImage:
        if len(rows) > MAX_BOXES_PER_IMAGE:
            raise OxherdError(
                f"{label_file} gives {self.source.name(path)} {len(rows):,} boxes, and the limit is "
                f"{MAX_BOXES_PER_IMAGE:,} an image. Cut the image into tiles."
            )
        table = np.array(rows, np.float64).reshape(-1, 8)
        name, size = self.source.name(path), _valid_size(*recorded_size)
        self.images.append(LabelledImage(path, name, label_file, split, table, size, relative, image_id, as_displayed))
        return self.images[-1]

    def leave_out(self, kind: str, path: str) -> None:
        """Reports a photo or a video that is not used, once."""
        if path not in self.reported:
            self.reported.add(path)
            self.problems.add(kind, self.source.name(path))

    def report_unread_photo(self, path: str, split: str | None) -> None:
        """Counts against its split, once, a labelled photo of a kind that is not read."""
        if path not in self.reported:
            self.reported.add(path)
            self.lost[split or "train"].add("unread_image", self.source.name(path))

    def only_match(self, matches: list[str], place: str, split: str | None, kind: str = "missing_image") -> str | None:
        """The image that a label refers to; of identical files, any will do. If there is none, that is `kind`."""
        if matches and matches[0].lower().endswith(UNREAD_IMAGE_SUFFIXES):
            self.report_unread_photo(matches[0], split)
            return None
        if len(matches) == 1:
            return matches[0]
        if matches and self.source.are_identical(matches):
            return max(matches, key=lambda path: path.count("/"))  # images/1.jpg rather than a stray 1.jpg
        if matches:
            self.reported.update(matches[:3])
            kind, place = "ambiguous_image", f"{place}: {' or '.join(map(self.source.name, matches[:3]))}"
        self.lost[split or "train"].add(kind, place)
        return None


def _valid_size(width: object, height: object) -> tuple[float, float] | None:
    """Tools leave the size out, or write 0, when they do not know it."""
    try:
        size = float(str(width)), float(str(height))
    except ValueError:
        return None
    return size if all(0 < side < np.inf for side in size) else None


def enclosing_box(points: Sequence[float]) -> Box:
    """`points` is x, y, x, y and so on."""
    xs, ys = points[0::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def box_around_rotated(box: Box, degrees: str | float | None) -> Box | None:
    """The upright box around one that is turned about its centre, as CVAT records it. None if it is not turned."""
    try:
        angle = math.radians(float(degrees or 0) % 360)
    except (TypeError, ValueError):  # a user's own attribute of that name
        return None
    if not angle:
        return None
    x1, y1, x2, y2 = box
    x, y, rx, ry = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    reach_x, reach_y = rx * cos + ry * sin, rx * sin + ry * cos
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y


def is_set(flag: object) -> bool:
    return bool(flag) and str(flag).strip().lower() in ("1", "1.0", "true", "yes")

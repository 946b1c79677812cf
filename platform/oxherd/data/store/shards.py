"""A shard: one Arrow IPC file of encoded images and their boxes, read in place from a memory map."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from oxherd.data.store.manifest import DROPPED
from oxherd.errors import OxherdError
from oxherd.storage import locations
from oxherd.storage.retries import retried
from oxherd_runtime.images.decoding import ImageFile, open_stored
from oxherd_runtime.images.pixel_range import Range
from oxherd_runtime.images.resizing import AREA

SCHEMA = pa.schema(
    [
        ("file_name", pa.string()),
        ("image_id", pa.int64()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("orientation", pa.int8()),
        ("image", pa.large_binary()),
        ("boxes", pa.list_(pa.list_(pa.float32(), 4))),
        ("labels", pa.list_(pa.int64())),
        ("crowd", pa.list_(pa.bool_())),
        ("difficult", pa.list_(pa.bool_())),
        ("areas", pa.list_(pa.float64())),
    ]
)
_IMAGE_COLUMNS = ("file_name", "image_id", "width", "height", "orientation")
_BOX_COLUMNS = ("labels", "crowd", "difficult", "areas")


class Origin(NamedTuple):
    """One source of a combination."""

    number: int = 0
    name: str = ""
    labels: Sequence[int] | None = None  # for each stored label, the combination's or DROPPED
    undeclared: Sequence[int] = ()  # classes whose objects may be in its images without a label


ONLY_SOURCE = Origin()


@dataclass(frozen=True, slots=True, eq=False)
class Record:
    """One image and its labels. The arrays are read-only views of the shard: copy one before changing it."""

    file_name: str
    image_id: int
    width: int
    height: int
    orientation: int  # the EXIF turn that takes the stored pixels to the labels' frame
    boxes: np.ndarray  # float32 [n, 4]: x1, y1, x2, y2 in pixels
    labels: np.ndarray  # int64 [n]
    crowd: np.ndarray  # bool [n]
    difficult: np.ndarray  # bool [n]
    areas: np.ndarray  # float64 [n]
    content: np.ndarray = field(repr=False)  # uint8: the encoded image
    row: int = 0  # in its split, once it is read from a shard
    pixel_range: Range | None = None  # the dataset's, for a deep image
    origin: Origin = ONLY_SOURCE

    @property
    def box_shares(self) -> np.ndarray:
        return np.asarray(self.boxes / ((self.width, self.height) * 2))

    def decode(self, reduction: int = 1) -> np.ndarray:
        """uint8 [h, w, 3] BGR in the labels' frame. A JPEG comes `reduction` (1, 2, 4 or 8) times smaller."""
        with self.opened() as image:
            return image.decode(self.pixel_range, reduction)

    def decode_shrunk(self, side: int) -> np.ndarray:
        """As prediction fits it to an input of that side. A smaller image keeps its own size."""
        with self.opened() as image:
            return image.decode_shrunk(side, AREA, self.pixel_range).pixels

    @contextmanager
    def opened(self) -> Iterator[ImageFile]:
        try:
            yield open_stored(self.content, (self.width, self.height), self.orientation)
        except OxherdError as error:
            raise OxherdError(
                f"The shard that holds {self.file_name} is damaged. Prepare the dataset again."
            ) from error


def encode_shard(records: Sequence[Record]) -> pa.Buffer:
    starts = pa.array(np.cumsum([0, *(len(record.labels) for record in records)]), pa.int32())
    corners = pa.array(np.concatenate([record.boxes for record in records]).ravel())
    columns = {name: [getattr(record, name) for record in records] for name in _IMAGE_COLUMNS + _BOX_COLUMNS}
    for name in _BOX_COLUMNS:
        columns[name] = pa.ListArray.from_arrays(starts, np.concatenate(columns[name]))
    columns["boxes"] = pa.ListArray.from_arrays(starts, pa.FixedSizeListArray.from_arrays(corners, 4))
    columns["image"] = [record.content.data for record in records]
    return _as_file(columns)


@retried
def read_without_images(path: str) -> pa.Buffer:
    """The shard with empty images. Theirs are not read, which on S3 saves nearly all of the download."""
    options = pa.ipc.IpcReadOptions(included_fields=[n for n, name in enumerate(SCHEMA.names) if name != "image"])
    with locations.explained("read", path), locations.filesystem(path).open(path, cache_type="none") as file:
        batch = pa.ipc.open_file(file, options=options).get_batch(0)
    return _as_file({name: batch[name] for name in batch.schema.names} | {"image": [b""] * len(batch)})


def _as_file(columns: dict[str, Any]) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, SCHEMA) as writer:
        writer.write_batch(pa.RecordBatch.from_pydict(columns, SCHEMA))
    return sink.getvalue()


class Shard:
    """Holds no Python object for a row, so forked processes share its memory for good."""

    def __init__(
        self,
        buffer: pa.Buffer,
        first_row: int = 0,
        pixel_range: Range | None = None,
        origin: Origin = ONLY_SOURCE,
        left_out: Sequence[int] = (),
    ) -> None:
        self._first_row, self._pixel_range, self._origin = first_row, pixel_range, origin
        batch = pa.ipc.open_file(buffer).get_batch(0)
        self._stored_rows = np.delete(np.arange(len(batch)), list(left_out))
        self._names = batch["file_name"]
        self._numbers = np.stack([batch[name].to_numpy() for name in _IMAGE_COLUMNS[1:]], axis=1)[self._stored_rows]
        _, image_starts, images = batch["image"].buffers()
        self._image_starts = np.frombuffer(image_starts, np.int64)
        self._images = np.frombuffer(images, np.uint8)
        self._box_starts = batch["labels"].offsets.to_numpy()
        self._box_columns = [batch["boxes"].values.values.to_numpy().reshape(-1, 4)]
        self._box_columns += [batch[name].values.to_numpy(zero_copy_only=False) for name in _BOX_COLUMNS]
        if origin.labels is not None:
            self._relabel(np.array(origin.labels, np.int64))
        for column in self._box_columns:
            column.flags.writeable = False

    def _relabel(self, new_labels: np.ndarray) -> None:
        """Also drops the boxes of the rows that are left out."""
        rows = np.repeat(np.arange(len(self._names)), np.diff(self._box_starts))
        self._box_columns[1] = labels = new_labels[self._box_columns[1]]
        is_kept = (labels != DROPPED) & np.isin(rows, self._stored_rows)
        self._box_columns = [column[is_kept] for column in self._box_columns]
        self._box_starts = np.searchsorted(rows[is_kept], [*self._stored_rows, len(self._names)])

    def sizes(self) -> np.ndarray:
        """[rows, 2]: width and height."""
        return self._numbers[:, 1:3]

    def labels(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the label of each box that is neither a crowd nor difficult."""
        _, labels, crowd, difficult, _ = self._box_columns
        rows, is_target = np.repeat(np.arange(len(self._numbers)), np.diff(self._box_starts)), ~(crowd | difficult)
        return rows[is_target], labels[is_target]

    def __getitem__(self, row: int) -> Record:
        first, last = self._box_starts[row : row + 2].tolist()
        stored = self._stored_rows[row]
        start, end = self._image_starts[stored : stored + 2].tolist()
        image_id, width, height, orientation = self._numbers[row].tolist()
        boxes, labels, crowd, difficult, areas = (column[first:last] for column in self._box_columns)
        name, content = self._names[stored].as_py(), self._images[start:end]
        return Record(
            f"{self._origin.name}/{name}" if self._origin.name else name,
            image_id,
            width,
            height,
            orientation,
            boxes,
            labels,
            crowd,
            difficult,
            areas,
            content,
            self._first_row + row,
            self._pixel_range,
            self._origin,
        )

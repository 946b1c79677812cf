"""The first pass over the images, which runs in threads or as Ray tasks: check each, and note what it looks like."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.images.identity import LUMA, identity_of, thumbnail_in_own_range
from oxherd.data.ingest.annotations import CROWD, DIFFICULT, LABEL, LabelledImage
from oxherd.data.ingest.hold_out import vignette_of
from oxherd.data.ingest.image_files import read_images
from oxherd.data.ingest.problems import Problems
from oxherd.data.ingest.repair import labels_orientation, pixel_scale, repair_boxes
from oxherd.data.ingest.scenes import scene_of
from oxherd.errors import OxherdError
from oxherd_runtime.images.decoding import open_image
from oxherd_runtime.images.pixel_range import Range
from oxherd_runtime.images.raster import TooManyPixelsError


@dataclass(frozen=True, slots=True)
class UsableImage:
    labels: LabelledImage  # with its rows repaired, and in pixels
    size: tuple[int, int]  # width and height, in the labels' frame
    orientation: int
    is_stored_untouched: bool
    span: Range | None  # of a deep image's values
    identity: np.ndarray
    scene: np.ndarray
    vignette: float

    @property
    def box_shares(self) -> np.ndarray:
        return np.asarray(self.labels.rows[:, :4] / (self.size * 2))

    @property
    def trainable_classes(self) -> frozenset[int]:
        rows = self.labels.rows
        return frozenset(rows[(rows[:, CROWD] == 0) & (rows[:, DIFFICULT] == 0), LABEL].astype(int).tolist())


@dataclass(frozen=True)
class SurveyJob:
    split: str
    images: list[LabelledImage]
    settings: DatasetConfig


@dataclass
class Survey:
    images: list[UsableImage] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)
    lost: Problems = field(default_factory=Problems)
    cut_boxes: int = 0  # boxes with over a quarter of their area outside the image


class _Decoded(NamedTuple):
    labels: LabelledImage  # with its rows in pixels
    size: tuple[int, int]
    orientation: int
    is_stored_untouched: bool
    span: Range | None
    thumbnail: np.ndarray
    content: bytes


def survey(job: SurveyJob) -> Survey:
    result, decoded = Survey(), []
    for labels, content in zip(job.images, read_images(job.images), strict=True):
        try:
            if image := _decode(labels, content, job.settings, result):
                decoded.append(image)
        except TooManyPixelsError as error:
            raise OxherdError(f"{labels.path}: {error}.") from error
        except OxherdError as error:
            result.lost.add("unreadable_image", f"{labels.name}: {error}")
    if decoded:
        result.images = list(map(_describe, decoded, _repaired_rows(decoded, result)))
    return result


def box_areas(rows: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):  # boxes that are not finite are dropped
        return np.abs((rows[:, 2] - rows[:, 0]) * (rows[:, 3] - rows[:, 1]))


def _decode(labels: LabelledImage, content: bytes, settings: DatasetConfig, result: Survey) -> _Decoded | None:
    image, noted = open_image(content), Problems()
    as_labelled = replace(image, orientation=labels_orientation(labels, image, settings, noted))
    thumbnail, span = thumbnail_in_own_range(as_labelled)
    size = as_labelled.displayed_size
    scale = pixel_scale(labels, image, size, settings, noted)
    if not scale:
        result.lost.extend(noted)
        return None
    if image.left_out:
        noted.add("bands_left_out", f"{labels.name}: {image.left_out}")
    if image.raster and image.raster.alpha is not None:
        noted.add("transparent_image", labels.name)
    result.problems.extend(noted)
    x, y = scale
    in_pixels = replace(labels, rows=labels.rows * (x, y, x, y, 1, 1, 1, x * y), relative=False)
    return _Decoded(in_pixels, size, as_labelled.orientation, image.can_be_stored_untouched, span, thumbnail, content)


def _repaired_rows(images: list[_Decoded], result: Survey) -> list[np.ndarray]:
    """For all the images at once, which is many times faster than one by one."""
    rows = np.concatenate([image.labels.rows for image in images])
    image_of_row = np.repeat(np.arange(len(images)), [len(image.labels.rows) for image in images])
    sizes, written_areas = np.array([image.size for image in images]), box_areas(rows)
    keep = repair_boxes(rows, image_of_row, sizes, [image.labels.name for image in images], result.problems)
    result.cut_boxes = int((box_areas(rows[keep]) < 0.75 * written_areas[keep]).sum())
    return np.split(rows[keep], np.bincount(image_of_row[keep], minlength=len(images)).cumsum()[:-1])


def _describe(image: _Decoded, rows: np.ndarray) -> UsableImage:
    shares = rows[:, :4].astype(np.float32) / (image.size * 2)
    return UsableImage(
        replace(image.labels, rows=rows),
        image.size,
        image.orientation,
        image.is_stored_untouched,
        image.span,
        identity_of(image.thumbnail, shares, image.content),
        scene_of(image.thumbnail, shares, rows[:, LABEL]),
        vignette_of(image.thumbnail @ LUMA),
    )

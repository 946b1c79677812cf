"""One training sample, as a function of the seed and its position in the run.

A large image is first shrunk as prediction shrinks it. Fitting, flipping, the mosaic and the affine warp are composed
into one matrix for each image, which is then warped once, straight into the output.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from oxherd.config.schema import AugmentConfig
from oxherd.data.dataset import Record
from oxherd.data.sampling.aiming import Pane, aimed, random_panes
from oxherd.data.sampling.custom import apply_custom
from oxherd.data.sampling.geometry import Matrix, footprint, map_boxes, rotate, shear, shift, warp_into, zoom
from oxherd.data.sampling.order import SampleOrder
from oxherd.data.sampling.oversampling import class_weights
from oxherd.data.store.image_cache import ImageCache
from oxherd_models.boxes import FIRST_SOURCE, IGNORED
from oxherd_runtime.images.decoding import GREY
from oxherd_runtime.images.resizing import fitted_size

RANDOM_STREAM = 0xA06  # keeps these draws apart from the sample order's
AIMING_STREAM = 0xA13

Canvas = NDArray[np.uint8]  # [height, width, 3], BGR
Vector = NDArray[np.float64]  # x, y


class Labels(NamedTuple):
    boxes: NDArray[np.floating]  # [n, 4]
    classes: NDArray[np.int64]  # [n], indices, IGNORED or the mark of a source


class Tile(NamedTuple):
    record: Record
    matrix: Matrix  # from the record's pixels to the canvas's
    pane: Pane  # it is cut off outside this


@dataclass(frozen=True)
class Augmenter:
    order: SampleOrder
    settings: AugmentConfig
    seed: int
    image_size: int  # the nominal one: large images are shrunk to it, whatever the size of the step
    decoded: ImageCache | None = None

    def canvas_shape(self, side: int) -> tuple[int, int]:
        trims = self.settings.trim and not self.settings.quarter_turn_prob  # a wide image would be turned to a tall one
        return trimmed_shape(self.order.frame, side) if trims else (side, side)

    def draw(self, position: int, plain: bool, canvas: Canvas) -> Labels:
        """Paint the sample on the canvas. A plain sample is only flipped, turned and recoloured."""
        settings, side, extent = self.settings, max(canvas.shape), np.array(canvas.shape[1::-1])  # width, height
        # Every draw is made whether or not it is used, so that changing one setting leaves the others' draws alone.
        rng = np.random.default_rng([RANDOM_STREAM, self.seed, position])
        mosaic = rng.random() < settings.mosaic_prob and not plain
        affine = rng.random() < settings.affine_prob and not plain
        mixup = rng.random() < settings.mixup_prob and not plain
        mirrors = (rng.random(2) < settings.flip_prob).tolist()
        view = _random_view(rng, settings, extent)
        junction = rng.uniform(-extent / 2, extent / 2)
        mixup_zoom, mixup_place = rng.uniform(settings.mixup_scale_min, settings.mixup_scale_max), rng.random(2)
        colour_shifts = (
            rng.uniform(-1, 1, 3) * (settings.hue, settings.saturation, settings.value) * rng.integers(0, 2, 3)
        )
        pose, mixup_pose = (_random_pose(rng, settings, is_mirrored) for is_mirrored in mirrors)
        blurs, sigma = rng.random() < settings.blur_prob and not plain, settings.blur_sigma * (1 - rng.random())

        image_count = 4 if mosaic else 1
        if mixup:
            image_count += 1
        records = self.order.records(position, image_count)
        whole = np.array([0, 0, *extent])
        aiming_rng = np.random.default_rng([AIMING_STREAM, self.seed, position])
        if mosaic and aiming_rng.random() < settings.aim_prob:
            tiles = self._aimed_mosaic(records[:4], extent, aiming_rng)
        elif mosaic:
            tiles = self._mosaic(records[:4], junction, view, whole, pose)
        else:
            fit, size = self._fit(records[0], side, pose)
            tiles = [Tile(records[0], view @ shift(*-size / 2) @ fit if affine else fit, whole)]
        self._paint(canvas, tiles)

        if mixup:
            fit, size = self._fit(records[-1], side * mixup_zoom, mixup_pose)
            tiles.append(Tile(records[-1], shift(*(extent - size) * mixup_place) @ fit, whole))
            layer = np.empty_like(canvas)
            self._paint(layer, tiles[-1:])
            cv2.addWeighted(canvas, 0.5, layer, 0.5, 0, dst=canvas)
        _shift_colours(canvas, *colour_shifts.astype(int).tolist())
        if blurs:
            cv2.GaussianBlur(canvas, (0, 0), sigma, dst=canvas)
        labels = _visible_labels(tiles, settings.min_visibility)
        return Labels(*apply_custom(settings.custom, canvas, *labels, rng)) if settings.custom else labels

    def _paint(self, canvas: Canvas, tiles: list[Tile]) -> None:
        """A tile that misses the canvas is never decoded."""
        canvas.fill(GREY)
        background: int | None = GREY
        for record, to_canvas, (left, top, right, bottom) in tiles:
            pane, matrix = canvas[top:bottom, left:right], shift(-left, -top) @ to_canvas
            if region := footprint(record.width, record.height, matrix, pane.shape):
                image = self.decoded.decode(record) if self.decoded else record.decode_shrunk(self.image_size)
                to_record = zoom(record.width / image.shape[1], record.height / image.shape[0])
                warp_into(pane, region, image, matrix @ to_record, background)
                background = None

    def _fit(self, record: Record, side: float, pose: Matrix) -> tuple[Matrix, Vector]:
        """The map that fits the image into the top left of a square, and the width and height that it gets.

        At the nominal size these are whole pixels, so a shrunk image is copied and not blurred.
        """
        size = np.array(fitted_size(record.width, record.height, self.image_size)) * (side / self.image_size)
        fit = zoom(size[0] / record.width, size[1] / record.height)
        corner = pose[:2, :2] @ size  # where the far corner lands
        return shift(*np.maximum(-corner, 0)) @ pose @ fit, np.abs(corner)

    def _mosaic(self, records: list[Record], junction: Vector, view: Matrix, whole: Pane, pose: Matrix) -> list[Tile]:
        """Four images that meet at the junction. The first takes the quarter facing the middle, and is seen most."""
        tiles = []
        for record, mirrored in zip(records, [(False, False), (True, False), (False, True), (True, True)], strict=True):
            fit, size = self._fit(record, int(whole.max()), pose)
            before_junction = (junction > 0) ^ mirrored
            tiles.append(Tile(record, view @ shift(*junction - size * before_junction) @ fit, whole))
        return tiles

    def _aimed_mosaic(self, records: list[Record], extent: NDArray[np.int64], rng: np.random.Generator) -> list[Tile]:
        """Each image has a pane, a pose and a view of its own."""
        settings, tiles = self.settings, []
        weights = class_weights(self.order.split, settings.oversample)
        for record, pane in zip(records, random_panes(extent, rng), strict=True):
            pose = _random_pose(rng, settings, rng.random() < settings.flip_prob)
            fit, _ = self._fit(record, int(extent.max()), pose)
            matrix = _random_view(rng, settings, extent) @ fit
            tiles.append(Tile(record, aimed(record, matrix, pane, weights, rng), pane))
        return tiles


def trimmed_shape(frame: tuple[float, float], side: int) -> tuple[int, int]:
    """The height and width that hold every image of a split, in whole cells of the coarsest level."""
    width, height = frame
    return 32 * math.ceil(side * height / 32), 32 * math.ceil(side * width / 32)


def _random_pose(rng: np.random.Generator, settings: AugmentConfig, is_mirrored: bool) -> Matrix:
    """Flips and a quarter turn, about the origin."""
    is_upside_down, is_turned, is_clockwise = rng.random(3) < (
        settings.vertical_flip_prob,
        settings.quarter_turn_prob,
        0.5,
    )
    turn = rotate((-90 if is_clockwise else 90) if is_turned else 0).round()
    return turn @ zoom(-1 if is_mirrored else 1, -1 if is_upside_down else 1)


def _random_view(rng: np.random.Generator, settings: AugmentConfig, extent: NDArray[np.int64]) -> Matrix:
    """From a plane whose origin is the middle of the scene, to the canvas."""
    scale = rng.uniform(settings.scale_min, settings.scale_max)
    turn = shear(*rng.uniform(-1, 1, 2) * settings.shear) @ rotate(rng.uniform(-1, 1) * settings.rotation)
    return shift(*(0.5 + rng.uniform(-1, 1, 2) * settings.translate) * extent) @ turn @ zoom(scale, scale)


def _visible_labels(tiles: list[Tile], min_visibility: float) -> Labels:
    records = [tile.record for tile in tiles]
    whole = np.concatenate([map_boxes(tile.record.boxes, tile.matrix) for tile in tiles])
    classes = np.concatenate([record.labels for record in records])
    ignored = np.concatenate([record.crowd | record.difficult for record in records])
    boxes = _cut_to(np.repeat([tile.pane for tile in tiles], [len(record.boxes) for record in records], axis=0), whole)
    sizes, whole_sizes = boxes[:, 2:] - boxes[:, :2], whole[:, 2:] - whole[:, :2]
    is_sliver = (sizes < np.minimum(whole_sizes, 1)).any(1)  # cut to under a pixel, as opposed to simply tiny
    kept = (ignored | (sizes.prod(1) >= min_visibility * whole_sizes.prod(1))) & ~is_sliver
    labels = [Labels(boxes[kept], np.where(ignored, IGNORED, classes)[kept])]
    labels += [_area_of_source(tile) for tile in tiles if tile.record.origin.undeclared]
    return Labels(*map(np.concatenate, zip(*labels, strict=True)))


def _area_of_source(tile: Tile) -> Labels:
    """The loss must know where objects may lack a label."""
    area = _cut_to(tile.pane, map_boxes(np.array([[0, 0, tile.record.width, tile.record.height]]), tile.matrix))
    is_visible = (area[:, 2:] > area[:, :2]).all(1)
    return Labels(area[is_visible], np.array([FIRST_SOURCE - tile.record.origin.number])[is_visible])


def _cut_to(panes: Pane, boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    """One pane for all boxes, or one for each."""
    return boxes.clip(panes[..., [0, 1, 0, 1]], panes[..., [2, 3, 2, 3]])


def _shift_colours(canvas: Canvas, hue: int, saturation: int, value: int) -> None:
    if not (hue or saturation or value):
        return
    hues, saturations, values = cv2.split(cv2.cvtColor(canvas, cv2.COLOR_BGR2HSV, dst=canvas))
    cv2.LUT(hues, ((np.arange(256) + hue) % 180).astype(np.uint8), dst=hues)
    for plane, amount in ((saturations, saturation), (values, value)):
        cv2.add(plane, np.array([float(amount)]), dst=plane)  # stops at 0 and 255
    cv2.cvtColor(cv2.merge([hues, saturations, values], canvas), cv2.COLOR_HSV2BGR, dst=canvas)

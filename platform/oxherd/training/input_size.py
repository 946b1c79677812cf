"""The default input size and tiles, from the data. No other setting changes accuracy and speed as much."""

import math
from typing import NamedTuple

import numpy as np

from oxherd.data.dataset import Dataset
from oxherd.data.store.manifest import SIDE_STEP, SplitInfo
from oxherd.training.capacity import has_enough_cells

SMALLEST, LARGEST = 128, 640
GOOD_OBJECT_SIDE = 48  # pixels of the input. Objects that are larger than this gain little from growing
SMALL_CLASSES = 0.25  # the share of the classes that may stay below it. AP weighs every class alike
MOST_ENLARGEMENT = 1.25  # it adds no detail, but gives small objects more cells. Small images are left as they are

# Tiles take at least five times as long as a whole image, so they are for objects that would otherwise be lost.
TOO_SMALL_OBJECT_SIDE = 16  # pixels of the input: two of the finest cells
OBJECT_SIDE_IN_A_TILE = 32
LEAST_GAIN_FROM_TILES = 1.5  # in the size of objects


class InputSize(NamedTuple):
    side: int
    reason: str


def input_size_for(dataset: Dataset, usual: int, tile: int = 0) -> InputSize | None:
    """`usual` is the size that the network was made for. None if the dataset is too old to tell."""
    train = dataset.manifest.splits["train"]
    if not train.images_by_side:
        return None
    own_side, small_share = _usual_side(train), _small_share(train)
    if 0 < tile < own_side:  # a tile stands in for the image
        own_side, small_share = SIDE_STEP * math.ceil(tile / SIDE_STEP), small_share * own_side / tile

    for_objects = SIDE_STEP * math.ceil(GOOD_OBJECT_SIDE / small_share / SIDE_STEP)
    wanted = max(min(for_objects, LARGEST), usual)
    most = own_side if own_side < usual else SIDE_STEP * math.floor(MOST_ENLARGEMENT * own_side / SIDE_STEP)
    side = max(min(wanted, most), SMALLEST)
    larger = range(side, LARGEST + 1, SIDE_STEP)
    for_cells = next((size for size in larger if has_enough_cells(dataset, size, tile)), side)
    if for_cells > side:
        return InputSize(for_cells, "a smaller one has too few cells for the most crowded image")
    if most < wanted:
        return InputSize(side, f"most {'tiles' if tile else 'images'} are no larger than {own_side} px")
    objects = f"the smaller kinds of object measure about {small_share * side:.0f} px in it"
    if for_objects > LARGEST:
        return InputSize(side, f"the largest default, as {objects}")
    return InputSize(side, f"{objects}, which is enough")


def tile_for(dataset: Dataset, side: int = LARGEST, tile_before: int = 0) -> int:
    """For an input of that side, or 0 for whole images. `tile_before` is that of the model that the run starts from."""
    train = dataset.manifest.splits["train"]
    if not train.images_by_side:
        return 0
    own_side, small_share, largest = _usual_side(train), _small_share(train), max(side, LARGEST)
    if 0 < tile_before < own_side and small_share * side < GOOD_OBJECT_SIDE:
        return tile_before
    if small_share * largest >= TOO_SMALL_OBJECT_SIDE or own_side < LEAST_GAIN_FROM_TILES * largest:
        return 0
    for_objects = side * small_share * own_side / OBJECT_SIDE_IN_A_TILE
    return max(SIDE_STEP * math.floor(for_objects / SIDE_STEP), side)  # enlarging would add tiles, and no detail


def why_tiles(dataset: Dataset, side: int, tile: int) -> str:
    train = dataset.manifest.splits["train"]
    whole, in_a_tile = _small_share(train) * side, _small_share(train) * _usual_side(train) * side / tile
    return (
        f"the smaller kinds of object measure about {in_a_tile:.0f} px in a tile, and {whole:.0f} px in a whole image"
    )


def usual_image(split: SplitInfo) -> tuple[int, int]:
    """Width and height."""
    return math.ceil(_usual_side(split) * split.frame[0]), math.ceil(_usual_side(split) * split.frame[1])


def _usual_side(split: SplitInfo) -> int:
    """Three quarters of the images have no longer side than this."""
    sides, counts = np.array(sorted(split.images_by_side.items())).T
    return int(np.quantile(sides, 0.75, weights=counts, method="inverted_cdf"))


def _small_share(split: SplitInfo) -> float:
    """The side of the smaller kinds of object, as a share of their image's longer side."""
    boxes = np.array(split.boxes_by_class)
    typical_shares = np.exp(np.array(split.log_shares_by_class)[boxes > 0] / boxes[boxes > 0])
    return float(np.quantile(typical_shares, SMALL_CLASSES))

"""The default input size, from the data. No other setting changes accuracy and speed as much."""

import math
from typing import NamedTuple

import numpy as np

from oxherd.data.dataset import Dataset
from oxherd.data.store.manifest import SIDE_STEP
from oxherd.training.capacity import has_enough_cells

SMALLEST, LARGEST = 128, 640
GOOD_OBJECT_SIDE = 48  # pixels of the input. Objects that are larger than this gain little from growing
SMALL_CLASSES = 0.25  # the share of the classes that may stay below it. AP weighs every class alike
MOST_ENLARGEMENT = 1.25  # it adds no detail, but gives small objects more cells. Small images are left as they are


class InputSize(NamedTuple):
    side: int
    reason: str


def input_size_for(dataset: Dataset, usual: int) -> InputSize | None:
    """`usual` is the size that the network was made for. None if the dataset is too old to tell."""
    train = dataset.manifest.splits["train"]
    if not train.images_by_side:
        return None
    sides, counts = np.array(sorted(train.images_by_side.items())).T
    own_side = int(np.quantile(sides, 0.75, weights=counts, method="inverted_cdf"))
    boxes = np.array(train.boxes_by_class)
    typical_shares = np.exp(np.array(train.log_shares_by_class)[boxes > 0] / boxes[boxes > 0])
    small_share = float(np.quantile(typical_shares, SMALL_CLASSES))

    for_objects = SIDE_STEP * math.ceil(GOOD_OBJECT_SIDE / small_share / SIDE_STEP)
    wanted = max(min(for_objects, LARGEST), usual)
    most = own_side if own_side < usual else SIDE_STEP * math.floor(MOST_ENLARGEMENT * own_side / SIDE_STEP)
    side = max(min(wanted, most), SMALLEST)
    for_cells = next((size for size in range(side, LARGEST + 1, SIDE_STEP) if has_enough_cells(dataset, size)), side)
    if for_cells > side:
        return InputSize(for_cells, "a smaller one has too few cells for the most crowded image")
    if most < wanted:
        return InputSize(side, f"most images are no larger than {own_side} px")
    objects = f"the smaller kinds of object measure about {small_share * side:.0f} px in it"
    if for_objects > LARGEST:
        return InputSize(side, f"the largest default, as {objects}")
    return InputSize(side, f"{objects}, which is enough")

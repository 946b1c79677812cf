"""A cell learns and predicts one box, so an input holds no more boxes than it has cells."""

from oxherd.config.schema import LARGEST_IMAGE_SIZE
from oxherd.data.dataset import Dataset
from oxherd.data.sampling.augment import trimmed_shape
from oxherd.data.store.manifest import SplitInfo
from oxherd.errors import OxherdError
from oxherd_models.sizes import STRIDES


def has_enough_cells(dataset: Dataset, image_size: int, tile: int = 0) -> bool:
    return all(split.max_boxes <= _cells(split, image_size, tile) for split in _learnt_and_validated(dataset).values())


def require_enough_cells(dataset: Dataset, image_size: int, tile: int = 0) -> None:
    sizes = range(image_size, LARGEST_IMAGE_SIZE + 1, STRIDES[-1])
    enough = next((size for size in sizes if has_enough_cells(dataset, size, tile)), None)
    for name, split in _learnt_and_validated(dataset).items():
        if split.max_boxes > (cells := _cells(split, image_size, tile)):
            fix = f"Pass --image-size {enough} or more, or cut" if enough else "Cut"
            raise OxherdError(
                f"An image in the {name} split has {split.max_boxes:,} boxes, but at {image_size} px the network has "
                f"{cells:,} cells for it, and a cell finds one box at most. {fix} the images into "
                f"{'smaller ' if tile else ''}tiles with --tile."
            )


def _learnt_and_validated(dataset: Dataset) -> dict[str, SplitInfo]:
    return {name: split for name, split in dataset.manifest.splits.items() if name != "test"}


def _cells(split: SplitInfo, image_size: int, tile: int) -> int:
    """Those on the padding that makes an image square are of no use. Tiles count as if they were one large input."""
    if tile and split.images_by_side:
        image_size = max(image_size * max(split.images_by_side) // tile, image_size)
    height, width = trimmed_shape(split.frame, image_size)
    return sum((height // stride) * (width // stride) for stride in STRIDES)

import pytest

from oxherd import OxherdError
from oxherd.data.dataset import Dataset
from oxherd.training.capacity import require_enough_cells
from oxherd_models.grid import make_grid


def with_a_crowded_image(dataset, split, boxes, frame=(1.0, 1.0)):
    manifest = dataset.manifest.model_copy(deep=True)
    manifest.splits[split].max_boxes, manifest.splits[split].frame = boxes, frame
    return Dataset(dataset.location, manifest, dataset.settings)


@pytest.mark.parametrize("split", ["train", "val"])
def test_one_box_more_than_there_are_cells_is_refused(shapes, split):
    cells = len(make_grid(64, 64).cells)
    require_enough_cells(with_a_crowded_image(shapes, split, cells), 64)
    with pytest.raises(OxherdError, match=f"{split} split has 85 boxes.* 84 cells.*--image-size 96 or more"):
        require_enough_cells(with_a_crowded_image(shapes, split, cells + 1), 64)


def test_the_size_that_is_named_is_the_smallest_whose_cells_on_the_image_are_enough(shapes):
    wide = with_a_crowded_image(shapes, "train", 300, frame=(1.0, 0.25))
    with pytest.raises(OxherdError, match="--image-size 256 or more"):
        require_enough_cells(wide, 128)
    require_enough_cells(wide, 256)


def test_where_no_size_is_enough_only_tiles_are_advised(shapes):
    with pytest.raises(OxherdError, match=r"at most\. Cut the images into tiles"):
        require_enough_cells(with_a_crowded_image(shapes, "train", 400_000), 416)

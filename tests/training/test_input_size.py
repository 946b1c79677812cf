import pytest

from oxherd.api.inputs import open_job
from oxherd.api.sweep_inputs import open_sweep_inputs
from oxherd.config.sweep_options import SweepOptions
from oxherd.data.dataset import Dataset
from oxherd.model.folder import Model, save_model
from oxherd.training.input_size import input_size_for
from oxherd.training.run_record import RunRecord
from oxherd.training.state import State
from tests.data.builders import Photo, prepared, write_coco


def dataset_with(folder, image_sides, cat_side, dog_side=None):
    """Each image has ten dogs, and one cat."""
    boxes = [("cat", 0, 0, cat_side, cat_side)]
    boxes += [("dog", n, 1, n + (dog_side or cat_side), 1 + (dog_side or cat_side)) for n in range(10)]
    splits = {
        split: [Photo(f"{split}{n}.jpg", boxes, (side, side // 2)) for n, side in enumerate(image_sides)]
        for split in ("train", "val")
    }
    return prepared(write_coco(folder / "source", splits))


@pytest.mark.parametrize(
    ("image_sides", "cat_side", "dog_side", "side", "reason"),
    [
        ([1000], 300, None, 416, "enough"),
        ([1000], 90, None, 544, "enough"),
        ([1000], 10, None, 640, "the largest default"),
        ([1000], 10, 200, 640, "the largest default"),
        ([200, 200, 190, 200, 1000], 10, None, 224, "no larger"),
        ([416], 10, None, 512, "no larger than 416"),
        ([40], 8, None, 128, "no larger"),
    ],
    ids=[
        "large objects",
        "middling",
        "small",
        "a rare small class",
        "small images and an odd one",
        "a little larger",
        "icons",
    ],
)
def test_the_size_follows_the_objects_and_never_blows_images_up(
    tmp_path, image_sides, cat_side, dog_side, side, reason
):
    chosen = input_size_for(dataset_with(tmp_path, image_sides, cat_side, dog_side), usual=416)
    assert chosen.side == side and reason in chosen.reason


def test_a_crowded_image_gets_its_cells_and_a_dataset_in_format_1_keeps_the_usual_size(shapes):
    manifest = shapes.manifest.model_copy(deep=True)
    manifest.splits["train"].max_boxes = 1000
    assert input_size_for(Dataset(shapes.location, manifest, shapes.settings), 416).side == 224
    manifest.splits["train"].images_by_side = {}
    assert input_size_for(Dataset(shapes.location, manifest, shapes.settings), 416) is None


def test_the_user_the_papers_recipe_a_trained_model_and_a_continued_run_keep_their_size(shapes, tmp_path):
    def size(**settings):
        job = open_job({"data": shapes.location, "weights": "none", "storage": tmp_path} | settings)
        return job.config.image_size, bool(job.why_this_input)

    job = open_job({"data": shapes.location, "weights": "none", "storage": tmp_path, "image_size": 96, "name": "x"})
    RunRecord(settings={"image_size": 96, "data": shapes.location}, fingerprint=shapes.fingerprint).save(job.folder)
    info = job.model_info(0, {}).model_copy(update={"lineage": {"run_id": "1"}, "trained_on": None})
    save_model(Model(info, State(job, "cpu").model().tensors), tmp_path / "trained")

    assert size() == (input_size_for(shapes, 416).side, True) and size()[0] < 416
    assert size(image_size=64) == (64, False)
    assert size(recipe="paper") == (416, False)
    assert size(weights=str(tmp_path / "trained")) == size(name="x") == (96, False)


def test_a_continued_sweep_gives_each_model_the_size_that_it_had(tmp_path):
    (space := tmp_path / "space.yaml").write_text("model: {choice: [nano, s]}")
    chosen = {"data": dataset_with(tmp_path, [1000], 300).location, "weights": "none", "storage": tmp_path}
    chosen["dataset.keep_splits"] = True  # its two images are noise with the same boxes, so they count as copies
    for _ in range(2):
        inputs = open_sweep_inputs(chosen, SweepOptions(space=space))
        assert [inputs.job({"model": model}).config.image_size for model in ("nano", "s")] == [416, 640]
        record = RunRecord(settings=inputs.identity, fingerprint=inputs.baseline.dataset.fingerprint)
        record.save(inputs.baseline.folder)

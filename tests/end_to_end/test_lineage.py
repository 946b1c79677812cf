"""A model knows what it was trained on and what it started from, and is judged on neither."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pytest

import oxherd
from oxherd import OxherdError
from oxherd.model.folder import read_model_folder, save_model
from oxherd.prediction.coco_results import coco_ids
from oxherd.prediction.media import Media
from tests.data.builders import write_coco, write_yolo
from tests.data.scenes import pan, photo, saved_again, turned

pytestmark = pytest.mark.slow

PHOTOS = [photo(number) for number in range(60)]
QUICK = {"image_size": 64, "batch_size": 8, "epochs": 1, "threads": 1, "register": "pets"}


def renamed(items):
    """Each is saved again, and every other one is also mirrored and made smaller."""
    changed = [saved_again(turned(p, p.name, mirrored=True), p.name, scale=0.75) for p in items[::2]] + items[1::2]
    return [saved_again(item, f"again{item.stem}.png", "PNG") for item in changed]


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """The parent saw photos 0 to 15. Its child saw 16 to 31, and was given a val split with four of the parent's."""
    root = tmp_path_factory.mktemp("family")
    storage = root / "runs"
    first = write_coco(root / "first", {"train": PHOTOS[:16], "val": PHOTOS[48:]})
    second = write_yolo(root / "second", {"train": PHOTOS[16:32], "val": renamed(PHOTOS[12:16] + PHOTOS[48:])})
    parent = oxherd.train(data=first, weights="none", storage=storage, name="parent", **QUICK)
    child_settings = {"data": second, "weights": "models:/pets@champion", "storage": storage, "name": "child"} | QUICK
    child = oxherd.train(**child_settings)
    mixed = write_coco(root / "mixed", {"train": PHOTOS[32:40], "val": renamed(PHOTOS[10:20]) + PHOTOS[48:]})
    return SimpleNamespace(**locals())


def images_scored(model):
    return json.loads(Path(model, "analysis.json").read_text())["images"]


def test_evaluate_leaves_out_what_the_model_and_its_ancestors_were_trained_on(family, tmp_path, capsys):
    def left_out(model, data=family.mixed, **settings):
        return oxherd.evaluate(model, data, storage=family.storage, report="none", **settings).left_out

    assert left_out(family.parent.model) == 6
    assert "trained on 6 of the 22 val images" in capsys.readouterr().err
    assert left_out("models:/pets/2") == 10
    assert left_out(oxherd.export(family.child.model, tmp_path / "child.pth").path) == 10
    assert (
        left_out(family.parent.model, family.first) == left_out(family.parent.model, family.first, split="train") == 0
    )


def test_the_score_is_that_of_the_unseen_images_alone(family, shared_data, reference_weights, tmp_path):
    """With weights that find something, and the record of a model that saw half of the photos."""
    coco, model = shared_data / "coco_val74", oxherd.load(reference_weights, image_size=160).info
    dataset = oxherd.prepare(coco, tmp_path / "whole")
    seen = read_model_folder(family.parent.model).info.trained_on.of(dataset.identities("val")[::2])
    weights = oxherd.api.load.read_model(reference_weights, None)
    save_model(replace(weights, info=model.model_copy(update={"trained_on": seen})), tmp_path / "model")
    half = shutil.copytree(coco, tmp_path / "half", copy_function=shutil.copyfile)
    labels = half / "annotations/instances_val2017.json"
    document, unseen = json.loads(labels.read_text()), {record.image_id for record in list(dataset.split("val"))[1::2]}
    document["images"] = [image for image in document["images"] if image["id"] in unseen]
    document["annotations"] = [entry for entry in document["annotations"] if entry["image_id"] in unseen]
    labels.write_text(json.dumps(document))

    filtered, reference = (oxherd.evaluate(tmp_path / "model", data, storage=tmp_path) for data in (coco, labels))
    assert (filtered.left_out, reference.left_out) == (37, 0)
    assert filtered.metrics == reference.metrics and filtered.metrics["AP"] > 0.05


def test_too_few_unseen_images_stop_scoring_and_fine_tuning(family, tmp_path):
    seen = write_coco(tmp_path / "seen", {"train": PHOTOS[32:40], "val": PHOTOS[:10] + PHOTOS[48:50]})
    with pytest.raises(OxherdError, match=r"trained on 10 of the 12 val images\. That leaves 2 .*too few"):
        oxherd.evaluate(family.parent.model, seen, storage=family.storage)
    with pytest.raises(OxherdError, match=r"too few.*Add new images"):
        oxherd.train(data=seen, weights=family.child.model, storage=family.storage)


def test_fine_tuning_validates_on_what_the_parent_has_not_seen(family):
    assert images_scored(family.child.model) == 12


def test_promote_scores_both_versions_on_what_neither_has_seen(family):
    result = oxherd.models.promote("pets/2", data=family.mixed, storage=family.storage)
    assert [scores.left_out for scores in result.scores.values()] == [10, 10]
    assert (result.comparison.images, result.comparison.left_out) == (12, 10)
    assert (result.comparison.verdict, result.promoted) == ("same", False)  # neither has learnt anything in two steps


def test_promote_and_evaluate_find_the_sources_and_the_choice_of_classes_that_a_version_was_trained_with(
    family, tmp_path
):
    storage, batch = (
        shutil.copytree(family.storage, tmp_path / "runs"),
        write_coco(tmp_path / ("b" * 250), {"train": PHOTOS[40:44]}),
    )
    choice, first = (
        {"classes": "hound,cat", "rename": "dog=hound"},
        shutil.copytree(family.first, tmp_path / ("a" * 250)),
    )
    run = oxherd.train(data=[first, batch], weights="none", storage=storage, name="both", **QUICK, **choice)
    assert list(oxherd.evaluate(run.model, family.first, storage=storage, report="none").per_class) == ["hound", "cat"]
    moved = [first, shutil.copytree(batch, tmp_path / "moved")]
    assert (
        oxherd.train(data=moved, weights="none", storage=storage, name="both", **QUICK, **choice).run_id == run.run_id
    )
    result = oxherd.models.promote("pets", storage=storage)
    assert result.data == (str(first), str(batch)) and list(result.scores[3].per_class) == ["hound", "cat"]

    ids = coco_ids(
        Media(str(first), [str(first / "val2017/48.jpg")], [], {}),
        read_model_folder(run.model).info,
        str(first / "annotations/instances_val2017.json"),
    )
    assert ids.categories == {0: 2, 1: 1}
    dogs = oxherd.evaluate(family.parent.model, first, storage=storage, report="none", **choice | {"classes": "hound"})
    assert list(dogs.per_class) == ["hound"]  # the parent knows them by their old name


def test_the_record_takes_under_a_hundred_bytes_an_image(family):
    parent, child = (Path(run.model, "model.json").stat().st_size for run in (family.parent, family.child))
    assert 0 < child - parent < 16 * 100


def test_a_model_names_its_parent_by_version_and_content(family):
    lineage = read_model_folder(family.child.model).info.lineage
    expected = {
        "parent": "models:/pets/1",
        "parent_sha256": read_model_folder(family.parent.model).sha256(),
        "parent_run_id": family.parent.run_id,
    }
    tags = mlflow.MlflowClient(family.child.tracking_uri).get_run(family.child.run_id).data.tags
    assert lineage.items() >= expected.items() and tags.items() >= expected.items()


def test_a_run_keeps_its_parent_when_the_alias_moves(family):
    oxherd.models.promote("pets/2", force=True, storage=family.storage)
    try:
        assert oxherd.train(**family.child_settings).run_id == family.child.run_id
    finally:
        oxherd.models.promote("pets/1", force=True, storage=family.storage)


def test_a_run_knows_its_weights_and_its_data_by_their_content(family, tmp_path):
    weights, data = shutil.copytree(family.parent.model, tmp_path / "weights"), tmp_path / "above/data"
    shutil.copytree(family.second, data)
    settings = family.child_settings | {"weights": weights, "data": data.parent}
    assert oxherd.train(**settings).run_id == family.child.run_id

    shutil.copytree(family.child.model, weights, dirs_exist_ok=True)
    with pytest.raises(OxherdError, match="differs: the weights' hash"):
        oxherd.train(**settings)
    (data / "labels/train/16.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    with pytest.raises(OxherdError, match="the dataset's content changed"):
        oxherd.train(**settings | {"weights": family.parent.model})


def test_a_run_with_a_checkpoint_continues_without_its_weights(family, tmp_path):
    weights = shutil.copytree(family.parent.model, tmp_path / "weights")
    settings = family.child_settings | {"weights": weights, "storage": tmp_path / "runs", "epochs": 2}
    unbroken = oxherd.train(**settings)
    expected, folder = read_model_folder(unbroken.model), Path(unbroken.model).parent
    (folder / "ending.json").unlink()
    max(folder.glob("checkpoints/*")).unlink()
    shutil.rmtree(weights)

    continued = oxherd.train(**settings)
    model = read_model_folder(continued.model)
    assert continued.resumed_from_step == 2 and images_scored(continued.model) == 12
    assert (model.sha256(), model.info) == (expected.sha256(), expected.info)

    (folder / "ending.json").unlink()
    shutil.rmtree(folder / "checkpoints")
    with pytest.raises(OxherdError, match="No model at"):
        oxherd.train(**settings)


@pytest.mark.long
def test_a_continued_run_is_not_scored_on_its_parents_clip_though_the_parents_run_is_gone(tmp_path):
    frames, common = pan(40, 4), QUICK | {"storage": tmp_path / "runs", "register": None}
    first = write_coco(tmp_path / "first", {"train": [*frames[:2], *PHOTOS[:6]], "val": PHOTOS[48:50]})
    second = write_coco(tmp_path / "second", {"train": PHOTOS[8:16], "val": [frames[3], *PHOTOS[48:54]]})
    parent = Path(oxherd.train(data=first, weights="none", **common).model)
    settings = common | {"data": second, "weights": shutil.copytree(parent, tmp_path / "weights"), "name": "child"}
    child = Path(oxherd.train(**settings).model)
    assert images_scored(child) == 6

    (child.parent / "ending.json").unlink()
    for folder in (parent.parent, child, child.parent / "checkpoints"):
        shutil.rmtree(folder)
    assert images_scored(oxherd.train(**settings).model) == 6


@pytest.mark.parametrize(
    "declared",
    [pytest.param(("cat",), marks=pytest.mark.long), ("cat", "dog")],
    ids=["dropped", "declared without boxes"],
)
def test_a_version_that_has_lost_a_class_needs_force(family, tmp_path, declared):
    storage = shutil.copytree(family.storage, tmp_path / "runs")
    cats = [replace(item, boxes=item.boxes[:1]) for item in PHOTOS]
    data = write_coco(tmp_path / "cats", {"train": cats[32:48], "val": cats[48:]}, declared)
    oxherd.train(data=data, weights=family.parent.model, storage=storage, **QUICK)
    result = oxherd.models.promote("pets", storage=storage)
    assert (result.promoted, result.lost_classes) == (False, ["dog"])
    assert oxherd.models.promote("pets", storage=storage, rename="dog=cat").comparison  # merged, and so not lost
    assert oxherd.models.promote("pets", storage=storage, force=True).promoted

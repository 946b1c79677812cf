import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import oxherd
from oxherd import OxherdError
from oxherd.cli import main
from oxherd.config.class_options import ClassChoice
from oxherd.data.class_choice import choice_of_both
from oxherd.data.frame_groups import independent_groups
from oxherd.evaluation.comparison import Detected, compare_detections, reason_to_refuse
from oxherd.evaluation.comparison_report import comparison_page
from oxherd.evaluation.metrics import ScoredImage
from oxherd.model.folder import ModelInfo, save_model
from oxherd.model.reading import read_weights
from tests.data.builders import Photo, write_coco
from tests.data.scenes import clip, photo
from tests.evaluation.test_analysis import Page

INFO = ModelInfo(size="nano", classes=("cat", "dog"), category_ids=(0, 1), image_size=64)


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """Sixteen photos, and twelve frames of a clip."""
    folder, frames = tmp_path_factory.mktemp("pets"), clip(100, 6) * 2
    frames = [replace(frame, name=f"{n:02}.jpg", content=frame.content + bytes(n)) for n, frame in enumerate(frames)]
    photos = [replace(photo(number), name=f"<b>{number:02}.jpg") for number in range(16)]
    return oxherd.prepare(write_coco(folder / "source", {"val": photos + frames}), folder / "prepared")


def model(dataset, finds):
    """One that gives each box for which `finds(file name, label)` holds, and nothing else."""
    images = []
    for r in dataset.split("val"):
        kept = np.array([finds(r.file_name, label) for label in r.labels])
        found = r.boxes[kept], r.labels[kept], np.full(kept.sum(), 0.9)
        images.append(ScoredImage(r.boxes, r.labels, r.areas, r.crowd, r.difficult, *found))
    return Detected("<i>model", INFO, images)


def test_a_gain_in_one_clip_is_no_proof_but_the_same_gain_in_different_photos_is(pets):
    every = model(pets, lambda name, _: True)
    in_a_clip = compare_detections(model(pets, lambda name, _: "<b>" in name), every, pets, "val")
    in_photos = compare_detections(model(pets, lambda name, _: "<b>" not in name), every, pets, "val")
    assert (in_a_clip.images, in_a_clip.groups, in_a_clip.improved_images) == (28, 17, 12)
    assert (in_a_clip.verdict, in_photos.verdict) == ("same", "better") and in_a_clip.gain > 0.3
    assert "not better" in reason_to_refuse(in_a_clip, 0, None)


def test_the_groups_are_those_of_the_images_that_are_left(pets):
    is_frame = np.array(["<b>" not in record.file_name for record in pets.split("val")])
    assert len(set(independent_groups(pets.without("val", is_frame), "val"))) == 16
    assert len(set(independent_groups(pets.without("val", ~is_frame), "val"))) == 1


def test_a_dataset_without_side_files_gets_the_same_groups_from_its_pixels(pets):
    manifest = pets.manifest.model_copy(deep=True)
    assert manifest.splits["val"].groups
    manifest.splits["val"].frames = manifest.splits["val"].groups = None
    from_pixels = independent_groups(type(pets)(pets.location, manifest, pets.settings), "val")
    assert from_pixels.tolist() == independent_groups(pets, "val").tolist()


def test_what_got_worse_under_a_better_model_is_shown_and_can_refuse_it(pets):
    with_a_dog = next(r.file_name for r in pets.split("val") if "<b>" in r.file_name and 1 in r.labels)
    a = model(pets, lambda name, label: label == 1 or name == with_a_dog)
    b = model(pets, lambda name, _: name != with_a_dog)
    result = compare_detections(a, b, pets, "val")
    assert list(result.per_class) == ["dog", "cat"] and -0.2 < result.per_class["dog"].gain < -0.02
    assert [(worse.image, worse.a.misses, worse.b.misses) for worse in result.worse_images] == [(with_a_dog, 0, 2)]
    assert reason_to_refuse(result, 0, None) is reason_to_refuse(result, 0.2, 0.2) is None
    assert "less than --min-gain 0.6" in reason_to_refuse(result, 0.6, None)
    assert "--max-class-drop 0.02 on dog (-0." in reason_to_refuse(result, 0, 0.02)

    timed = replace(result, a=replace(result.a, latency_ms=1), b=replace(result.b, latency_ms=2))
    page = Page(comparison_page(timed, a, b, pets.split("val"), pets.classes, "<marquee>"))
    assert all(text in page.text for text in (with_a_dog, "<i>model", "<marquee>")) and "marquee" not in page.tags
    assert len(page.addresses) == 2 and all(address.startswith("data:image/jpeg") for address in page.addresses)


def test_crowds_alone_cannot_be_compared(pets):
    found = model(pets, lambda *_: True)
    crowds = found._replace(images=[image._replace(crowd=~image.crowd) for image in found.images])
    with pytest.raises(OxherdError, match="only crowd and difficult"):
        compare_detections(crowds, crowds, pets, "val")


def test_the_command_scores_models_with_different_classes_and_sizes_as_evaluate_does(
    shared_data, reference_weights, tmp_path, capsys
):
    coco, classes, photos = oxherd.prepare(shared_data / "coco_val74", tmp_path / "coco"), ("person", "chair"), []
    for r in coco.split("val"):
        boxes = [(coco.classes[label], *box) for label, box in zip(r.labels, r.boxes.tolist(), strict=True)]
        if boxes := [box for box in boxes if box[0] in classes]:
            photos.append(Photo(f"{r.row}.jpg", boxes, (r.width, r.height), bytes(r.content)))
    data, weights = write_coco(tmp_path / "data", {"val": photos[:20]}, classes), read_weights(reference_weights)
    names = tuple({"person": "wizard", "chair": "seat"}.get(name, name) for name in weights.info.classes)
    save_model(
        weights.changed({"classes": names, "class_choice": ClassChoice(rename="chair=seat")}), tmp_path / "no people"
    )

    models = [str(tmp_path / "no people"), str(reference_weights)]
    models += ["--class-names", ",".join(weights.info.classes)]  # for the .pth, as the folder has its own
    main(["compare", *models, "--data", str(data), "--image-size", "96", "160", "--storage", str(tmp_path), "--json"])

    out, err = capsys.readouterr()
    result = json.loads(out.splitlines()[-1])
    scores = oxherd.evaluate(reference_weights, data, image_size=160, report="none", storage=tmp_path)
    assert "no people does not know these classes, so they score 0: 'person'" in err and "B is better than A." in out
    assert (
        result["per_class"]["seat"]["AP_b"] == pytest.approx(scores.per_class["chair"])
        and scores.per_class["chair"] > 0
    )
    assert result["b"]["AP"] == pytest.approx(scores.metrics["AP"], abs=1e-9)
    assert result["gain"] == pytest.approx(result["b"]["AP"] - result["a"]["AP"])
    assert result["verdict"] == "better" and 0 < result["interval"][0] < result["gain"] < result["interval"][1]
    assert (result["per_class"]["person"]["AP_a"], result["a"]["width"], result["b"]["width"]) == (0, 96, 160)
    assert result["a"]["latency_ms"] > 0 and "The images that got worse" in Path(result["report"]).read_text()


def test_two_models_are_scored_on_the_classes_that_either_kept():
    a, b = ClassChoice(classes="auto,van", rename="lorry=van,auto=auto"), ClassChoice(classes="bus", rename="auto=car")
    assert choice_of_both(a, b) == ClassChoice(classes="bus,car,van", rename="auto=car,lorry=van")
    assert choice_of_both(None, b) == ClassChoice(rename="auto=car") and not choice_of_both(None, None).is_made


def test_three_sizes_for_two_models_are_refused():
    with pytest.raises(OxherdError, match="one size for both models, or two"):
        oxherd.compare("a", "b", "data", image_size=[64, 96, 128])

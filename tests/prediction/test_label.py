import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

import oxherd
from oxherd import OxherdError
from oxherd.api.load import read_model
from oxherd.cli import main
from oxherd.data.ingest.data_report import notices
from oxherd.data.ingest.model_labels import MARK, read_mark
from oxherd.model.folder import save_model
from oxherd.model.trained_on import TrainedOn
from oxherd.prediction.label_folder import _distinct_stems
from oxherd.prediction.picking import doubt_of, identify, pick

SMALL = {"image_size": 160}
FORMATS = ("coco", "yolo", "label-studio")


@pytest.fixture(scope="module")
def originals(shared_data):
    return sorted((shared_data / "coco_val74" / "val2017").iterdir())[1:7]


@pytest.fixture(scope="module")
def photos(originals, tmp_path_factory):
    """With equal names, a folder that is named like a split, a turned photo, a TIFF and a damaged file."""
    folder = tmp_path_factory.mktemp("photos")
    for original, name in zip(originals, ("a.jpg", "val/a.jpg", "val/кот #1.JPG", "classes.jpg"), strict=False):
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(original, folder / name)
    Image.open(originals[4]).save(folder / "a.tif")
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.open(originals[5]).transpose(Image.Transpose.ROTATE_90).save(folder / "turned.jpg", exif=exif)
    (folder / "cut.jpg").write_bytes(originals[0].read_bytes()[:3000])
    return folder


@pytest.fixture(scope="module")
def expected(reference_weights, photos):
    paths = sorted(str(path) for path in photos.rglob("*.*") if path.name != "cut.jpg")
    return dict(zip(paths, oxherd.load(reference_weights, **SMALL).predict(paths), strict=True))


@pytest.fixture(scope="module")
def labelled(reference_weights, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    return {name: oxherd.label(reference_weights, photos, folder / name, format=name, **SMALL) for name in FORMATS}


@pytest.mark.parametrize("format", FORMATS)
def test_pre_labels_read_back_as_the_models_boxes_and_say_so(format, labelled, expected, photos, tmp_path):
    result = labelled[format]
    assert (result.images, list(result.failed)) == (6, [str(photos / "cut.jpg")])
    assert result.boxes == sum(map(len, expected.values())) and len(expected[str(photos / "turned.jpg")])

    dataset, originals = oxherd.prepare(result.out, tmp_path), read_mark(result.out).originals
    assert dataset.manifest.source_format == format and dataset.manifest.hold_out  # `val` made no split
    assert any("6 model-labelled images" in line and "No label file was edited" in line for line in notices(dataset))
    assert len(dataset.classes) == 80
    records = [record for name in dataset.manifest.splits for record in dataset.split(name)]
    assert len(records) == 6
    for record in records:
        original = originals[record.file_name.rpartition("/")[2]]
        assert [dataset.classes[label] for label in record.labels] == expected[original].labels
        np.testing.assert_allclose(record.boxes, expected[original].boxes, atol=0.02)
        assert record.orientation == 1 and cv2.absdiff(record.decode(), cv2.imread(original)).mean() < 2


@pytest.mark.parametrize("review", ["edit", "add", "delete", "unmark"])
def test_reviewed_work_is_kept_even_with_overwrite(review, labelled, reference_weights, photos, tmp_path):
    out = shutil.copytree(labelled["yolo"].out, tmp_path / "out")
    if review in ("edit", "add"):
        (out / ("labels/turned.txt" if review == "edit" else "export.json")).write_text("0 0.5 0.5 0.1 0.1\n")
    else:
        (out / ("images/turned.jpg" if review == "delete" else MARK)).unlink()
    before = {path: path.read_bytes() for path in out.rglob("*.*")}
    with pytest.raises(OxherdError, match="is not empty" if review == "unmark" else "may hold reviewed work: 1 file"):
        oxherd.label(reference_weights, photos, out, overwrite=True)
    assert {path: path.read_bytes() for path in out.rglob("*.*")} == before
    if review in ("edit", "unmark"):
        said = " ".join(notices(oxherd.prepare(out, tmp_path / "prepared")))
        assert "label files of 1 were edited" in said if review == "edit" else "model-labelled" not in said


def test_overwrite_replaces_untouched_pre_labels_and_picking_passes_over_copies(
    labelled, reference_weights, originals, tmp_path, capsys
):
    pool = tmp_path / "pool"
    out = shutil.copytree(labelled["yolo"].out, pool / "out")
    for name, original in zip("abcd", [originals[0], *originals[:3]], strict=True):
        cv2.imwrite(str(pool / f"{name}.jpg"), cv2.imread(str(original)), [cv2.IMWRITE_JPEG_QUALITY, ord(name) - 20])
    seen = TrainedOn.of(identify(str(originals[1]))[None])
    save_model(read_model(reference_weights, None).changed({"trained_on": seen}), model := str(tmp_path / "model"))
    command = ["label", model, str(pool), "--out", str(out), "--pick", "3", "--image-size", "160", "--json"]
    with pytest.raises(SystemExit, match="pass --overwrite"):
        main(command)
    main([*command, "--overwrite"])

    shown = capsys.readouterr()
    result = json.loads(shown.out.splitlines()[-1])
    assert (result["candidates"], result["images"]) == (4, 2) and "Picked only 2 images" in shown.err
    assert sorted(path.name for path in out.rglob("*.jpg")) in (["a.jpg", "d.jpg"], ["b.jpg", "d.jpg"])
    assert sorted(path.name for path in out.iterdir()) == ["annotations", "images", MARK]
    scores = [
        box["score"] for box in json.loads((out / "annotations/instances_default.json").read_text())["annotations"]
    ]
    assert min(scores) > result["score_threshold"]


def test_the_doubtful_come_first_and_near_copies_last(originals, tmp_path):
    for number in (0, 1):  # the next frame, after the camera moved and the light changed
        cv2.imwrite(str(tmp_path / f"{number}.png"), cv2.imread(str(originals[number]))[8:, 8:] * 0.8)
    images = np.array([identify(str(path)) for path in (*originals[:4], tmp_path / "0.png", tmp_path / "1.png")])
    doubts = [
        doubt_of(np.array(scores)) for scores in ([0.5] * 4, [0.5] * 9, [0.99, 0.01], [0.6], [0.5] * 3, [0.5] * 9)
    ]
    assert pick(3, doubts, images, trained_on=images[1:2]) == [0, 3, 2]
    assert sorted(pick(9, doubts, images, trained_on=images[1:2])[3:]) == [4, 5]


def test_names_stay_apart_on_any_disk():
    paths = ["x/1.jpg", "y/1.jpg", "x_1.png", "A.jpg", "a.png", "only/2.jpg", ".hidden.jpg", "\udcff?.jpg"]
    assert _distinct_stems(paths) == ["x_1", "y_1", "x_1-2", "A", "a-2", "2", "hidden", "__"]

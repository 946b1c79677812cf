import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import oxherd
from oxherd import OxherdError
from oxherd.api.load import read_model
from oxherd.cli import main
from oxherd.cluster.connect import connect
from oxherd.cluster.ray_data import predict_on_cluster
from oxherd.config.command_options import PredictOptions
from oxherd.errors import Unavailable
from oxherd.prediction.media import find_media
from oxherd.prediction.predictor import Predictor
from oxherd.prediction.video import predict_video
from oxherd.storage import locations
from tests.s3_server import s3_bucket, s3_server  # noqa: F401

SMALL = {"image_size": 192}


@pytest.fixture
def photos(shared_data, tmp_path):
    """Three photos, among bad files and files that are no images."""
    folder = tmp_path / "my [photos]"
    (folder / "sub").mkdir(parents=True)
    first, second, third = sorted((shared_data / "coco_val74" / "val2017").iterdir())[1:4]
    shutil.copy(first, folder / "a.jpg")
    shutil.copy(second, folder / "sub" / "кот.JPG")
    cv2.imwrite(str(folder / "a.png"), cv2.imread(str(third)))
    (folder / "b cut.jpg").write_bytes(first.read_bytes()[:3000])
    for name in ("z\x1b[31m.png", "notes.txt", "._a.jpg"):
        (folder / name).write_text("not an image")
    return folder


@pytest.fixture
def video(photos, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 12.5, (320, 240))
    frame = cv2.resize(cv2.imread(str(photos / "a.jpg")), (320, 240))
    for number in range(14):
        writer.write(frame if number % 2 else np.zeros_like(frame))
    writer.release()
    return tmp_path / "clip.avi"


def lines(folder):
    return [json.loads(line) for line in (folder / "detections.jsonl").read_text().splitlines()]


def test_a_folder_gives_a_line_an_image_and_bad_files_are_reported(reference_weights, photos, tmp_path, capsys):
    out = tmp_path / "out"
    main(["predict", str(reference_weights), str(photos), "--out", str(out), "--annotate", "--json"])

    paths = [photos / name for name in ("a.jpg", "a.png", "sub/кот.JPG")]
    for line, path, expected in zip(lines(out), paths, oxherd.load(reference_weights).predict(paths), strict=True):
        assert line.keys() == {"image", "boxes", "scores", "labels"}
        assert (line["image"], line["labels"]) == (str(path), expected.labels)
        np.testing.assert_allclose(np.reshape(line["boxes"], (-1, 4)), expected.boxes, atol=0.01)
    shown = capsys.readouterr()
    result = json.loads(shown.out.splitlines()[-1])
    assert result["detections"] > 10 and result == json.loads((out / "summary.json").read_text())
    assert [Path(name).name for name in result["failed"]] == ["b cut.jpg", "z\x1b[31m.png"]
    assert "b cut.jpg: the image is damaged" in shown.err and "\x1b" not in shown.err
    for name, path in zip(("a.jpg", "a.png.jpg", "sub/кот.JPG.jpg"), paths, strict=True):
        assert cv2.imread(str(out / "annotated" / name)).shape == cv2.imread(str(path)).shape


def test_globs_and_files_combine_without_repeats(reference_weights, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(photos)
    oxherd.predict(reference_weights, ["a.*", "**/*.JPG", photos / "a.jpg"], tmp_path / "out", **SMALL)
    assert [Path(line["image"]).name for line in lines(tmp_path / "out")] == ["a.jpg", "a.png", "кот.JPG"]


def test_results_are_replaced_only_on_request_and_inputs_never(reference_weights, photos):
    before = {path: path.read_bytes() for path in photos.rglob("*.*")}
    oxherd.predict(reference_weights, photos, photos, annotate=True, **SMALL)
    with pytest.raises(OxherdError, match=r"detections\.jsonl exists.*--overwrite"):
        oxherd.predict(reference_weights, photos, photos)
    assert oxherd.predict(reference_weights, photos, photos, annotate=True, overwrite=True, **SMALL).images == 3
    with pytest.raises(OxherdError, match="No images or videos"):
        oxherd.predict(reference_weights, photos / "annotated", photos, annotate=True, overwrite=True)
    assert {path: path.read_bytes() for path in before} == before


def test_when_nothing_can_be_read_it_fails_and_leaves_no_results(reference_weights, photos, tmp_path):
    for given, message in [("b cut.jpg", "No file could be read"), ("missing", "No images or videos at")]:
        with pytest.raises(OxherdError, match=message):
            oxherd.predict(reference_weights, photos / given, tmp_path / "out", format="coco")
    assert not list(tmp_path.glob("out/*"))


def test_a_video_gives_a_line_a_frame_and_an_annotated_copy(reference_weights, video, tmp_path):
    (tmp_path / "bad.mp4").write_text("not a video")
    (tmp_path / "cut.avi").write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    latin_1 = shutil.copy(video, tmp_path / os.fsdecode(b"d\xe9j\xe0.avi"))
    inputs = [tmp_path / "bad.mp4", video, tmp_path / "cut.avi", latin_1]

    result = oxherd.predict(reference_weights, inputs, tmp_path / "out", annotate=True, **SMALL)

    whole = [line for line in lines(tmp_path / "out") if line["image"] == str(video)]
    assert [(line["frame"], bool(line["boxes"])) for line in whole] == [(n, n % 2 == 1) for n in range(14)]
    assert [line["timestamp"] for line in whole] == pytest.approx([n / 12.5 for n in range(14)], abs=1e-6)
    assert [Path(name).name for name in result.failed] == ["bad.mp4", "cut.avi"]
    assert sum(line["image"] == str(latin_1) for line in lines(tmp_path / "out")) == 14
    copy = cv2.VideoCapture(str(tmp_path / "out" / "annotated" / "clip.avi.mp4"))
    assert (copy.get(cv2.CAP_PROP_FRAME_COUNT), copy.get(cv2.CAP_PROP_FPS)) == (14, 12.5)


def test_pycocotools_scores_the_coco_results_as_evaluate_scores_labels_numbered_from_0(
    reference_weights, shared_data, tmp_path
):
    source = shared_data / "coco_val74"
    labels = source / "annotations" / "instances_val2017.json"
    oxherd.predict(reference_weights, source, tmp_path / "out", format="coco", score_threshold=0.001, **SMALL)
    truth = COCO(labels)
    reference = COCOeval(truth, truth.loadRes(str(tmp_path / "out" / "coco_results.json")), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()

    content = json.loads(labels.read_text())
    for number, annotation in enumerate(sorted(content["annotations"], key=lambda entry: -entry["area"])):
        annotation["id"] = number
    shutil.copytree(source / "val2017", tmp_path / "data" / "val2017")
    (tmp_path / "data" / "annotations").mkdir()
    (tmp_path / "data" / "annotations" / labels.name).write_text(json.dumps(content))
    scores = oxherd.evaluate(reference_weights, tmp_path / "data", storage=tmp_path / "runs", **SMALL)

    assert list(scores.metrics.values()) == pytest.approx(reference.stats.tolist(), abs=1e-4)
    assert scores.metrics["AP"] > 0.1 and "Misses, weakest class first" in Path(scores.report).read_text()


def test_ids_come_from_an_annotation_file_that_must_list_every_image(reference_weights, photos, tmp_path):
    inputs, file = [photos / "a.jpg", photos / "sub"], tmp_path / "labels.json"
    label = oxherd.load(reference_weights, **SMALL).predict(inputs[0])[0].labels[0]
    images = [{"id": 0, "file_name": "a.jpg"}, {"id": 7, "file_name": "other\\кот.JPG"}]
    images.append({"id": 9, "file_name": "images\\sub\\кот.JPG"})
    file.write_text(json.dumps({"images": images, "categories": [{"id": 42, "name": label}]}), "utf-8-sig")

    oxherd.predict(reference_weights, inputs, tmp_path / "out", annotations=file, **SMALL)

    results = json.loads((tmp_path / "out" / "coco_results.json").read_text())
    assert results[0]["image_id"] == 0 and {result["category_id"] for result in results} == {42}
    for wrong, message in [(file, r"a\.png 0 times"), (photos / "notes.txt", "not a COCO JSON file")]:
        with pytest.raises(OxherdError, match=message):
            oxherd.predict(reference_weights, photos, tmp_path / "other", annotations=wrong)


def test_an_image_does_not_take_the_id_of_its_namesake_in_another_split(reference_weights, photos, tmp_path):
    locations.write(image := tmp_path / "val/1.jpg", (photos / "a.jpg").read_bytes())
    labels = {"images": [{"id": 1, "file_name": "train/1.jpg"}], "categories": [{"id": 1, "name": "person"}]}
    (tmp_path / "train.json").write_text(json.dumps(labels))
    with pytest.raises(OxherdError, match=r"val/1\.jpg 0 times"):
        oxherd.predict(reference_weights, image, tmp_path / "out", annotations=tmp_path / "train.json", **SMALL)


def test_linked_folders_are_searched_and_clutter_is_not(tmp_path):
    for name in ("elsewhere/a.jpg", "in/b.mp4", "in/@eaDir/thumbnail.jpg"):
        locations.write(tmp_path / name, b"")
    (tmp_path / "in/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    media = find_media([str(tmp_path / "in")], is_output=lambda location: False)
    assert list(map(media.name, media.images + media.videos)) == ["linked/a.jpg", "b.mp4"]


@pytest.mark.slow
@pytest.mark.long
def test_s3_gives_what_the_disk_does_here_and_on_ray_data(reference_weights, photos, video, s3_bucket, tmp_path):  # noqa: F811
    shutil.copy(video, photos)
    for number in range(64):  # enough for two tasks
        cv2.imwrite(str(photos / f"{number:02}.png"), np.zeros((8, 8, 3), np.uint8))
    (photos / "z\x1b[31m.png").unlink()
    for path in photos.rglob("*.*"):
        locations.write(f"{s3_bucket}/in/{path.relative_to(photos)}", path.read_bytes())

    def outcome(name, source, **settings):
        result = oxherd.predict(reference_weights, source, tmp_path / name, annotate=True, **SMALL, **settings)
        found = [(Path(line["image"]).name, line["labels"]) for line in lines(tmp_path / name)]
        pictures = {path.name for path in (tmp_path / name / "annotated").rglob("*.*")}
        return found, pictures, [Path(file).name for file in result.failed]

    expected = outcome("disk", photos)
    assert len(expected[0]) == 64 + 3 + 14 and any(labels for _, labels in expected[0])
    assert outcome("ray", f"{s3_bucket}/in/", workers=2) == expected
    for number, pattern in enumerate(["a", "a.*"]):
        assert outcome(f"some{number}", f"{s3_bucket}/in/{pattern}")[0] == expected[0][64:66]


@pytest.mark.slow
def test_an_outage_stops_the_job_instead_of_failing_every_file(reference_weights, s3_server, s3_bucket):  # noqa: F811
    predictor, image = Predictor(oxherd.load(reference_weights, **SMALL), None, None), [f"{s3_bucket}/a.jpg"]
    with s3_server.down(), connect() as cluster:
        on_ray = predict_on_cluster(read_model(reference_weights, None), image, PredictOptions(out="unused"), cluster)
        for outcomes in (predictor.images(image, False), predict_video(predictor, f"{s3_bucket}/a.mp4", None), on_ray):
            with pytest.raises(Unavailable, match=r"^Cannot read"):
                list(outcomes)


def test_each_way_to_predict_points_to_the_other_for_what_it_does_not_take(reference_weights, photos, tmp_path):
    with pytest.raises(OxherdError, match=r"oxherd\.load\(model\)\.predict"):
        oxherd.predict(reference_weights, np.zeros((8, 8, 3), np.uint8), tmp_path / "out")
    with pytest.raises(OxherdError, match=r"is a folder.*oxherd\.predict"):
        oxherd.load(reference_weights).predict(photos)


def test_results_that_overwriting_leaves_behind_are_pointed_out(reference_weights, photos, tmp_path, capsys):
    oxherd.predict(reference_weights, photos / "a.jpg", tmp_path / "out", annotate=True, **SMALL)
    oxherd.predict(reference_weights, photos / "a.jpg", tmp_path / "out", overwrite=True, **SMALL)
    assert "annotated is from an earlier command" in capsys.readouterr().err


@pytest.mark.parametrize("given", ["in", "in/*"], ids=["folder", "glob"])
def test_every_photo_or_video_is_read_or_listed_as_failed(reference_weights, tmp_path, given):
    for name, content in {"b.HEIC": b"\0", "c.nef": b"\0", "d.braw": b"\0", "e.ts": b"G\0", "notes.txt": b""}.items():
        locations.write(tmp_path / "in" / name, content)
    for name, encoding in {"code.ts": "utf-8", "module.mts": "utf-16"}.items():
        (tmp_path / "in" / name).write_text("Global.count = 1;", encoding)
    for name in ("a.avif", "a.gif", "a.jp2", "a.mpo"):
        Image.new("RGB", (32, 32)).save(tmp_path / "in" / name)

    result = oxherd.predict(reference_weights, tmp_path / given, tmp_path / "out", image_size=64)

    assert result.images == 4
    assert {Path(file).name: reason for file, reason in result.failed.items()} == {
        "b.HEIC": ".heic files are not read. Convert it to JPEG or PNG",
        "c.nef": ".nef files are not read. Convert it to JPEG or PNG",
        "d.braw": ".braw files are not read. Convert it to MP4",
        "e.ts": "the file is not a readable video",
    }


def test_a_folder_of_unread_photos_says_so(reference_weights, tmp_path, capsys):
    locations.write(tmp_path / "in/a.heic", b"\0")
    with pytest.raises(OxherdError, match="No file could be read"):
        oxherd.predict(reference_weights, tmp_path / "in", tmp_path / "out", format="coco", image_size=64)
    assert "a.heic: .heic files are not read" in capsys.readouterr().err


def test_what_the_network_did_not_see_is_told_once_and_recorded(reference_weights, tmp_path, capsys, monkeypatch):
    parts, images = {"a.png": "2 of 5 bands", "b.png": None, "c.png": "2 of 5 bands"}, Predictor.images
    for name in parts:
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    monkeypatch.setattr(
        Predictor, "images", lambda *given: (f._replace(left_out=parts[Path(f.location).name]) for f in images(*given))
    )
    oxherd.predict(reference_weights, tmp_path, tmp_path / "out", image_size=64)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["left_out"] == {"2 of 5 bands": {"files": 2, "example": str(tmp_path / "a.png")}}
    assert capsys.readouterr().err.splitlines()[1:] == [f"Left out 2 of 5 bands in 2 files, such as {tmp_path}/a.png."]


def test_a_hidden_photo_is_named_and_a_macs_attribute_file_is_not(reference_weights, photos, tmp_path, capsys):
    (folder := tmp_path / "phone").mkdir()
    for name in ("a.jpg", ".trashed-a.jpg", "._a.jpg"):
        (folder / name).write_bytes((photos / "a.jpg").read_bytes())
    assert oxherd.predict(reference_weights, folder, tmp_path / "out", **SMALL).images == 1
    assert f"Left out 1 hidden photo or video file, such as {folder}/.trashed-a.jpg." in capsys.readouterr().err

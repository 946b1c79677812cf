import json
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

import oxherd
import oxherd_runtime
from oxherd.model.folder import save_model
from oxherd.model.megvii import read_megvii_checkpoint
from oxherd_runtime import OxherdError
from oxherd_runtime.box_averaging import averaged
from oxherd_runtime.box_overlap import ious
from oxherd_runtime.description import Description, Preprocessing, Shape
from oxherd_runtime.detector import Detector
from oxherd_runtime.nms import Candidates
from tests.first_hour.examples import ROOT, blocks

BACKENDS = ["onnxruntime", "openvino"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_backend_finds_what_the_weights_do_also_from_several_threads(export, reference_weights, photos, backend):
    expected = oxherd.load(reference_weights, image_size=(256, 160)).predict(photos, 0.1)
    model = oxherd_runtime.load(export, backend=backend, threads=1)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda photo: model.predict(photo, 0.1)[0], photos))

    assert sum(map(len, expected)) > 20
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.labels == theirs.labels
        np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=0.05)
        np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-4)


@pytest.mark.parametrize("shape", [Shape(256, 160), Shape(160, 256), Shape(192, 192)], ids=str)
@pytest.mark.parametrize("size", [(1280, 720), (720, 1280), (1001, 333), (90, 70), (4000, 300)])
@pytest.mark.parametrize("resize", ["area to fit, top left", "bilinear to fit, top left"])
def test_an_image_of_any_shape_is_whole_in_the_input_and_its_boxes_come_back_in_its_pixels(shape, size, resize):
    def box_of_the_white_patch(batch, threshold):
        (pixels,) = batch
        rows, columns = np.nonzero(pixels[..., 0] > 127)
        assert pixels.shape == (shape.height, shape.width, 3)
        assert (pixels[-1, 0, 0], pixels[0, -1, 0]) != (114, 114), "the image is smaller than it could be"
        box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        return [Candidates(np.float32([box]), np.float32([1]), np.int64([0]))]

    (width, height), image = size, np.zeros((*size[::-1], 3), np.uint8)
    image[height // 2 :, width // 4 :] = 255
    info = Description(
        classes=("a",), image_size=max(shape), input_size=shape, preprocessing=Preprocessing(resize=resize)
    )
    (found,) = Detector(info, box_of_the_white_patch).predict(image)

    one_input_pixel = max(width / shape.width, height / shape.height)
    np.testing.assert_allclose(found.boxes, [[width // 4, height // 2, width, height]], atol=1.01 * one_input_pixel)


def test_nms_across_classes_leaves_one_label_on_an_object_and_an_export_keeps_it(
    export, reference_weights, photos, tmp_path
):
    def doubles(model):
        return sum(int((np.triu(ious(f.boxes, f.boxes), 1) > 0.8).sum()) for f in model.predict(photos, 0.02))

    across = oxherd_runtime.load(export, nms_across_classes=True)
    assert doubles(oxherd_runtime.load(export)) > 5 and doubles(across) == 0

    settings = {"image_size": "256x160", "nms": True, "nms_across_classes": True, "score_threshold": 0.02}
    built_in = oxherd.export(reference_weights, tmp_path / "m.onnx", **settings).path
    for backend in BACKENDS:
        found = oxherd_runtime.load(built_in, backend=backend).predict(photos)
        assert [each.labels for each in found] == [each.labels for each in across.predict(photos, 0.02)]
    with pytest.raises(OxherdError, match="nms_across_classes True built in"):
        oxherd_runtime.load(built_in, nms_across_classes=False)


def test_averaged_boxes_are_the_same_in_every_backend_under_every_threshold(reference_weights, photos, tmp_path):
    model = read_megvii_checkpoint(reference_weights)
    save_model(model.changed(model.info.changes((256, 160), average_boxes=True)), tmp_path / "model")
    plain = oxherd.load(reference_weights, image_size=(256, 160)).predict(photos, 0.01)
    expected = oxherd.load(tmp_path / "model").predict(photos, 0.01)
    moves = np.concatenate([np.abs(a.boxes - b.boxes).max(1) for a, b in zip(expected, plain, strict=True)])
    assert (moves > 0.5).mean() > 0.1

    file = oxherd.export(tmp_path / "model", tmp_path / "m.onnx", nms=True, score_threshold=0.01).path
    others = [oxherd_runtime.load(file, backend=backend) for backend in BACKENDS]
    for other, threshold in zip([*others, oxherd.load(tmp_path / "model")], (0.01, 0.1, 0.3), strict=True):
        for ours, theirs in zip(other.predict(photos, threshold), expected, strict=True):
            np.testing.assert_allclose(ours.boxes, theirs.boxes[theirs.scores > threshold], atol=0.1)
    for other in others:
        assert not len(other.predict(np.zeros((90, 160, 3), np.uint8), 0.3)[0])


def test_a_box_moves_towards_the_cells_of_its_class_that_overlap_it_also_in_a_crowd():
    near_far_and_other = np.float32([[0, 0, 20, 20], [2, 0, 22, 20], [9, 0, 29, 20], [0, 2, 20, 22]])
    places = np.arange(150, dtype=np.float32)[::-1, None, None] * (40, 0, 40, 0)
    boxes = (near_far_and_other + places).reshape(-1, 4).astype(np.float32)
    cells = Candidates(boxes, np.tile(np.float32([0.82, 0.42, 0.8, 0.8]), 150), np.tile([0, 0, 0, 1], 150))
    kept = cells.select(np.arange(0, 600, 4))
    own, near = (1 - 0.65) * 0.8**2, (18 / 22 - 0.65) * 0.4**2
    shift = 2 * near / (own + near)
    np.testing.assert_allclose(averaged(kept, cells, 0.65).boxes - kept.boxes, [[shift, 0, shift, 0]] * 150, atol=2e-3)

    kept.boxes[0] = np.nan
    np.testing.assert_allclose((averaged(kept, cells, 0.65).boxes - kept.boxes)[1:, 0], shift, atol=2e-3)


def test_mistakes_are_named(export, tmp_path):
    content, foreign = Path(export).read_bytes(), onnx.load(export)
    del foreign.metadata_props[:]
    for name, data, message in [
        ("empty", b"", "not an ONNX file"),
        ("cut", content[: len(content) // 2], "incomplete"),
        ("pointer", b"version https://git-lfs.github.com/spec/v1\n", "not an ONNX file"),
        ("foreign", foreign.SerializeToString(), "not written by `oxherd export`"),
        ("edited", content.replace(b'"nms_iou":0.65', b'"nms_iou":"ab"'), "damaged .nms_iou cannot be 'ab'"),
        ("resized", content.replace(b"bilinear to fit", b"bi-cubic to fit"), "resize .* is unknown"),
        ("newer", content.replace(b'"format_version":2', b'"format_version":9'), "newer Oxherd"),
    ]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(OxherdError, match=message):
            oxherd_runtime.load(tmp_path / name)
    for model, settings, message in [
        (tmp_path / "absent.onnx", {}, "No such file"),
        (tmp_path, {}, "is a folder.*oxherd export"),
        ("s3://bucket/m.onnx", {}, "Only a local file"),
        (export, {"backend": "torch"}, "onnxruntime or openvino"),
        (export, {"threads": 0}, "threads cannot be 0"),
        (export, {"nms_iou": 65}, "nms_iou cannot be 65"),
        (export, {"pixel_range": (9, 1)}, "low end"),
    ]:
        with pytest.raises(OxherdError, match=message):
            oxherd_runtime.load(model, **settings)


ALONE = """
import os, runpy, sys
sys.modules.update(dict.fromkeys(["oxherd", "oxherd_models", "torch", "onnx", "scipy", "matplotlib", "pydantic"]))
sys.addaudithook(lambda event, _: event.startswith(("socket.", "urllib.", "os.fork")) and os._exit(9))
runpy.run_module("oxherd_runtime", run_name="__main__")
"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_times_an_export_without_torch_and_leaves_no_trace_of_telemetry(export, photos, backend, tmp_path):
    """Given the chance, each engine writes an identifier in the home folder before it reports."""
    environment = {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT / "models")}
    command = [sys.executable, "-c", ALONE, export, photos[0], "--backend", backend, "--seconds", "0.05", "--json"]
    result = json.loads(subprocess.check_output(command, env=environment))

    assert 0 < result.pop("latency_ms") <= result.pop("p95_ms")
    assert result == {"width": 256, "height": 160, "backend": backend, "threads": 1}
    assert not list(tmp_path.iterdir())


def test_oxherd_requires_all_that_the_runtime_does():
    whole, runtime = (tomllib.loads((ROOT / at / "pyproject.toml").read_text())["project"] for at in (".", "models"))
    assert {*runtime["dependencies"], *runtime["optional-dependencies"]["tiff"]} <= set(whole["dependencies"])
    assert runtime["optional-dependencies"]["openvino"] == whole["optional-dependencies"]["openvino"]
    assert whole["requires-python"].startswith(runtime["requires-python"])


def test_the_docs_example_tracks_two_objects_and_counts_their_crossings(export, photos, tmp_path, monkeypatch, capsys):
    pytest.importorskip("trackers", reason="make installs it")
    model = oxherd_runtime.load(export)
    photo, found = max(zip(photos, model.predict(photos, 0.01), strict=True), key=lambda pair: pair[1].scores[0])
    x1, y1, x2, y2 = found.boxes[0].astype(int)
    thing = cv2.resize(cv2.imread(str(photo))[y1:y2, x1:x2], (170, 170))
    video = cv2.VideoWriter(str(tmp_path / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 10, (640, 400))
    for left in range(20, 460, 20):
        frame = np.full((400, 640, 3), 114, np.uint8)
        frame[10:180, left : left + 170] = frame[220:390, 470 - left : 640 - left] = thing
        video.write(frame)
    video.release()
    (tmp_path / "pets.onnx").symlink_to(export)

    (example,) = (block.code for block in blocks(ROOT / "docs" / "runtime.md") if "LineZone" in block.code)
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert capsys.readouterr().out == "1 crossed to the right, and 1 to the left\n"

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch

import oxherd
from oxherd import OxherdError
from oxherd.api.load import read_model
from oxherd.model.folder import Model, ModelInfo, save_model
from oxherd.storage import locations
from oxherd_models.yolox import YOLOX
from tests.s3_server import s3_bucket, s3_server  # noqa: F401

pytestmark = pytest.mark.slow

SIDE = 192


@pytest.fixture(scope="module")
def model(reference_weights):
    model = read_model(reference_weights, None)
    names = tuple(f"é {name}" for name in model.info.classes)
    return replace(model, info=model.info.model_copy(update={"image_size": SIDE, "classes": names}))


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    save_model(model, folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture(scope="module")
def photos(shared_data):
    return sorted((shared_data / "coco_val74" / "val2017").iterdir())[:7]


@pytest.fixture(scope="module")
def with_nms(folder, tmp_path_factory):
    return oxherd.export(folder, tmp_path_factory.mktemp("onnx") / "m.onnx", nms=True, score_threshold=0.05).path


def assert_same(found, expected):
    assert sum(map(len, expected)) > 10
    for first, second in zip(found, expected, strict=True):
        assert first.labels == second.labels
        np.testing.assert_allclose(first.boxes, second.boxes, atol=0.05)


def test_an_onnx_file_with_nms_gives_final_boxes_to_onnx_runtime_alone(with_nms, folder, photos, model):
    pixels = [cv2.resize(cv2.imread(str(path)), (SIDE, SIDE)) for path in photos]
    session = onnxruntime.InferenceSession(content := Path(with_nms).read_bytes())
    boxes, scores, classes, images = session.run(None, {"images": np.float32(pixels).transpose(0, 3, 1, 2)})

    names = json.loads(session.get_modelmeta().custom_metadata_map["oxherd"])["classes"]
    for index, expected in enumerate(oxherd.load(folder).predict(pixels, 0.05)):
        own = np.flatnonzero(images == index)
        own = own[np.argsort(-scores[own])]
        assert [names[label] for label in classes[own]] == expected.labels
        np.testing.assert_allclose(boxes[own].clip(0, SIDE), expected.boxes, atol=0.05)
    assert len(boxes) > 10 and b"oxherd_models/" not in content
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_model_files_load_from_s3(with_nms, reference_weights, photos, s3_bucket):  # noqa: F811
    for file in (Path(with_nms), reference_weights):
        locations.write(remote := f"{s3_bucket}/my models/{file.name}", file.read_bytes())
        assert_same(*(oxherd.load(model, image_size=SIDE).predict(photos, 0.05) for model in (remote, file)))


def test_it_loads_as_a_model_and_refuses_what_is_built_in(with_nms, folder, photos):
    detector = oxherd.load(with_nms)
    assert_same(detector.predict(photos), oxherd.load(folder).predict(photos, 0.05))
    with pytest.raises(OxherdError, match=r"drops scores up to 0\.05"):
        detector.predict(photos, 0.001)
    for settings in ({"image_size": 416}, {"nms_iou": 0.3}):
        with pytest.raises(OxherdError, match="built in"):
            oxherd.load(with_nms, **settings)
    with pytest.raises(OxherdError, match="needs the weights"):
        oxherd.export(with_nms, folder / "again.pth")


RUN_PROGRAM = """
import json, sys, torch
sys.modules["oxherd"] = sys.modules["oxherd_models"] = None
extra = {"model.json": ""}
boxes, scores, classes = torch.export.load(sys.argv[1], extra_files=extra).module()(torch.full((1, 3, 192, 192), 9.0))
print(json.dumps([json.loads(extra["model.json"])["classes"], boxes[0, 0].tolist()]))
"""


def test_the_exported_program_runs_without_this_project(folder, model, tmp_path):
    oxherd.export(folder, tmp_path / "m.pt2")
    classes, box = json.loads(subprocess.check_output([sys.executable, "-c", RUN_PROGRAM, tmp_path / "m.pt2"]))
    assert tuple(classes) == model.info.classes
    assert box == pytest.approx(model.deployed()(torch.full((1, 3, SIDE, SIDE), 9.0))[0][0, 0].tolist(), abs=0.01)


def test_the_megvii_file_has_megviis_layout_and_comes_back_with_its_classes(folder, photos, shared_data, tmp_path):
    oxherd.export(folder, tmp_path / "m.pth", format="megvii")
    shapes = {key: list(tensor.shape) for key, tensor in torch.load(tmp_path / "m.pth")["model"].items()}
    assert shapes == json.loads((shared_data / "reference" / "checkpoint_shapes.json").read_text())["nano"]
    assert_same(oxherd.load(tmp_path / "m.pth").predict(photos, 0.1), oxherd.load(folder).predict(photos, 0.1))


@pytest.mark.parametrize(("layer", "how"), [("reg", "boxes"), ("obj", "scores")])
def test_an_export_that_differs_from_its_source_is_not_written(folder, tmp_path, monkeypatch, layer, how):
    def slightly_wrong(self, correct=Model.deployed):
        key = f"head.{layer}_preds.2.bias"
        return correct(replace(self, tensors=self.tensors | {key: self.tensors[key] + 0.05}))

    monkeypatch.setattr(Model, "deployed", slightly_wrong)
    with pytest.raises(OxherdError, match=f"its {how} differ"):
        oxherd.export(folder, tmp_path / "m.pth")
    assert not list(tmp_path.iterdir())


def test_a_network_that_has_seen_only_faint_grey_images_is_exported(tmp_path):
    torch.manual_seed(0)
    network = YOLOX("nano", 1).train()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    network(114 + 8 * torch.rand(4, 1, 64, 64).expand(-1, 3, -1, -1))
    info = ModelInfo(size="nano", classes=("deer",), category_ids=(1,), image_size=64)
    save_model(Model(info, network.state_dict()), tmp_path / "model")
    assert oxherd.load(oxherd.export(tmp_path / "model", tmp_path / "m.pth").path).info.classes == ("deer",)


def test_an_export_with_its_classes_in_another_order_is_not_written(folder, tmp_path, monkeypatch):
    def reversed_classes(self, correct=Model.deployed):
        rows = {key: tensor.flip(0) for key, tensor in self.tensors.items() if key.startswith("head.cls_preds.")}
        return correct(replace(self, tensors=self.tensors | rows))

    monkeypatch.setattr(Model, "deployed", reversed_classes)
    with pytest.raises(OxherdError, match="its classes differ"):
        oxherd.export(folder, tmp_path / "m.pth")


def test_mistakes_are_refused_before_any_work(reference_weights, tmp_path):
    (tmp_path / "old.onnx").write_text("precious")
    for out, settings, message in [
        (tmp_path / "old.onnx", {}, "exists.*--overwrite"),
        (reference_weights, {"overwrite": True}, "is the model itself"),
        (tmp_path / "m.bin", {}, r"ends in \.onnx"),
        (tmp_path / "m.pt2", {"nms": True}, "Only the onnx format"),
        (tmp_path / "m.pt2", {"int8": True, "data": "pets"}, "Only the onnx format"),
        (tmp_path / "m.onnx", {"int8": True}, "with --data"),
        (tmp_path / "m.onnx", {"data": "pets"}, "Add --int8"),
        ("s3://bucket/m.onnx", {}, "local or mounted"),
    ]:
        with pytest.raises(OxherdError, match=message):
            oxherd.export(reference_weights, out, **settings)
    with pytest.raises(OxherdError, match="not an ONNX file"):
        oxherd.load(tmp_path / "old.onnx")

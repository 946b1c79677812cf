import hashlib
import json
import socket
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch

from oxherd import OxherdError
from oxherd.api.inputs import open_job
from oxherd.api.load import read_model
from oxherd.model import download
from oxherd.model.coco_classes import COCO_CATEGORY_IDS, COCO_CLASSES
from oxherd.model.folder import Model, ModelInfo, save_model
from oxherd_models.sizes import SIZES
from oxherd_models.yolox import YOLOX


@pytest.fixture(scope="module")
def nano():
    return YOLOX("nano", 80).state_dict()


@pytest.mark.parametrize("size", SIZES)
def test_every_size_loads_a_checkpoint_with_megviis_keys_and_shapes(shared_data, tmp_path, size):
    shapes = json.loads((shared_data / "reference" / "checkpoint_shapes.json").read_text())[size]
    tensors = {key: torch.tensor(float(number)).expand(shape) for number, (key, shape) in enumerate(shapes.items())}
    torch.save({"model": tensors}, tmp_path / "weights.pth")

    model = read_model(tmp_path / "weights.pth", None)

    assert (model.info.size, model.info.image_size) == (size, SIZES[size].image_size)
    assert all((tensor == tensors[key]).all() for key, tensor in model.network().state_dict().items())


def test_the_coco_classes_are_cocos(shared_data):
    labels = json.loads((shared_data / "coco_val74" / "annotations" / "instances_val2017.json").read_text())
    assert sorted((c["id"], c["name"]) for c in labels["categories"]) == list(
        zip(COCO_CATEGORY_IDS, COCO_CLASSES, strict=True)
    )


def test_a_checkpoint_from_megviis_trainer_loads_with_its_numpy_1_scalars_and_cuda_tags(nano, tmp_path):
    content = {"start_epoch": 3, "model": nano, "optimizer": {"state": {}}, "best_ap": np.float64(0.4)}
    torch.save(content, tmp_path / "new.pth")
    with zipfile.ZipFile(tmp_path / "new.pth") as new, zipfile.ZipFile(tmp_path / "old.pth", "w") as old:
        for name in new.namelist():
            data = new.read(name)
            if name.endswith("data.pkl"):
                assert b"numpy._core" in data and b"X\x03\0\0\0cpu" in data
                data = data.replace(b"numpy._core", b"numpy.core").replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")
            old.writestr(name, data)
    for name in ("new.pth", "old.pth"):
        torch.testing.assert_close(read_model(tmp_path / name, None).tensors, dict(nano))


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_objects_in_a_checkpoint_are_never_built(nano, tmp_path):
    torch.save({"model": nano, "extra": MakesAFile(tmp_path / "made")}, tmp_path / "weights.pth")
    with pytest.raises(OxherdError, match="holds a Python object"):
        read_model(tmp_path / "weights.pth", None)
    assert not (tmp_path / "made").exists()


def test_what_is_not_a_model_is_refused_with_the_cause(nano, tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "other.pth")
    torch.save(dict(list(nano.items())[1:] + list(nano.items())[:1]) | {"head.x": torch.zeros(1)}, tmp_path / "odd.pth")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "odd.pth").read_bytes()[:5000])
    (tmp_path / "page.pth").write_text("<html>Not found</html>")
    causes = {
        "other.pth": "not hold YOLOX",
        "odd.pth": "differs at head.x",
        "cut.pth": "incomplete",
        "page.pth": "not a PyTorch",
    }
    for name, cause in (causes | {"missing.pth": "No model at", ".": "not a model folder"}).items():
        with pytest.raises(OxherdError, match=cause):
            read_model(tmp_path / name, None)


def test_a_model_folder_round_trips_and_a_newer_or_damaged_one_is_refused(nano, tmp_path):
    torch.save(nano, tmp_path / "bare.pth")
    model, folder = read_model(tmp_path / "bare.pth", None), tmp_path / "folder"
    save_model(model, folder)
    assert read_model(folder, None).info == model.info
    torch.testing.assert_close(read_model(folder / "model.safetensors", None).tensors, model.tensors)

    (folder / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(OxherdError, match="damaged"):
        read_model(folder, None)
    (folder / "model.json").write_text('{"format_version": 4}')
    with pytest.raises(OxherdError, match="newer Oxherd"):
        read_model(folder, None)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"size": "tiny"}, "should hold YOLOX-tiny"),
        ({"classes": ("cat",), "category_ids": (1,)}, r"differs at head\.cls_preds"),
        ({"category_ids": (1,)}, "1 category_ids for 80 classes"),
        ({"image_size": 100}, "image_size: .*multiple of 32"),
        ({"score_threshold": 7.0}, "score_threshold"),
    ],
)
def test_a_model_json_that_cannot_be_right_is_refused(nano, tmp_path, change, cause):
    info = ModelInfo(size="nano", classes=COCO_CLASSES, category_ids=COCO_CATEGORY_IDS, image_size=416)
    save_model(Model(info.model_copy(update=change), nano), tmp_path)
    with pytest.raises(OxherdError, match=cause):
        read_model(tmp_path, None)


@pytest.fixture
def mirror(nano, tmp_path, monkeypatch):
    """A server holding yolox_nano.pth, whose hash stands in for the released file's."""
    (tmp_path / "served").mkdir()
    torch.save({"model": nano}, file := tmp_path / "served" / "yolox_nano.pth")
    monkeypatch.setitem(download.SHA256, "nano", hashlib.sha256(file.read_bytes()).hexdigest())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            server.requests += 1

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=file.parent)) as server:
        server.requests, server.file, server.url = 0, file, f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()


def test_coco_weights_are_the_default_and_are_downloaded_once(mirror, shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("OXHERD_WEIGHTS_MIRROR", mirror.url)
    jobs = [open_job({"data": shapes.location, "storage": tmp_path}) for _ in range(2)]
    assert [job.pretrained.info.classes for job in jobs] == [COCO_CLASSES] * 2
    assert mirror.requests == 1


def test_a_damaged_cached_file_is_fetched_again(mirror):
    download.fetch_coco_weights("nano", mirror.url).write_bytes(b"damaged")
    assert download.fetch_coco_weights("nano", mirror.url).read_bytes() == mirror.file.read_bytes()


def test_a_failed_download_names_the_cause_and_the_alternatives_and_caches_nothing(mirror, tmp_path):
    mirror.file.write_bytes(b"something else")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refusing = f"http://user:secret@127.0.0.1:{closed.getsockname()[1]}"
        for size, url, cause in [
            ("nano", mirror.url, "SHA-256"),
            ("s", mirror.url, "404"),
            ("s", refusing, "Connection"),
        ]:
            with pytest.raises(OxherdError, match=f"{cause}.*--weights FILE.*--weights none") as error:
                download.fetch_coco_weights(size, url)
            assert "secret" not in str(error.value)
    assert not list(tmp_path.glob("cache/**/*.pth*"))


def test_the_size_follows_the_weights_and_a_contradiction_is_refused(shapes, tmp_path):
    torch.save(YOLOX("s", 2).state_dict(), tmp_path / "s.pth")
    settings = {"data": shapes.location, "storage": tmp_path, "weights": tmp_path / "s.pth"}
    config = open_job(settings | {"recipe": "paper"}).config  # which does not fit the input to the data
    assert (config.model, config.image_size) == ("s", 640)
    with pytest.raises(OxherdError, match=r"model is nano, but .* is YOLOX-s"):
        open_job(settings | {"model": "nano"})

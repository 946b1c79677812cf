"""Training, scoring and prediction feed the network the same pixels."""

import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest

import oxherd
from oxherd.config.schema import AugmentConfig
from oxherd.data.sampling.augment import Augmenter
from oxherd.data.sampling.order import SampleOrder
from oxherd.evaluation.scoring import detect_in_split
from oxherd.model import detector as detecting
from oxherd.model.detector import Detector
from oxherd.model.folder import Preprocessing, read_model_folder, save_model
from oxherd.training.state import State
from oxherd.training.world import World
from tests.data.builders import Photo, encode, prepared, put, write_coco

UNCHANGED = AugmentConfig(flip_prob=0, hue=0, saturation=0, value=0, trim=False)
BOX = [("cat", 100, 100, 900, 900)]


def textured(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


@pytest.fixture
def fed(monkeypatch):
    """What each detector's network is given."""
    batches, backend = [], detecting.torch_backend

    def watched(model, device):
        run = backend(model, device)
        return lambda batch, threshold: batches.append(batch) or run(batch, threshold)

    monkeypatch.setattr(detecting, "torch_backend", watched)
    return batches


def untrained_model(make_job, dataset, side):
    return State(make_job(dataset=dataset, image_size=side), World().device).model()


def drawn_for_training(dataset, side):
    canvas = np.empty((side, side, 3), np.uint8)
    Augmenter(SampleOrder(dataset.split("train"), 0), UNCHANGED, 0, side).draw(0, True, canvas)
    return canvas


@pytest.mark.parametrize(("size", "kind"), [((2048, 1536), "JPEG"), ((1365, 2048), "JPEG"), ((2048, 1100), "PNG")])
def test_a_finely_textured_photo_reaches_the_network_as_training_drew_it(make_job, tmp_path, fed, size, kind):
    pixels = textured(*size)
    content = encode(pixels, kind, quality=95, compress_level=0)
    dataset = prepared(write_coco(tmp_path / "source", {"train": [Photo("a.jpg", BOX, size, content)]}))
    save_model(model := untrained_model(make_job, dataset, 320), tmp_path / "model")
    detector, drawn = Detector(model), drawn_for_training(dataset, 320)

    detector.predict(content)
    oxherd.predict(tmp_path / "model", tmp_path / "source", tmp_path / "out", annotate=True)
    list(detect_in_split(detector, dataset.split("train"), dataset.classes, range(1), 0.5))
    detector.predict(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR))

    *from_files, from_array = (batch[0] for batch in fed)
    assert len(from_files) == 3 and all(np.array_equal(batch, drawn) for batch in from_files)
    # A large JPEG file is decoded at half its size first, which an array cannot be. Skipping pixels would give 25.
    assert cv2.absdiff(from_array, drawn).mean() < 2


def test_a_model_that_was_scored_with_the_bilinear_resize_keeps_it(make_job, shapes, tmp_path, fed):
    model, pixels = untrained_model(make_job, shapes, 64), textured(512, 256)
    save_model(replace(model, info=model.info.model_copy(update={"preprocessing": Preprocessing()})), tmp_path)
    oxherd.load(tmp_path).predict(encode(pixels[..., ::-1], "PNG"))
    np.testing.assert_array_equal(fed[0][0, :32], cv2.resize(pixels, (64, 32), interpolation=cv2.INTER_LINEAR))


def test_a_model_reads_deep_images_by_the_range_that_it_was_trained_with(make_job, tmp_path, fed):
    def frame(level):
        values = np.full((64, 64), 29000, np.uint16)
        values[8:32, 8:32] = level
        return values

    def dataset_of(name, level):
        item = Photo("a.png", [("cat", 8, 8, 32, 32)], (64, 64), encode(frame(level), "PNG"))
        return prepared(write_coco(tmp_path / name, {"train": [item]}))

    warm, cooler = dataset_of("warm", 30000), dataset_of("cooler", 29500)
    save_model(untrained_model(make_job, warm, 64), folder := tmp_path / "model")
    exported = oxherd.export(folder, tmp_path / "model.pth").path
    assert read_model_folder(folder).info.preprocessing.deep_range == (29000, 30000)

    oxherd.load(folder).predict([encode(frame(29500), "PNG"), frame(29500)])
    oxherd.load(exported).predict(encode(frame(29500), "TIFF"), tile=64)
    oxherd.evaluate(folder, cooler.location, split="train", storage=tmp_path)
    oxherd.predict(folder, tmp_path / "cooler", tmp_path / "out")
    oxherd.load(folder, pixel_range="29000:31000").predict(frame(29500))
    assert [(image[50, 50, 0], image[20, 20, 0]) for batch in fed for image in batch] == [(0, 128)] * 5 + [(0, 64)]


def test_prediction_holds_a_batch_at_the_networks_size(make_job, shapes, tmp_path):
    save_model(untrained_model(make_job, shapes, 64), tmp_path / "model")
    content = encode(np.zeros((1500, 1500, 3), np.uint8), "PNG")
    for number in range(30):
        put(tmp_path / f"photos/{number}.png", content)
    oxherd.load(tmp_path / "model")
    tracemalloc.start()
    oxherd.predict(tmp_path / "model", tmp_path / "photos", tmp_path / "out")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 12 * 3 * 1500**2

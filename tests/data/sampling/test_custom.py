"""`augment.custom`."""

import pickle
import random
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch

from oxherd.api.inputs import open_job
from oxherd.api.sweep_inputs import open_sweep_inputs
from oxherd.config.keys import as_settings
from oxherd.config.sweep_options import SweepOptions
from oxherd.errors import OxherdError
from oxherd.training.pictures import _first_samples

FOG = """
import random
import numpy as np
import torch

def fog(image, boxes, labels, rng):
    image[0, :4, 0] = rng.integers(256), random.randrange(256), np.random.randint(256), int(torch.randint(256, ()))
    return image[:, ::-1], boxes[:1] + 1000 * (rng.random() < 0.5), labels[:1]
"""


def test_it_is_seeded_by_position_also_through_the_global_generators_which_it_leaves_alone(make_job, tmp_path):
    (tmp_path / "weather.py").write_text(FOG)
    job, usual = make_job(augment={"custom": f"{tmp_path}/weather.py:fog"}), _first_samples(make_job(), 16, False)
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    batch = _first_samples(job, 16, False)
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())

    random.random(), np.random.random(), torch.rand(1)
    torch.testing.assert_close(_first_samples(job, 16, False), batch, rtol=0, atol=0)
    assert all(len(draws.unique()) > 8 for draws in batch.images[:, 0, -4:, 0].T)
    assert torch.equal(batch.images[:, 1:], usual.images.flip(2)[:, 1:])
    assert 0 < (batch.labels >= 0).sum() < 16  # boxes that left the image are dropped


def test_a_worker_gets_the_function_without_the_file(shapes, tmp_path):
    (file := tmp_path / "weather.py").write_text("def fog(*arguments):\n    return 'foggy'")
    job = open_job({"data": shapes.location, "weights": "none", "storage": tmp_path, "augment.custom": f"{file}:fog"})
    file.unlink()
    worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer).augment.custom.load()())"
    assert subprocess.check_output([sys.executable, "-c", worker], input=pickle.dumps(job.config)) == b"foggy\n"
    assert as_settings(job.config)["augment.custom"] == f"{file}:fog"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image, boxes, labels, rng: image, "three values"),
        (lambda image, boxes, labels, rng: (image / 255, boxes, labels), "not a float64 one"),
        (lambda image, boxes, labels, rng: (image[:32], boxes, labels), r"of shape \(32, 64, 3\)"),
        (lambda image, boxes, labels, rng: (image, boxes, labels[1:]), "n labels"),
        (lambda image, boxes, labels, rng: (image, boxes, labels + 99), "only labels that it got"),
        (lambda image, boxes, labels, rng: (image, boxes[:, ::-1], labels), "the low first"),
        (lambda image: image, "raised TypeError"),
        ("missing.py:fog", "Cannot load missing.py:fog: FileNotFoundError"),
        ("math:pi", "pi is not a function"),
        ("fog", "FILE.py:FUNCTION"),
    ],
)
def test_a_mistake_in_it_is_named(make_job, function, message):
    with pytest.raises(OxherdError, match=message):
        _first_samples(make_job(augment={"custom": function}), 4, False)


def test_it_may_remove_every_box(make_job):
    job = make_job(augment={"custom": lambda image, boxes, labels, rng: (image, [], [])})
    assert (_first_samples(job, 2, False).labels < 0).all()


def test_a_file_may_hold_a_dataclass_and_import_its_neighbour(make_job, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "shade_of_the_test.py").write_text("GREY = 7")
    lines = ["from __future__ import annotations", "import dataclasses, shade_of_the_test", "@dataclasses.dataclass"]
    lines += ["class Fill:", "    grey: int", "    def __call__(self, image, *rest):"]
    lines += ["        return image * 0 + self.grey, *rest[:2]", "fill = Fill(shade_of_the_test.GREY)"]
    (tmp_path / "fill.py").write_text("\n".join(lines))
    assert (_first_samples(make_job(augment={"custom": f"{tmp_path}/fill.py:fill"}), 1, False).images == 7).all()


def test_a_changed_function_is_another_sweep_and_one_that_cannot_be_sent_is_refused(shapes, tmp_path):
    def folder(custom):
        chosen = {"data": shapes.location, "weights": "none", "storage": tmp_path, "augment.custom": custom}
        return open_sweep_inputs(chosen, SweepOptions()).baseline.folder

    def of_file(text):
        (tmp_path / "edited.py").write_text(text)
        return folder(f"{tmp_path}/edited.py:fog")

    assert of_file(FOG) == of_file(FOG) != of_file(FOG.replace("1000", "10"))
    assert folder(partial(round, ndigits=1)) == folder(partial(round, ndigits=1)) != folder(partial(round, ndigits=2))
    with pytest.raises(OxherdError, match="cannot be sent"):
        folder(partial(print, threading.Lock()))

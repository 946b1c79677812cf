import json
from functools import partial

import pytest
import torch
from PIL import Image

import oxherd
from oxherd import OxherdError
from oxherd.api import benchmark
from oxherd.cli import main
from oxherd.cli.flags import split_arguments
from oxherd.cli.parser import make_parser
from oxherd.config.command_options import BenchmarkOptions
from oxherd.config.keys import build
from oxherd.evaluation.latency import time_models


@pytest.fixture(autouse=True)
def short_timing(monkeypatch):
    monkeypatch.setattr(benchmark, "time_models", partial(time_models, seconds=0.01))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (320, [(320, 320)]),
        ((320, 224), [(320, 224)]),
        ([320, 224], [(320, 320), (224, 224)]),
        (["256,320X224", (64, 96)], [(256, 256), (320, 224), (64, 96)]),
    ],
)
def test_sizes_are_given_in_any_of_these_ways(given, expected):
    assert build(BenchmarkOptions, {"image_size": given}).image_size == expected


@pytest.mark.parametrize("size", ["300", "320x", "320x224x3", "0x32", "wide"])
def test_a_size_that_is_none_is_named(size):
    with pytest.raises(OxherdError, match=f"image_size cannot be '{size}'.*multiples of 32"):
        build(BenchmarkOptions, {"image_size": ["64", size]})


def test_only_benchmark_takes_several_sizes():
    words = ["m", "--image-size", "64", "96", "--image-size=128", "--threads", "2"]
    assert split_arguments(make_parser(), ["benchmark", *words])["image_size"] == ["64", "96", "128"]
    given = split_arguments(make_parser(), ["predict", "m", "--image-size", "64", "a.jpg", "--out", "o"])
    assert (given["image_size"], given["input"]) == ("64", ["a.jpg"])


@pytest.mark.slow
def test_each_size_and_backend_gets_a_row_with_the_ap_of_evaluate(reference_weights, shared_data, tmp_path, capsys):
    data, threads = str(shared_data / "coco_val74"), torch.get_num_threads()
    sizes, backends = ["--image-size", "64", "128x96"], ["--backend", "torch", "openvino"]
    main(["benchmark", str(reference_weights), "--data", data, *sizes, *backends, "--storage", str(tmp_path), "--json"])
    *table, result = capsys.readouterr().out.splitlines()
    rows, plot = (json.loads(result)[key] for key in ("rows", "plot"))

    names = [(row["width"], row["height"], row["backend"]) for row in rows]
    assert names == [(64, 64, "torch"), (64, 64, "openvino"), (128, 96, "torch"), (128, 96, "openvino")]
    expected = oxherd.evaluate(reference_weights, data, image_size="128x96", storage=tmp_path, report="none")
    assert [row["AP"] for row in rows[2:]] == pytest.approx([expected.metrics["AP"]] * 2, abs=1e-3)
    assert rows[0]["AP"] < rows[2]["AP"] - 0.01 and all(0 < row["latency_ms"] <= row["p95_ms"] for row in rows)
    assert any("128x96" in line and f"{rows[3]['AP']:.4f}" in line for line in table)
    assert Image.open(plot).format == "PNG" and torch.get_num_threads() == threads


@pytest.mark.slow
def test_an_export_is_timed_at_its_own_size_only(reference_weights, tmp_path, capsys):
    file, plot = str(tmp_path / "m.onnx"), tmp_path / "plot.png"
    main(["export", str(reference_weights), "--out", file, "--image-size", "96x64"])
    assert "Latency on this machine: " in capsys.readouterr().out

    (row,) = oxherd.benchmark(file, backend=["auto", "onnxruntime"], threads=2, plot=plot).rows
    assert (row.shape, row.backend) == ((96, 64), "onnxruntime") and "AP" not in row.as_dict() and plot.exists()
    for settings, message in [
        ({"image_size": 128}, "image_size 96x64 built in"),
        ({"backend": "torch"}, "not on torch"),
        ({"plot": plot}, "exists"),
        ({"plot": "plot.svg"}, r"ends in \.png"),
    ]:
        with pytest.raises(OxherdError, match=message):
            oxherd.benchmark(file, storage=tmp_path, **settings)

"""From a run on BCCD to production: a real registry, a real server and a real ONNX file."""

import base64
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import packages_distributions, requires
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import oxherd
from oxherd import OxherdError
from oxherd.api.inputs import open_job
from oxherd.cli import main
from oxherd.evaluation.analysis import analyse
from oxherd.evaluation.metrics import ScoredImage
from oxherd.lifecycle.publish import publish
from oxherd.model.folder import read_model_folder, save_model
from oxherd.storage.folders import Storage
from oxherd.tracking.store import open_store
from tests.read_only import read_only
from tests.training.runs import run

pytestmark = pytest.mark.slow


def start_run(store, job):
    run_id = store.client.create_run(store.experiment_id("oxherd")).info.run_id
    store.client.log_param(run_id, "data", job.config.data)
    return run_id, replace(job, lineage={"run_id": run_id, "dataset_fingerprint": job.dataset.fingerprint})


@pytest.fixture(scope="module")
def trained(shared_data, reference_weights, tmp_path_factory):
    storage, data = tmp_path_factory.mktemp("storage"), str(shared_data / "bccd")
    settings = {"image_size": 160, "batch_size": 8, "epochs": 2, "evaluate.every": 2, "register": "bccd", "seed": 1}
    store = open_store(Storage.at(storage), create=True)
    run_id, job = start_run(
        store, open_job({"data": data, "weights": reference_weights, "storage": storage} | settings)
    )
    run(job)
    uri, info = publish(job, store, run_id), read_model_folder(job.best).info
    (logged,) = storage.glob("artifacts/**/MLmodel")
    return SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def served(trained):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        "mlflow",
        "models",
        "serve",
        "-m",
        "models:/bccd@champion",
        "--env-manager",
        "local",
        "--port",
        str(port),
    ]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"MLFLOW_TRACKING_URI": trained.store.uri, "PATH": path}
    server = subprocess.Popen(command, env=environment, start_new_session=True)
    try:
        while server.poll() is None:
            with suppress(requests.ConnectionError):
                requests.get(f"http://127.0.0.1:{port}/ping", timeout=120)
                break
            time.sleep(0.3)

        def ask(images, **params):
            body = {"dataframe_records": [{"image": image} for image in images], "params": params}
            return requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=120)

        yield ask
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_the_folder_the_champion_and_the_onnx_file_score_what_training_reported(trained, tmp_path):
    onnx = oxherd.export("models:/bccd@champion", tmp_path / "bccd.onnx", storage=trained.storage).path
    pulled = oxherd.models.pull("bccd", tmp_path / "pulled", storage=trained.storage).model
    assert read_model_folder(Path(pulled)).info == trained.info and trained.info.metrics["AP"] > 0.2

    for model in (trained.job.best, "models:/bccd@champion", onnx):
        scores = oxherd.evaluate(model, trained.data, storage=trained.storage)
        assert scores.metrics["AP"] == pytest.approx(trained.info.metrics["AP"], abs=1e-4)
        assert scores.best_threshold == pytest.approx(trained.info.score_threshold, abs=1e-3)
    assert len(trained.store.client.list_artifacts(trained.run_id, "reports")) == 2 * 3


def test_a_model_of_wide_images_has_a_wide_input_and_its_latency_is_logged(trained):
    assert trained.info.shape == (160, 128)  # from 640 x 480
    run = trained.store.client.get_run(trained.run_id)
    assert 0 < run.data.metrics["latency_ms"] <= run.data.metrics["latency_p95_ms"]
    model = trained.store.client.get_logged_model(run.outputs.model_outputs[0].model_id)
    assert {metric.key: metric.value for metric in model.metrics}["latency_ms"] == run.data.metrics["latency_ms"]


def test_an_int8_file_has_the_ap_that_export_printed_and_runs_on_both_backends(trained, tmp_path, capsys):
    file, storage = tmp_path / "int8.onnx", str(trained.storage)
    flags = ["--int8", "--data", trained.data, "--max-ap-loss", "0.05", "--storage", storage, "--json"]
    main(["export", trained.job.best, "--out", str(file), *flags])
    *text, result = capsys.readouterr().out.splitlines()
    before, after = (json.loads(result)[precision] for precision in ("float32", "int8"))

    assert before["AP"] == pytest.approx(trained.info.metrics["AP"], abs=1e-4)
    assert before["AP"] != after["AP"] > before["AP"] - 0.05 and after["backend"] == "openvino"
    assert all(
        f"{row['latency_ms']:.1f}" in "".join(text) and f"{row['AP']:.4f}" in "".join(text) for row in (before, after)
    )
    assert file.stat().st_size < 0.4 * Path(trained.job.best, "model.safetensors").stat().st_size
    for backend, tolerance in (("auto", 1e-6), ("onnxruntime", 0.02)):  # the engines round in different places
        scores = oxherd.evaluate(file, trained.data, backend=backend, storage=storage, report="none")
        assert scores.metrics["AP"] == pytest.approx(after["AP"], abs=tolerance)


def test_an_int8_file_that_loses_too_much_is_not_written(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("oxherd.model.quantisation.WEIGHT_LIMIT", 1)
    monkeypatch.setattr("oxherd.evaluation.int8_search.CALIBRATION_IMAGES", 4)
    monkeypatch.setattr("oxherd.evaluation.int8_search.IN_FLOAT", [()])
    with pytest.raises(OxherdError, match=r"AP falls from 0\.\d+ to 0\.\d+, by more than 0\.01.*--max-ap-loss"):
        oxherd.export(trained.job.best, tmp_path / "m.onnx", int8=True, data=trained.data, storage=trained.storage)
    assert not list(tmp_path.iterdir())


def test_the_server_scores_what_training_reported_and_defaults_to_the_best_threshold(trained, served):
    records, classes = list(trained.job.dataset.split("val")), trained.job.dataset.classes
    files = [base64.b64encode(record.content).decode() for record in records]

    def scores(**params):
        images = []
        for r, found in zip(records, served(files, **params).json()["predictions"], strict=True):
            labels = np.array([classes.index(label) for label in found["labels"]], int)
            columns = np.reshape(found["boxes"], (-1, 4)), labels, np.array(found["scores"])
            images.append(ScoredImage(r.boxes, r.labels, r.areas, r.crowd, r.difficult, *columns))
        return analyse(images, classes).scores, min(image.scores.min(initial=1) for image in images)

    (everything, _), (by_default, lowest) = scores(score_threshold=0.001), scores()
    assert everything.metrics["AP"] == pytest.approx(trained.info.metrics["AP"], abs=1e-4)
    assert lowest > trained.info.score_threshold != 0.3 and by_default.best_f1 == pytest.approx(everything.best_f1)


def test_the_server_refuses_what_is_no_image_and_never_reads_a_path(trained, served):
    path = next(Path(trained.data).rglob("*.jpg"))
    for image in (str(path), base64.b64encode(bytes(path)).decode()):
        assert served([image]).status_code == 400


PREDICT = """
import json, sys
sys.path[:] = [folder for folder in sys.path if not folder.endswith(("/platform", "/models"))]
sys.modules.update(dict.fromkeys(json.loads(sys.argv[3])))
import mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
assert len(model.predict(model.input_example)) == 1
print(model.predict(pandas.DataFrame({"image": [open(sys.argv[2], "rb").read()]})).iloc[0].to_json())
"""


def installed_with(names):
    found, waiting = set(), [Requirement(name) for name in names]
    while waiting:
        wanted = waiting.pop()
        for extra in ("", *wanted.extras):
            if (key := (canonicalize_name(wanted.name), extra)) not in found:
                found.add(key)
                needs = map(Requirement, requires(wanted.name) or [])
                waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    return {name for name, _ in found}


def test_the_logged_model_has_no_pickle_and_predicts_with_only_its_pinned_requirements(trained, tmp_path):
    folder, image = trained.logged.parent, next(Path(trained.data).rglob("*.jpg"))
    pins = (folder / "requirements.txt").read_text().split()
    allowed = installed_with(pins) | {"oxherd", "pip", "setuptools"}
    blocked = [
        module
        for module, owners in packages_distributions().items()
        if not allowed & set(map(canonicalize_name, owners)) and module.isidentifier()
    ]
    assert all("==" in pin for pin in pins) and {"ray", "hotcoco", "onnxruntime"} <= set(blocked)

    command = [sys.executable, "-c", PREDICT, folder, image, json.dumps(blocked)]
    found = json.loads(subprocess.check_output(command, cwd=tmp_path).splitlines()[-1])

    assert found["labels"] == oxherd.load(trained.job.best).predict(image)[0].labels != []
    assert not [path for path in folder.rglob("*") if path.suffix in (".pkl", ".pt", ".pth")]
    description = trained.logged.read_text()
    assert all(text in description for text in (trained.run_id, trained.job.dataset.fingerprint, "AP50", "signature"))


def test_the_run_has_its_report_and_pictures_and_publishing_again_changes_nothing(trained):
    def files():
        return {path: path.stat().st_mtime_ns for path in trained.storage.glob("artifacts/*/artifacts/*.*")}

    before = files()
    assert {path.name for path in before} == {"report.html", "report.csv", "augmented_batch.jpg", "simota_cells.jpg"}
    page = next(path for path in before if path.suffix == ".html").read_text()
    assert f"<b>{trained.info.metrics['AP']:.3f}</b>AP" in page and f"<b>{trained.info.score_threshold}</b>" in page
    assert publish(trained.job, trained.store, trained.run_id) == trained.uri == "models:/bccd/1"
    assert len(trained.store.client.get_metric_history(trained.run_id, "latency_ms")) == 1
    assert files() == before and len(trained.store.client.search_model_versions("name = 'bccd'")) == 1


def test_promotion_scores_both_on_the_same_data_and_believes_no_stored_score(trained, tmp_path, capsys):
    """The first version boasts of a perfect score, on another dataset, and is worse."""
    store, name, storage = trained.store, "my model", ["--storage", str(trained.storage)]
    good = read_model_folder(trained.job.best)
    boasts = good.info.changes((64, 64)) | {"metrics": {"AP": 1.0}, "lineage": {"dataset_fingerprint": "other"}}
    jobs = []
    for number, info in enumerate([good.info.model_copy(update=boasts), good.info]):
        config = trained.job.config.model_copy(update={"register_as": name})
        run_id, job = start_run(store, replace(trained.job, config=config, folder=tmp_path / str(number)))
        shutil.copytree(trained.job.best, job.best)
        save_model(replace(good, info=info), job.best)
        publish(job, store, run_id)
        jobs.append((job, store, run_id))

    def aliases():
        return [version.aliases for version in oxherd.models.versions(name, storage=trained.storage)]

    def models(*arguments):
        main(["models", *arguments, *storage, "--json"])
        *text, result = capsys.readouterr().out.splitlines()
        return " ".join(text), json.loads(result)

    assert aliases() == [["champion"], ["challenger"]]
    assert re.search(r"my model +1 +@champion +1\.000.*cannot be compared", models("list")[0])

    text, result = models("promote", name, "--min-gain", "0.9")
    assert result["comparison"]["verdict"] == "better" and "less than --min-gain 0.9" in text
    assert not result["promoted"] and aliases() == [["champion"], ["challenger"]]

    _, result = models("promote", name, "--min-gain", "0.01", "--max-class-drop", "0.05")
    assert result["promoted"] and aliases() == [[], ["champion"]]
    assert result["scores"]["2"]["metrics"] == pytest.approx(trained.info.metrics)

    text, result = models("promote", f"{name}/1", "--data", trained.data, "--split", "test")
    assert not result["promoted"] and "not better" in text and aliases() == [[], ["champion"]]

    models("promote", f"models:/{name}/1", "--force")
    publish(*jobs[1])
    assert aliases() == [["champion"], []]


def test_a_report_names_the_version_and_the_run_that_an_alias_stood_for(trained):
    scores = oxherd.evaluate("models:/bccd@champion", trained.data, storage=trained.storage, image_size=64)
    page = Path(scores.report).read_text()
    assert f"model models:/bccd/1 · run {trained.run_id}" in page and "@champion" not in page


@pytest.mark.parametrize(
    ("reference", "message"),
    [("bccd", "has no @challenger"), ("bccd/9", "no version 9"), ("bccd/1", "champion already"), ("' OR '", "bccd")],
)
def test_a_version_that_cannot_be_promoted_is_a_short_error(trained, reference, message):
    with pytest.raises(OxherdError, match=message):
        oxherd.models.promote(reference, storage=trained.storage)


def test_a_read_only_storage_can_be_listed_loaded_and_evaluated(trained):
    with read_only(trained.storage):
        assert oxherd.models.versions("bccd", storage=trained.storage)[0].version == 1
        scores = oxherd.evaluate(trained.uri, trained.data, storage=trained.storage)
    assert scores.report is None and scores.metrics["AP"] == pytest.approx(trained.info.metrics["AP"], abs=1e-4)

"""What release 0.1.0 stored must open whole. This uses only the public API, so that it outlives any rearranging."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import oxherd
import oxherd_runtime
from tests.files import snapshot
from tests.released.photos import write_coco

pytestmark = pytest.mark.slow

COMMIT = "90e3d78ef8671fe0643251e546ae937d30029d59"
HERE = Path(__file__).parent


def unpack_release(folder):
    command = ["git", "archive", COMMIT, "platform", "models"]
    has_commit = ["git", "cat-file", "-e", COMMIT]
    if not shutil.which("git") or subprocess.run(has_commit, cwd=HERE, capture_output=True).returncode:
        pytest.skip("needs the git history, back to release 0.1.0")
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command, cwd=HERE.parents[1]))) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # early Python 3.11 has none
        archive.extractall(folder)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The facts that make_storage_0_1_0.py wrote down. `untouched` is the storage as that left it, to be copied."""
    folder = tmp_path_factory.mktemp("release")
    unpack_release(folder / "code")
    write_coco(folder / "unsplit", {"train": 240}, seed=0)
    write_coco(folder / "split", {"train": 4, "val": 24}, seed=1)
    path = os.pathsep.join(str(folder / "code" / root) for root in ("platform", "models"))
    command = [sys.executable, HERE / "make_storage_0_1_0.py", folder]
    made = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    untouched = shutil.copytree(folder / "storage", folder / "untouched")
    return SimpleNamespace(**json.loads((folder / "facts.json").read_text()), untouched=untouched)


@pytest.fixture
def copy(old, tmp_path):
    return shutil.copytree(old.untouched, tmp_path / "copy")


@pytest.fixture
def moved(old, copy, tmp_path):
    """A copy whose original is gone."""
    away = Path(old.storage).rename(tmp_path / "away")
    yield copy
    away.rename(old.storage)


def evaluate(model, data, storage):
    return oxherd.evaluate(model, data, storage=storage, report="none")


def same_ap(expected):
    assert expected > 0.3
    return pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("form", ["folder", "registered", "onnx", "trial"])
def test_each_model_has_the_same_ap_on_the_stored_shards(old, form):
    assert evaluate(old.models[form], old.shards, old.storage).metrics["AP"] == same_ap(old.AP[form])


def test_the_prepared_copy_of_the_source_gives_the_ap_that_training_reported(old):
    assert evaluate(old.models["folder"], old.prepared, old.storage).metrics["AP"] == same_ap(old.finished["AP"])


def assert_same_objects(found, expected):
    assert found["labels"] == expected["labels"] != []
    np.testing.assert_allclose(found["boxes"], expected["boxes"], atol=0.01)
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=1e-4)


def test_the_model_finds_the_same_objects_in_a_photo(old):
    assert_same_objects(oxherd.load(old.models["folder"]).predict(old.photo)[0].to_dict(), old.found)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_the_runtime_finds_the_same_objects_with_the_export(old, backend):
    model = oxherd_runtime.load(old.models["onnx"], backend=backend)
    assert_same_objects(model.predict(old.photo)[0].to_dict(), old.found)


PREDICT = """
import pathlib, sys
import mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
print(model.predict(pandas.DataFrame({"image": [pathlib.Path(sys.argv[2]).read_bytes()]})).iloc[0].to_json())
"""


def predict_with_mlflow(model, photo, storage, first_line=""):
    """In a process of its own, because MLflow imports the code that is stored with the model."""
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{storage}/mlflow.db"}
    output = subprocess.check_output([sys.executable, "-c", first_line + PREDICT, model, photo], env=environment)
    return json.loads(output.splitlines()[-1])


def test_a_moved_storage_gives_the_same_ap_and_mlflow_still_predicts_with_its_model(old, moved):
    for model in (old.models["registered"], f"runs:/{old.finished['run_id']}/model"):
        assert evaluate(model, moved / "shards", moved).metrics["AP"] == same_ap(old.AP["registered"])
    assert_same_objects(predict_with_mlflow(old.models["registered"], old.photo, moved), old.found)


def test_mlflow_predicts_with_the_model_in_a_process_that_has_imported_todays_code(old):
    found = predict_with_mlflow(old.models["registered"], old.photo, old.storage, first_line="import oxherd")
    assert_same_objects(found, old.found)


def test_the_finished_run_is_still_finished(old):
    run = oxherd.train(**old.finished["settings"])
    assert (run.run_id, run.registered) == (old.finished["run_id"], old.models["registered"])
    assert run.resumed_from_step == run.steps == old.finished["steps"]


def test_the_unfinished_run_continues_on_the_split_that_it_began_with(old):
    run = oxherd.train(**old.unfinished["settings"])

    assert 0 < run.resumed_from_step == old.unfinished["step"] < run.steps == old.unfinished["steps"]
    (version,) = oxherd.models.versions("continued", storage=old.storage)
    assert version.dataset_fingerprint == old.fingerprint
    assert evaluate(run.model, old.prepared, old.storage).metrics["AP"] == same_ap(run.metrics["AP"])


def test_the_named_sweep_extends_in_a_copy_and_says_which_trials_came_from_other_code(old, copy, capsys):
    before = snapshot(old.storage)
    settings = old.sweep["settings"] | {"storage": copy}
    sweep = oxherd.tune(**settings, name=old.sweep["name"], trials=3, register="tuned")

    assert sweep.run_id == old.sweep["run_id"] and [trial.state for trial in sweep.trials] == ["finished"] * 3
    assert [trial.metrics for trial in sweep.trials[:2]] == old.sweep["metrics"]
    assert oxherd.models.versions("tuned", storage=copy)[0].dataset_fingerprint == old.fingerprint
    assert evaluate("models:/tuned", old.prepared, copy).metrics["AP"] == same_ap(sweep.best.metrics["AP"])
    assert snapshot(old.storage) == before

    notice, folder = f"Trials 0 and 1 came from other code ({old.code_version}).", Path(sweep.config).parent
    assert notice in capsys.readouterr().err.partition("trial 2 finished")[0]
    assert notice in sweep.summary and notice in (folder / "summary.txt").read_text()
    rows = {row["trial"]: row for row in csv.DictReader((folder / "leaderboard.csv").read_text().splitlines())}
    assert [rows[number]["other_code"] for number in "012"] == ["yes", "yes", "no"]
    assert rows["0"]["code_version"] == rows["1"]["code_version"] == old.code_version != rows["2"]["code_version"]
    assert oxherd.tune(**settings).run_id == sweep.run_id  # as it was started, without a name


def test_the_images_that_the_model_trained_on_are_left_out_of_todays_split(old):
    assert evaluate(old.models["folder"], old.source, old.storage).left_out > 0
    assert evaluate(old.models["folder"], old.prepared, old.storage).left_out == 0


def test_without_its_prepared_dataset_what_the_model_trained_on_cannot_be_told(old, copy, capsys):
    shutil.rmtree(copy / "datasets")
    assert not evaluate(copy / "train" / "finished" / "best", old.source, copy).left_out
    assert "cannot be told" in capsys.readouterr().err


def test_what_a_models_parent_was_trained_on_is_left_out_too(old, capsys):
    by_parent = evaluate(old.models["folder"], old.source, old.storage).left_out
    assert evaluate(old.child, old.source, old.storage).left_out == by_parent > 0
    assert evaluate(old.models["trial"], old.source, old.storage).left_out == by_parent
    assert "cannot be told" not in capsys.readouterr().err


def test_without_its_parent_what_a_model_inherited_cannot_be_told(old, tmp_path, capsys):
    away = Path(old.models["folder"]).rename(tmp_path / "away")
    try:
        assert not evaluate(old.child, old.source, old.storage).left_out
    finally:
        away.rename(old.models["folder"])
    assert "cannot be told which images all the ancestors" in capsys.readouterr().err

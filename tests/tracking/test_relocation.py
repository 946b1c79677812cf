"""A storage that was moved, copied or mounted elsewhere."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import mlflow
import pytest
import requests
from mlflow import MlflowClient

import oxherd
from oxherd.model.folder import Model, ModelInfo
from oxherd.storage.folders import Storage
from oxherd.tracking.logged_model import log_model
from oxherd.tracking.model_description import version_description
from oxherd.tracking.model_versions import describe_version, register_model
from oxherd.tracking.store import open_store
from oxherd.tracking.tracked_run import create_run, log_files
from oxherd_models.yolox import YOLOX
from tests.files import snapshot
from tests.read_only import read_only
from tests.servers import Server, free_ports

OXHERD = [sys.executable, "-m", "oxherd"]


def add_run(store, experiment="oxherd"):
    run_id = create_run(store, store.experiment_id(experiment), "run")
    log_files(store, run_id, {"note.txt": b"kept"})
    store.client.log_param(run_id, "seed", 0)
    return run_id


def add_model(store, label):
    info = ModelInfo(size="nano", classes=[label], category_ids=[1], image_size=64)
    run_id = add_run(store)
    logged = log_model(store, run_id, Model(info, YOLOX("nano", 1).state_dict()))
    uri = register_model(store, run_id, logged, "pets", info)
    describe_version(store, uri, version_description(store, uri, info, "photos", 1.0))
    return run_id


def label_of(model, **settings):
    return oxherd.load(model, **settings).info.classes[0]


def stored_locations(database):
    """As a program without Oxherd sees them."""
    with closing(sqlite3.connect(database)) as connection:
        return [line for line in connection.iterdump() if "file://" in line]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A storage with one registered model, and that model's run."""
    folder = tmp_path_factory.mktemp("first") / "données d'été"
    run_id = add_model(open_store(Storage.at(folder).create(), create=True), "cat")
    (folder / "train" / "run").mkdir(parents=True)
    (folder / "train" / "run" / "run.json").touch()
    return folder, run_id


@pytest.fixture
def moved(first, tmp_path):
    """To a folder that is named as MLflow names a run's."""
    folder = first[0].rename(tmp_path / "away")
    yield shutil.copytree(folder, tmp_path / "new place" / ("a" * 32))
    folder.rename(first[0])


def test_a_moved_storage_gives_its_models_and_takes_new_ones(first, moved, tmp_path):
    for model in ("models:/pets", "models:/pets/1", f"runs:/{first[1]}/model"):
        assert label_of(model, storage=moved) == "cat"
    assert label_of(oxherd.models.pull("pets", tmp_path / "pulled", storage=moved).model) == "cat"

    add_model(open_store(Storage.at(moved)), "dog")
    assert not first[0].exists()
    again = moved.rename(tmp_path / "again")
    assert [label_of(f"models:/pets/{number}", storage=again) for number in (1, 2)] == ["cat", "dog"]


def test_a_copy_never_writes_to_the_original(first, tmp_path):
    original, run_id = first
    copy, before = shutil.copytree(original, tmp_path / "copy"), snapshot(original)
    store = open_store(Storage.at(copy))
    log_files(store, run_id, {"more.txt": b""})
    new_run_id = add_run(store)

    assert snapshot(original) == before
    assert (copy / "artifacts" / run_id / "artifacts" / "more.txt").exists()
    assert (copy / "artifacts" / new_run_id / "artifacts" / "note.txt").exists()


def test_a_run_that_had_no_files_yet_moves_with_its_storage(tmp_path):
    store = open_store(Storage.at(tmp_path / "old").create(), create=True)
    run_id = create_run(store, store.experiment_id("oxherd"), "run")
    new = (tmp_path / "old").rename(tmp_path / "new")
    log_files(open_store(Storage.at(new)), run_id, {"note.txt": b""})
    assert (new / "artifacts" / run_id / "artifacts" / "note.txt").exists() and not (tmp_path / "old").exists()


def test_once_opened_the_database_names_the_new_place_for_plain_mlflow(moved):
    oxherd.models.versions(storage=moved)
    locations = stored_locations(moved / "mlflow.db")
    assert len(locations) == 4 and all(f"{moved.as_uri()}/artifacts" in line for line in locations)


def test_the_code_in_a_description_names_the_new_place(moved):
    client = open_store(Storage.at(moved)).client
    for described in (client.get_registered_model("pets"), client.get_model_version("pets", "1")):
        assert f"oxherd.load('models:/pets/1', storage='{moved}')" in described.description


@pytest.mark.parametrize("names_the_storage", [True, False])
def test_the_tracking_uri_may_name_the_storages_own_database(moved, monkeypatch, names_the_storage):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{moved}/mlflow.db")
    assert label_of("models:/pets", storage=moved if names_the_storage else None) == "cat"


def test_a_tracking_uri_that_is_unset_again_no_longer_leads_to_its_storage(first, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", open_store(Storage.at(first[0])).uri)
        label_of("models:/pets")
    assert not mlflow.is_tracking_uri_set()


@pytest.mark.slow
def test_a_moved_storage_may_be_read_only(moved, tmp_path):
    with read_only(moved):  # in a process of its own, as an open database would keep the mount busy
        subprocess.run([*OXHERD, "models", "pull", "pets", "--out", tmp_path / "out", "--storage", moved], check=True)
    assert label_of(tmp_path / "out") == "cat"


def open_on_another_machine(storage, mount):
    mount.symlink_to(storage)
    subprocess.run([*OXHERD, "models", "list", "--storage", mount], check=True)
    mount.unlink()  # this machine has no such path


@pytest.mark.slow
def test_two_machines_use_one_storage_at_different_paths(first, moved, tmp_path):
    store = open_store(Storage.at(moved))
    open_on_another_machine(moved, other_mount := tmp_path / "mount")

    assert [file.path for file in store.client.list_artifacts(first[1])] == ["note.txt"]
    add_model(store, "dog")
    assert not other_mount.exists() and label_of("models:/pets/2", storage=moved) == "dog"


@pytest.mark.slow
def test_the_ui_serves_the_artifacts_of_a_moved_storage_that_another_machine_opens(first, moved, tmp_path):
    (port,) = free_ports(1)
    command = [*OXHERD, "ui", "--storage", moved, "--port", str(port)]
    with Server(command, ("127.0.0.1", port), tmp_path):
        open_on_another_machine(moved, tmp_path / "mount")
        note = requests.get(f"http://127.0.0.1:{port}/get-artifact", {"run_id": first[1], "path": "note.txt"})
        query = {"name": "pets", "version": 1, "path": "MLmodel"}
        description = requests.get(f"http://127.0.0.1:{port}/model-versions/get-artifact", query)
    assert note.text == "kept" and first[1] in description.text


def test_the_users_own_database_is_never_rewritten(first, moved, tmp_path, monkeypatch):
    (tmp_path / "own").mkdir()
    database = shutil.copy(moved / "mlflow.db", tmp_path / "own")
    before = stored_locations(database)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    store = open_store(Storage.at(moved), create=True)
    assert store.client.get_run(first[1]).info.artifact_uri.startswith(first[0].as_uri())
    assert stored_locations(database) == before


def test_artifacts_that_the_user_keeps_elsewhere_stay_there(moved, tmp_path):
    client, elsewhere = MlflowClient(f"sqlite:///{moved}/mlflow.db"), tmp_path / "large disk" / "artifacts"
    client.create_experiment("mine", elsewhere.as_uri())
    run_id = add_run(open_store(Storage.at(moved)), "mine")
    assert (elsewhere / run_id / "artifacts" / "note.txt").exists()
    assert [file.path for file in open_store(Storage.at(moved)).client.list_artifacts(run_id)] == ["note.txt"]

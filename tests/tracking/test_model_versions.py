"""Unity Catalog cannot run here. Its two limits are put on a real registry, with MLflow's own class for its results."""

import re

import pytest
from mlflow.entities.model_registry import ModelVersionSearch
from mlflow.store.entities import PagedList

from oxherd import OxherdError
from oxherd.config.keys import fields
from oxherd.config.schema import Config
from oxherd.model.folder import ModelInfo
from oxherd.storage.folders import Storage
from oxherd.tracking.model_description import champion_description, version_description
from oxherd.tracking.model_versions import (
    describe_version,
    find_version,
    list_versions,
    make_champion,
    register_model,
    require_registry,
)
from oxherd.tracking.store import open_store
from oxherd.tracking.tracked_run import create_run
from oxherd.tracking.views import TAG_PREFIX, save_sweep_view

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return open_store(Storage.at(tmp_path_factory.mktemp("storage")).create(), create=True)


def add_version(store, name, ap):
    """Registers twice, as a repeated command does."""
    experiment_id = store.experiment_id("oxherd")
    run_id = create_run(store, experiment_id, "run")
    uri = store.client.create_logged_model(experiment_id, "model", run_id).model_uri
    info = ModelInfo(size="nano", classes=["cat"], category_ids=[1], image_size=64, metrics={"AP": ap})
    for _ in range(2):
        register_model(store, run_id, uri, name, info)


def test_versions_are_found_by_name_alone_and_without_tags_in_the_results(store, monkeypatch):
    search = store.client.search_model_versions

    def limited_search(filter_string):
        assert re.fullmatch(r"name = '[\w.]+'", filter_string)
        found = search(filter_string)
        return PagedList([ModelVersionSearch(each.name, each.version, 0, run_id=each.run_id) for each in found], None)

    monkeypatch.setattr(store.client, "search_model_versions", limited_search)
    for name, ap in [("team.vision.pets", 0.25), ("team.vision.pets", 0.5), ("team.vision.cars", 0.75)]:
        add_version(store, name, ap)

    assert [(each.name, each.version, each.aliases, each.metrics["AP"]) for each in list_versions(store)] == [
        ("team.vision.cars", 1, ["champion"], 0.75),
        ("team.vision.pets", 1, ["champion"], 0.25),
        ("team.vision.pets", 2, ["challenger"], 0.5),
    ]
    assert find_version(store, "team.vision.pets", "challenger").version == 2


def test_a_names_description_follows_its_champion_until_the_user_writes_their_own(store):
    for number in (1, 2):
        add_version(store, "described", 0.5)
        for text in (f"about {number}", "never stored"):
            describe_version(store, f"models:/described/{number}", text)
    first, second = list_versions(store, "described")
    assert "about 1" in store.client.get_registered_model("described").description
    make_champion(store, second)
    assert "about 2" in store.client.get_registered_model("described").description
    store.client.update_registered_model("described", "mine")
    make_champion(store, first)
    assert store.client.get_registered_model("described").description == "mine"


def test_a_description_fits_mlflows_column_with_any_number_of_classes(store):
    classes = [f"<class {number}>" for number in range(1200)]
    info = ModelInfo(size="nano", classes=classes, category_ids=range(1200), image_size=64)
    description = version_description(store, "models:/many/1", info, " + ".join(["source"] * 300), 1.0)
    assert "1,200 classes" in description and description in champion_description(1, description)
    assert len(champion_description(1, description)) < 5000


def test_the_largest_view_of_a_sweep_fits_a_tag(store):
    experiment_id, longest = store.experiment_id("oxherd"), sorted(dict(fields(Config)), key=len, reverse=True)
    save_sweep_view(store, experiment_id, "f" * 32, "n" * 100, longest)
    assert len(store.client.get_experiment(experiment_id).tags[TAG_PREFIX + "f" * 32]) < 5000


@pytest.mark.parametrize("name", ["Ann's", "a' AND name != 'b", "back\\", '100% "real"'])
def test_a_name_is_never_read_as_a_filter(store, name):
    with pytest.raises(OxherdError, match="No model is registered"):
        list_versions(store, name)
    add_version(store, name, 0.5)
    assert [version.name for version in list_versions(store, name)] == [name]


@pytest.mark.parametrize(
    ("registry", "name", "cause"),
    [("uc:http://127.0.0.1:1", "a.b.pets", "no aliases"), ("databricks-uc", "pets", "CATALOG.SCHEMA.pets")],
)
def test_a_registry_that_could_not_take_the_model_is_refused(store, monkeypatch, registry, name, cause):
    require_registry(store, name)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry)
    with pytest.raises(OxherdError, match=cause):
        require_registry(store, name)

"""A registered model's versions, and the two aliases that say which one to use."""

import ast
import contextlib
import io
import re
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import mlflow
from mlflow.entities.model_registry import ModelVersionSearch
from mlflow.exceptions import MlflowException

from oxherd.errors import OxherdError
from oxherd.tracking.model_description import FOLLOWS_THE_CHAMPION, champion_description
from oxherd.tracking.store import Store, all_pages

if TYPE_CHECKING:
    from oxherd.model.folder import ModelInfo

CHAMPION, CHALLENGER = "champion", "challenger"
TAGGED_METRICS = ("AP", "AP50")
VERDICT = "sweep_verdict"


@dataclass(frozen=True)
class Version:
    name: str
    version: int
    aliases: list[str]
    created: str
    run_id: str | None
    dataset_fingerprint: str | None
    metrics: dict[str, float]  # on that dataset's validation split
    sweep_verdict: str | None = None  # whether it was confirmed, if it won a sweep

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


def require_registry(store: Store, name: str) -> None:
    """Refuses before training what `register_model` could not do after it."""
    with store.as_default():
        scheme = mlflow.get_registry_uri().partition(":")[0]
    if scheme == "uc":
        raise OxherdError(
            "The open-source Unity Catalog has no aliases. Unset MLFLOW_REGISTRY_URI, or drop --register."
        )
    if scheme == "databricks-uc" and name.count(".") != 2:
        raise OxherdError(f"Unity Catalog needs a name in three parts. Pass --register CATALOG.SCHEMA.{name}.")


def register_model(store: Store, run_id: str, model_uri: str, name: str, info: "ModelInfo") -> str:
    """Returns the version's URI. A run is registered once under a name, however often this is called."""
    client = store.client
    with store.errors(f"register {name}"), store.as_default():
        versions = [found for found in _search(store, name) if found.run_id == run_id]
        with contextlib.redirect_stderr(io.StringIO()):  # it announces itself there, whatever the log level
            registered = _with_tags(store, versions[0]) if versions else mlflow.register_model(model_uri, name)
        number = str(registered.version)
        if not registered.tags:  # they come after the alias, which a repeated call must leave where users have put it
            champion = _aliases(store, name).get(CHAMPION, number)
            client.set_registered_model_alias(name, CHAMPION if champion == number else CHALLENGER, number)
        metrics = {key: info.metrics[key] for key in TAGGED_METRICS if key in info.metrics}
        for key, value in (info.lineage | metrics).items():
            if key not in registered.tags:
                client.set_model_version_tag(name, number, key, value)
        return f"models:/{name}/{number}"


def describe_version(store: Store, uri: str, description: str) -> None:
    """A description that is there stays, as the user may have changed it."""
    name, _, number = uri.removeprefix("models:/").rpartition("/")
    with store.errors(f"describe {uri}"):
        if not store.client.get_model_version(name, number).description:
            store.client.update_model_version(name, number, description)
        _describe_champion(store, name)


def set_verdicts(store: Store, name: str, verdicts: dict[str, str]) -> None:
    """On the versions that came from these runs. `verdicts` are by run id."""
    with store.errors(f"label {name}"):
        for found in _search(store, name):
            if found.run_id in verdicts:
                store.client.set_model_version_tag(name, str(found.version), VERDICT, verdicts[found.run_id])


def list_versions(store: Store, name: str | None = None) -> list[Version]:
    with store.errors("list the registered models"):
        versions = []
        for each in [name] if name else _names(store):
            if found := _search(store, each):
                aliases = _aliases(store, each)
                versions += [_version(_with_tags(store, version), aliases) for version in found]
        if name and not versions:
            known = ", ".join(_names(store)[:10]) or "none"
            raise OxherdError(f"No model is registered as {name} in {store.shown_uri}. Registered: {known}.")
    return sorted(versions, key=lambda version: (version.name, version.version))


def find_version(store: Store, reference: str, default_alias: str) -> Version:
    """From NAME, NAME/NUMBER or NAME@ALIAS, with or without `models:/`."""
    name, *chosen = re.split("[/@]", reference.removeprefix("models:/"), maxsplit=1)
    wanted, versions = chosen[0] if chosen else default_alias, list_versions(store, name or "?")
    for version in versions:
        if wanted in (str(version.version), *version.aliases) or (wanted == "latest" and version is versions[-1]):
            return version
    raise OxherdError(
        f"{name} has no {'version ' if wanted.isdigit() else '@'}{wanted}. `oxherd models list` shows what it has; "
        f"name a version as {name}/{versions[-1].version}."
    )


def champion_of(store: Store, name: str) -> Version | None:
    return next((version for version in list_versions(store, name) if CHAMPION in version.aliases), None)


def make_champion(store: Store, version: Version) -> None:
    with store.errors(f"move {version.name}@{CHAMPION}"):
        store.client.set_registered_model_alias(version.name, CHAMPION, str(version.version))
        if _aliases(store, version.name).get(CHALLENGER) == str(version.version):
            store.client.delete_registered_model_alias(version.name, CHALLENGER)
        _describe_champion(store, version.name)


def training_settings(store: Store, version: Version) -> dict[str, Any]:
    """MLflow keeps them as text. Those that are lists of names come back as tuples."""
    with store.errors(f"find the run of {version.uri}"):
        settings = dict(store.client.get_run(version.run_id).data.params) if version.run_id else {}
    for key, text in settings.items():
        if text.startswith(("('", '("')):
            with contextlib.suppress(SyntaxError, ValueError):
                settings[key] = ast.literal_eval(text)
    return settings


def _describe_champion(store: Store, name: str) -> None:
    """On the page of the name, unless the user has written their own text there."""
    model = store.client.get_registered_model(name)
    if (number := model.aliases.get(CHAMPION)) and FOLLOWS_THE_CHAMPION in (model.description or FOLLOWS_THE_CHAMPION):
        own = store.client.get_model_version(name, str(number)).description or ""
        if (description := champion_description(int(number), own)) != model.description:
            store.client.update_registered_model(name, description)


def _names(store: Store) -> list[str]:
    return sorted(model.name for model in all_pages(store.client.search_registered_models))


def _search(store: Store, name: str) -> list[Any]:
    """By name alone, which is all that Unity Catalog accepts."""
    if "'" in name or "\\" in name:  # MLflow's filters have no way to escape these
        return [version for version in all_pages(store.client.search_model_versions) if version.name == name]
    try:
        return list(all_pages(partial(store.client.search_model_versions, f"name = '{name}'")))
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND"):
            raise
        return []


def _with_tags(store: Store, found: Any) -> Any:
    """Unity Catalog's search results have none."""
    return store.client.get_model_version(found.name, found.version) if isinstance(found, ModelVersionSearch) else found


def _aliases(store: Store, name: str) -> dict[str, str]:
    return {alias: str(number) for alias, number in store.client.get_registered_model(name).aliases.items()}


def _version(found: Any, aliases: dict[str, str]) -> Version:
    return Version(
        name=found.name,
        version=int(found.version),
        aliases=sorted(alias for alias, number in aliases.items() if number == str(found.version)),
        created=datetime.fromtimestamp(found.creation_timestamp / 1000).astimezone().isoformat(timespec="seconds"),
        run_id=found.run_id or None,
        dataset_fingerprint=found.tags.get("dataset_fingerprint"),
        metrics={key: float(found.tags[key]) for key in TAGGED_METRICS if key in found.tags},
        sweep_verdict=found.tags.get(VERDICT),
    )

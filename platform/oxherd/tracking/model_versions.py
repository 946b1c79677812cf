"""A registered model's versions, and the two aliases that say which one to use."""

import contextlib
import io
import re
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

import mlflow

from oxherd.errors import OxherdError
from oxherd.tracking.store import Store, all_pages

if TYPE_CHECKING:
    from oxherd.model.folder import ModelInfo

CHAMPION, CHALLENGER = "champion", "challenger"
TAGGED_METRICS = ("AP", "AP50")


@dataclass(frozen=True)
class Version:
    name: str
    version: int
    aliases: list[str]
    created: str
    run_id: str | None
    dataset_fingerprint: str | None
    metrics: dict[str, float]  # on that dataset's validation split

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


def register_model(store: Store, run_id: str, model_uri: str, name: str, info: "ModelInfo") -> str:
    """Returns the version's URI. A run is registered once under a name, however often this is called."""
    client = store.client
    with store.errors(f"register {name}"), store.as_default():
        versions = [found for found in client.search_model_versions(f"run_id = '{run_id}'") if found.name == name]
        with contextlib.redirect_stderr(io.StringIO()):  # it announces itself there, whatever the log level
            registered = versions[0] if versions else mlflow.register_model(model_uri, name)
        number = str(registered.version)
        if not registered.tags:  # they come after the alias, which a repeated call must leave where users have put it
            champion = _aliases(store, name).get(CHAMPION, number)
            client.set_registered_model_alias(name, CHAMPION if champion == number else CHALLENGER, number)
            metrics = {key: info.metrics[key] for key in TAGGED_METRICS if key in info.metrics}
            for key, value in (info.lineage | metrics).items():
                client.set_model_version_tag(name, number, key, value)
        return f"models:/{name}/{number}"


def list_versions(store: Store, name: str | None = None) -> list[Version]:
    with store.errors("list the registered models"):
        # A name is the user's text, so it is never put into a filter.
        everything = list(all_pages(store.client.search_model_versions))
        found = [version for version in everything if name in (None, version.name)]
        if name and not found:
            known = ", ".join(sorted({version.name for version in everything})[:10]) or "none"
            raise OxherdError(f"No model is registered as {name} in {store.shown_uri}. Registered: {known}.")
        aliases = {each: _aliases(store, each) for each in {version.name for version in found}}
    versions = [_version(version, aliases[version.name]) for version in found]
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


def training_settings(store: Store, version: Version) -> dict[str, str]:
    with store.errors(f"find the run of {version.uri}"):
        return dict(store.client.get_run(version.run_id).data.params) if version.run_id else {}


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
    )

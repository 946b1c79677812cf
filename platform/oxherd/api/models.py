"""`oxherd models`. In Python: `oxherd.models.versions()`, `.pull()` and `.promote()`.

What needs torch is imported where it is used, so that a listing does not wait for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oxherd.config.class_options import ClassChoice
from oxherd.config.command_options import EvaluateOptions, PromoteOptions, PullOptions, StorageOptions
from oxherd.config.group import Sources
from oxherd.config.keys import Settings, build, flatten
from oxherd.errors import OxherdError
from oxherd.evaluation.metrics import Scores
from oxherd.storage.folders import Storage
from oxherd.storage.result_paths import local_path, require_free
from oxherd.tracking import model_versions as registry
from oxherd.tracking.model_versions import CHALLENGER, CHAMPION, Version
from oxherd.tracking.store import Store, open_store

if TYPE_CHECKING:
    from oxherd.data.dataset import Dataset
    from oxherd.evaluation.comparison import Comparison
    from oxherd.model.folder import Model

OTHER_IMAGES_OR_FORCE = "Give other images with --data or --split, or use --force."


@dataclass(frozen=True)
class Pull:
    uri: str  # of the version
    model: str  # the folder


@dataclass(frozen=True)
class Promotion:
    name: str
    candidate: int
    former_champion: int | None
    promoted: bool
    scores: dict[int, Scores]  # of both versions, on the same data; empty if they were not compared
    data: Sources | None = None
    split: str | None = None
    lost_classes: list[str] = field(default_factory=list)  # the champion's that the candidate has not learnt
    comparison: "Comparison | None" = None  # with the champion as A
    reason: str | None = None  # why the champion stays


def versions(name: str | None = None, **settings: Any) -> list[Version]:
    """Of one registered model, or of all. The one setting is `storage`."""
    return registry.list_versions(_store(build(StorageOptions, flatten(settings))), name)


def pull(model: str, out: str | Path, **settings: Any) -> Pull:
    """Save a version as a model folder. `model` is NAME for its champion, NAME/NUMBER or NAME@ALIAS."""
    from oxherd.model.folder import INFO_FILE, WEIGHTS_FILE, save_model
    from oxherd.tracking.logged_model import download_model

    options = build(PullOptions, flatten({"out": out, **settings}))
    folder, store = local_path(options.out), _store(options)
    require_free(folder / INFO_FILE, folder / WEIGHTS_FILE, overwrite=options.overwrite)
    uri = model if model.startswith("runs:/") else registry.find_version(store, model, CHAMPION).uri
    pulled = download_model(store, uri)
    save_model(pulled, folder)
    return Pull(uri, str(folder))


def promote(model: str, **settings: Any) -> Promotion:
    """Make a version champion if it is better. `model` is NAME for its challenger, NAME/NUMBER or NAME@ALIAS."""
    from oxherd.api.compare import Contender, detect_in_unseen, open_for_both
    from oxherd.evaluation.comparison import compare_detections, reason_to_refuse
    from oxherd.evaluation.stored_model import analyse_split
    from oxherd.tracking.logged_model import download_model

    given = flatten(settings)
    options = build(PromoteOptions, given)
    store = _store(options)
    candidate = registry.find_version(store, model, CHALLENGER)
    champion = registry.champion_of(store, candidate.name)
    if champion and champion.version == candidate.version:
        raise OxherdError(f"{candidate.uri} is the champion already. Name another version.")
    if champion is None or options.force:
        registry.make_champion(store, candidate)
        return Promotion(candidate.name, candidate.version, champion.version if champion else None, True, {})

    reigning, rising = download_model(store, champion.uri), download_model(store, candidate.uri)
    if lost := _lost_classes(reigning, rising, options.dataset):
        why = f"Version {candidate.version} has not learnt these classes of the champion: {', '.join(lost)}."
        return Promotion(candidate.name, candidate.version, champion.version, False, {}, lost_classes=lost, reason=why)

    # Stored scores may come from other data or other settings, so both are scored again, on images that neither saw.
    chosen = {key: value for key, value in given.items() if key not in ("force", "min_gain", "max_class_drop")}
    contenders = Contender(champion.uri, reigning), Contender(candidate.uri, rising)
    if options.data:
        scoring = build(EvaluateOptions, chosen)
        dataset = open_for_both(*contenders, scoring)
    else:
        scoring, dataset = _training_data(store, candidate, chosen, reigning.info.classes)
    dataset, a, b = detect_in_unseen(*contenders, dataset, scoring, OTHER_IMAGES_OR_FORCE)
    comparison = compare_detections(a, b, dataset, scoring.split)
    refusal = reason_to_refuse(comparison, options.min_gain, options.max_class_drop)
    scores = {
        version.version: analyse_split(detected.images, dataset, scoring).scores
        for version, detected in ((champion, a), (candidate, b))
    }
    if not refusal:
        now = registry.champion_of(store, candidate.name)
        if now is None or now.version != champion.version:
            raise OxherdError(f"{candidate.name}@{CHAMPION} moved while the two were scored. Repeat the command.")
        registry.make_champion(store, candidate)
    return Promotion(
        candidate.name,
        candidate.version,
        champion.version,
        not refusal,
        scores,
        scoring.data,
        scoring.split,
        comparison=comparison,
        reason=refusal and f"Version {candidate.version} {refusal}.",
    )


def _store(options: StorageOptions) -> Store:
    return open_store(Storage.at(options.storage))


def _lost_classes(champion: "Model", candidate: "Model", given: ClassChoice) -> list[str]:
    """A class is not lost if the candidate's run or the user has only renamed it."""
    from oxherd.data.class_names import match_classes
    from oxherd.model.class_naming import with_renamed_classes

    renamed = champion
    for choice in (candidate.info.class_choice or ClassChoice(), given):
        renamed = with_renamed_classes(renamed, choice, candidate.info.learnt_classes)
    kept = match_classes(renamed.info.learnt_classes, candidate.info.learnt_classes)
    return [name for index, name in enumerate(champion.info.learnt_classes) if index not in kept]


def _training_data(
    store: Store, version: Version, chosen: Settings, model_classes: Sequence[str]
) -> tuple[EvaluateOptions, "Dataset"]:
    """The dataset that a version was trained on, with the same split."""
    from oxherd.api.prepare import missing_sources, open_data
    from oxherd.training.earlier_data import data_as_trained_on, find_prepared

    settings = registry.training_settings(store, version)
    reading = {key: value for key, value in settings.items() if key.startswith("dataset.") and value != "None"}
    data = settings["data"] if settings.get("data", "None") != "None" else str(store.storage.demo_source)
    scoring, fingerprint = build(EvaluateOptions, {"data": data} | reading | chosen), version.dataset_fingerprint or ""
    data = scoring.data
    if gone := missing_sources(data):
        if stored := find_prepared(store.storage, fingerprint):
            return scoring, stored
        raise OxherdError(f"{version.uri} was trained on {gone[0]}, which is not here. Pass --data to score both on.")
    if any(key.startswith("dataset.") for key in chosen):
        return scoring, open_data(data, store.storage, scoring.dataset, model_classes=model_classes)
    return scoring, data_as_trained_on(data, store.storage, scoring.dataset, fingerprint, data, open_data)

"""Which images a model was trained on. For a model of Oxherd 0.1.0, that is worked out from its storage."""

from collections.abc import Callable, Sequence

from oxherd.data.dataset import Dataset
from oxherd.errors import OxherdError, Unavailable
from oxherd.model.folder import ModelInfo
from oxherd.model.trained_on import TrainedOn
from oxherd.notices import notify
from oxherd.storage import locations
from oxherd.storage.folders import Storage
from oxherd.training.earlier_data import find_prepared
from oxherd.training.parent import has_no_record
from oxherd.training.run_record import records_in

ReadInfo = Callable[[str, Storage], ModelInfo]
UNKNOWN = TrainedOn(is_complete=False)


def trained_on(
    info: ModelInfo, reference: str, storage: Storage, at_hand: Dataset, read: ReadInfo, descendants: Sequence[str] = ()
) -> TrainedOn:
    """A model in format 1 records only its dataset's fingerprint. Megvii's checkpoints record nothing."""
    record, fingerprint = info.trained_on, info.lineage.get("dataset_fingerprint")
    if record is None and fingerprint:
        places = [storage, *_storages_around(reference)]
        found = (find_prepared(place, fingerprint) for place in places)
        dataset = at_hand if at_hand.fingerprint == fingerprint else next(filter(None, found), None)
        if dataset is None:
            notify(
                f"It cannot be told which images {reference} was trained on: it is from Oxherd 0.1.0, and its prepared "
                f"dataset ({fingerprint[:12]}) is not in {storage.root}. "
                "Its score is too high if any of them is scored."
            )
            return UNKNOWN
        starts, family = _starting_weights(info, places), [*descendants, reference]
        inherited = [_seen_by(weights, storage, at_hand, read, family) for weights in starts] or [UNKNOWN]
        record = TrainedOn.union([TrainedOn.of(dataset.identities("train")), *inherited])
    if record and not record.is_complete and not descendants:
        notify(f"It cannot be told which images all the ancestors of {reference} saw: Oxherd 0.1.0 kept no record.")
    return record or TrainedOn()


def _starting_weights(info: ModelInfo, places: list[Storage]) -> set[str]:
    """As its run was given them. A sweep's record does not list its trials, so any sweep on that dataset counts."""
    runs = records_in(*(place.runs for place in places))
    records = [record for _, record in runs if info.lineage.get("run_id") in record.run_ids]
    if not records:
        sweeps = records_in(*(place.sweeps for place in places))
        records = [record for _, record in sweeps if record.fingerprint == info.lineage["dataset_fingerprint"]]
    return {record.settings["weights"] for record in records}


def _seen_by(weights: str, storage: Storage, at_hand: Dataset, read: ReadInfo, descendants: list[str]) -> TrainedOn:
    if has_no_record(weights):
        return TrainedOn()
    if weights in descendants:  # the parent was replaced by its own descendant
        return UNKNOWN
    try:
        info = read(weights, storage)
    except Unavailable:
        raise
    except OxherdError:
        return UNKNOWN
    return trained_on(info, weights, storage, at_hand, read, descendants)


def _storages_around(reference: str) -> Sequence[Storage]:
    """For a model folder such as STORAGE/train/NAME/best, given without its --storage."""
    if reference.startswith(("models:/", "runs:/")):
        return []
    parts = locations.absolute(reference).split("/")
    return [
        Storage("/".join(parts[:index])) for index, part in enumerate(parts) if part in ("train", "tune") and index > 1
    ]

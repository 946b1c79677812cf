"""From the user's settings to a sweep's baseline, space and folder, with every mistake found before Ray starts."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from oxherd.api.inputs import (
    TOO_FEW_TO_VALIDATE,
    meet_dataset,
    open_job,
    open_weights,
    record_of_training,
    settle,
    with_batch,
)
from oxherd.api.unseen import without_seen
from oxherd.config.keys import Settings, as_settings
from oxherd.config.resolve import resolve, wants_auto_batch
from oxherd.config.schema import Config
from oxherd.config.space import Space, built_in_space, check_space, read_space
from oxherd.config.sweep_options import SweepOptions
from oxherd.data.dataset import Dataset
from oxherd.model.trained_on import TrainedOn
from oxherd.storage.folders import Storage
from oxherd.training.capacity import require_enough_cells
from oxherd.training.job import Job
from oxherd.training.parent import Parent
from oxherd.training.run_record import MAY_CHANGE, WEIGHTS_HASH, RunRecord, read_record, records_in

START_KEYS = ("weights", "model")  # the settings that decide which pretrained model a trial starts from


@dataclass(frozen=True)
class SweepInputs:
    chosen: Settings
    baseline: Job  # its folder is the sweep's
    space: Space
    starts: dict[tuple[object, ...], Job]  # the baseline, as it would be from each model that trials start from
    identity: Settings  # what must stay the same for the sweep to continue
    record: RunRecord | None

    def job(self, changes: Settings) -> Job:
        settings = self.chosen | changes
        start = self.starts[_start_of(settings)]
        return replace(
            start,
            config=settle(settings, start.dataset, start.parent, self.record),
            dataset=self.baseline.dataset,
            folder=self.baseline.folder,
        )


def open_sweep_inputs(chosen: Settings, options: SweepOptions) -> SweepInputs:
    config = resolve(chosen)
    if given_space := read_space(options.space) if options.space else None:
        check_space(given_space, chosen)
    if not config.name:  # a sweep in format 2 was named in another way, and must be found by its record
        for name, record in records_in(Storage.at(config.storage).sweeps):
            if record.is_from_first_release and re.fullmatch(rf"{_stem(config)}-[0-9a-f]{{8}}", name):
                inputs = _open(chosen | {"name": name}, options, given_space)
                if not record.differences(inputs.identity, inputs.baseline.dataset.fingerprint):
                    return inputs
    return _open(chosen, options, given_space)


def _open(chosen: Settings, options: SweepOptions, given_space: Space | None) -> SweepInputs:
    config = resolve(chosen)
    baseline = open_job(chosen, is_sweep=True)
    space = given_space or built_in_space(baseline.config)

    if "image_size" in space:
        require_enough_cells(baseline.dataset, min(space["image_size"].values))

    starts = {_start_of(chosen): baseline}
    searched = [key for key in START_KEYS if key in space]
    for values in product(*(space[key].values for key in searched)):
        settings = chosen | dict(zip(searched, values, strict=True))
        if _start_of(settings) not in starts:
            starts[_start_of(settings)] = _started_from(settings, baseline)

    def identity_of(config: Config) -> Settings:
        return {key: value for key, value in as_settings(config).items() if key not in {*MAY_CHANGE, "name"}} | {
            "space": "; ".join(f"{key} {values}" for key, values in sorted(space.items())),
            "reduction": options.reduction,
            WEIGHTS_HASH: weights_hash,
        }

    parents = [start.parent for start in starts.values() if start.parent]
    # Named after what it computes, so that the same command finds the same sweep.
    weights_hash = _hash(*(bytes.fromhex(parent.sha256 or "") for parent in parents))
    asked_for = identity_of(baseline.config) | ({"batch_size": "auto"} if wants_auto_batch(chosen) else {})
    defaults = as_settings(Config())  # left out, so that the name outlives a release that adds a setting
    asked_for = {key: value for key, value in asked_for.items() if value != defaults.get(key)}
    digest = _hash(
        hashlib.sha256(json.dumps([asked_for, baseline.dataset.fingerprint], sort_keys=True).encode()).digest()
    )
    name = config.name or f"{_stem(config)}-{digest}"
    baseline = replace(baseline, folder=Storage.at(config.storage).sweep(name))
    if wants_auto_batch(chosen):
        one_trial = replace(baseline, config=baseline.config.model_copy(update={"workers": config.workers or 1}))
        chosen = with_batch(chosen, one_trial, options.gpus_per_trial)
    record = read_record(baseline.folder)
    baseline = replace(baseline, config=settle(chosen | {"name": name}, baseline.dataset, baseline.parent, record))
    if not (record and record.is_from_first_release):  # whose trials were scored on the whole split
        baseline = replace(baseline, dataset=_unseen_by_all(parents, baseline.dataset))
    return SweepInputs(chosen, baseline, space, starts, identity_of(baseline.config), record)


def _started_from(settings: Settings, baseline: Job) -> Job:
    parent, pretrained = open_weights(settings)
    if parent and pretrained:
        parent, pretrained = meet_dataset(parent, pretrained, baseline.dataset, Storage.at(baseline.config.storage))
    return replace(
        baseline, parent=parent, pretrained=pretrained, trained_on=record_of_training(baseline.dataset, parent)
    )


def _unseen_by_all(parents: list[Parent], dataset: Dataset) -> Dataset:
    """Trials can only be compared on the same images."""
    seen = TrainedOn.union(parent.trained_on for parent in parents)
    who = " or ".join(parent.reference for parent in parents if parent.trained_on.identities)
    dataset = without_seen(dataset, "val", seen, who, TOO_FEW_TO_VALIDATE)
    return without_seen(dataset, "test", seen, who, None) if "test" in dataset.manifest.splits else dataset


def _stem(config: Config) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", Path(config.data or "demo").stem).strip("-")[:40] or "sweep"


def _start_of(settings: Settings) -> tuple[object, ...]:
    return tuple(settings.get(key) for key in START_KEYS)


def _hash(*digests: bytes) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()[:8]

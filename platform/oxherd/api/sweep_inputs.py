"""From the user's settings to a sweep's baseline, space and folder, with every mistake found before Ray starts."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from oxherd.api.budgets import for_latency
from oxherd.api.inputs import gpus_for, open_inputs
from oxherd.config.group import each_of
from oxherd.config.keys import Settings, as_settings
from oxherd.config.resolve import checked, wants_auto_batch
from oxherd.config.schema import Config
from oxherd.config.space import Space, built_in_space, check_space, read_space
from oxherd.config.sweep_options import SweepOptions
from oxherd.storage.folders import Storage
from oxherd.training.job import Job
from oxherd.training.job_inputs import JobInputs
from oxherd.training.run_record import MAY_CHANGE, WEIGHTS_HASH, identity_of, read_record, records_in

START_KEYS = ("weights", "model")  # the settings that decide which pretrained model a trial starts from


@dataclass(frozen=True)
class SweepInputs:
    chosen: Settings
    baseline: Job  # its folder is the sweep's
    space: Space
    starts: dict[tuple[object, ...], JobInputs]  # for each model that trials start from
    identity: Settings  # what must stay the same for the sweep to continue

    def job(self, changes: Settings) -> Job:
        settings = self.chosen | changes
        return self.starts[_start_of(settings)].job(settings, self.baseline.folder)


def open_sweep_inputs(chosen: Settings, options: SweepOptions) -> SweepInputs:
    asked, space = checked(chosen), read_space(options.space) if options.space else None
    if not asked.name:  # a sweep in format 2 was named in another way, and must be found by its record
        for name, record in records_in(Storage.at(asked.storage).sweeps):
            if record.is_from_first_release and re.fullmatch(rf"{_stem(asked)}-[0-9a-f]{{8}}", name):
                inputs = _open(chosen, options, space, name)
                if not record.differences(inputs.identity, inputs.baseline.dataset.fingerprint):
                    return inputs
    return _open(chosen, options, space, asked.name)


def _open(chosen: Settings, options: SweepOptions, given_space: Space | None, name: str | None) -> SweepInputs:
    storage = Storage.at(checked(chosen).storage)
    first = open_inputs(chosen, storage.sweep(name) if name else None)
    config = first.config(chosen)
    space = given_space or built_in_space(config)
    starts = {_start_of(chosen): first}
    searched = [key for key in START_KEYS if key in space]
    for values in product(*(space[key].values for key in searched)):
        if _start_of(settings := chosen | dict(zip(searched, values, strict=True))) not in starts:
            starts[_start_of(settings)] = open_inputs(settings, None, first.dataset)
    parents = [start.parent for start in starts.values() if start.parent]

    def sweep_identity(config: Config) -> Settings:
        return {key: value for key, value in identity_of(config).items() if key != "name"} | {
            "space": "; ".join(f"{key} {values}" for key, values in sorted(space.items())),
            "reduction": options.reduction,
            WEIGHTS_HASH: _hash(b"".join(bytes.fromhex(parent.sha256 or "") for parent in parents)),
        }

    asked_for = sweep_identity(config) | ({"batch_size": "auto"} if wants_auto_batch(chosen) else {})
    name = name or f"{_stem(config)}-{_name_hash(asked_for, first.dataset.fingerprint)}"
    # Trials can only be compared on the same images.
    first = replace(first, record=read_record(storage.sweep(name))).scored_on_unseen(parents, ["val", "test"])
    starts = {key: replace(start, dataset=first.dataset, record=first.record) for key, start in starts.items()}
    if "latency_ms" in chosen:  # with the model named, so that best.yaml does not choose another
        chosen = chosen | for_latency(first, chosen) | ({} if searched else {"model": config.model})
    chosen = first.with_batch(chosen, gpus_for, options.gpus_per_trial, workers=1)
    baseline = first.job(chosen | {"name": name}, storage.sweep(name))
    inputs = SweepInputs(chosen, baseline, space, starts, sweep_identity(baseline.config))
    if given_space:
        check_space(given_space, inputs.job)
    return inputs


def _name_hash(identity: Settings, fingerprint: str) -> str:
    """Of what the sweep computes, so that the same command finds it. Without defaults, it outlives a new setting."""
    defaults = as_settings(Config())
    changed = {key: value for key, value in identity.items() if key not in MAY_CHANGE and value != defaults.get(key)}
    return _hash(json.dumps([changed, fingerprint], sort_keys=True).encode())


def _stem(config: Config) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", Path(each_of(config.data or "demo")[0]).stem).strip("-")[:40] or "sweep"


def _start_of(settings: Settings) -> tuple[object, ...]:
    return tuple(settings.get(key) for key in START_KEYS)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]

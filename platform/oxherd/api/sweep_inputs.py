"""From the user's settings to a sweep's baseline, space and folder, with every mistake found before Ray starts."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from oxherd.api.inputs import open_job, open_weights, settle, with_batch
from oxherd.config.keys import Settings, as_settings
from oxherd.config.resolve import resolve, wants_auto_batch
from oxherd.config.schema import Config
from oxherd.config.space import Space, built_in_space, check_space, read_space
from oxherd.config.storage import Storage
from oxherd.config.sweep import SweepOptions
from oxherd.inference.model import Model, to_safetensors
from oxherd.training.job import Job
from oxherd.training.run_record import MAY_CHANGE

START_KEYS = ("weights", "model")  # the settings that decide which pretrained model a trial starts from


@dataclass(frozen=True)
class SweepInputs:
    chosen: Settings
    baseline: Job  # its folder is the sweep's
    space: Space
    starts: dict[tuple[object, ...], Model | None]
    identity: Settings  # what must stay the same for the sweep to continue

    def job(self, changes: Settings) -> Job:
        settings = self.chosen | changes
        pretrained = self.starts[_start_of(settings)]
        return replace(self.baseline, config=settle(settings, self.baseline.dataset, pretrained), pretrained=pretrained)


def open_sweep_inputs(chosen: Settings, options: SweepOptions) -> SweepInputs:
    config = resolve(chosen)
    if given_space := read_space(options.space) if options.space else None:
        check_space(given_space, chosen)
    baseline = open_job(chosen)
    space = given_space or built_in_space(baseline.config)

    starts = {_start_of(chosen): baseline.pretrained}
    searched = [key for key in START_KEYS if key in space]
    for values in product(*(space[key].values for key in searched)):
        settings = chosen | dict(zip(searched, values, strict=True))
        if _start_of(settings) not in starts:
            starts[_start_of(settings)] = open_weights(settings)

    def identity_of(config: Config) -> Settings:
        return {key: value for key, value in as_settings(config).items() if key not in {*MAY_CHANGE, "name"}} | {
            "space": "; ".join(f"{key} {values}" for key, values in sorted(space.items())),
            "reduction": options.reduction,
            "the weights' hash": weights_hash,
        }

    # Named after what it computes, so that the same command finds the same sweep.
    weights_hash = _hash(*(to_safetensors(model.tensors) for model in starts.values() if model))
    asked_for = identity_of(baseline.config) | ({"batch_size": "auto"} if wants_auto_batch(chosen) else {})
    defaults = as_settings(Config())  # left out, so that the name outlives a release that adds a setting
    asked_for = {key: value for key, value in asked_for.items() if value != defaults.get(key)}
    digest = _hash(json.dumps([asked_for, baseline.dataset.fingerprint], sort_keys=True).encode())
    stem = re.sub(r"[^A-Za-z0-9]+", "-", Path(config.data or "demo").stem).strip("-")[:40] or "sweep"
    name = config.name or f"{stem}-{digest}"
    baseline = replace(baseline, folder=Storage.at(config.storage).sweep(name))
    if wants_auto_batch(chosen):
        one_trial = replace(baseline, config=baseline.config.model_copy(update={"workers": config.workers or 1}))
        chosen = with_batch(chosen, one_trial, options.gpus_per_trial)
    baseline = replace(baseline, config=settle(chosen | {"name": name}, baseline.dataset, baseline.pretrained))
    return SweepInputs(chosen, baseline, space, starts, identity_of(baseline.config))


def _start_of(settings: Settings) -> tuple[object, ...]:
    return tuple(settings.get(key) for key in START_KEYS)


def _hash(*contents: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(content).digest() for content in contents)).hexdigest()[:8]

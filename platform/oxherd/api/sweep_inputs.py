"""From the user's settings to a sweep's baseline, space and folder, with every mistake found before Ray starts."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from oxherd.api.budgets import for_latency
from oxherd.api.inputs import gpus_for, open_inputs
from oxherd.api.sweep_sizes import require_within_latency, sizes_within_latency
from oxherd.api.sweep_starts import START_KEYS, Starts
from oxherd.config.built_in_space import SIZE, built_in_space
from oxherd.config.first_space import first_built_in_space
from oxherd.config.group import each_of
from oxherd.config.handedness import handed_names
from oxherd.config.keys import Settings, as_settings
from oxherd.config.resolve import checked, wants_auto_batch
from oxherd.config.schema import Config
from oxherd.config.space import Space, check_space, parse_space, part_with, read_space, space_yaml
from oxherd.config.sweep_options import SweepOptions
from oxherd.config.yaml_text import parse_yaml
from oxherd.errors import OxherdError
from oxherd.storage.folders import Storage
from oxherd.terminal.console import spinner, warn
from oxherd.training.budgets import Latency, latency_on_this_machine
from oxherd.training.job import Job
from oxherd.training.job_inputs import JobInputs
from oxherd.training.parent import Parent
from oxherd.training.run_record import (
    MAY_CHANGE,
    REVISED_DEFAULTS,
    WEIGHTS_HASH,
    RunRecord,
    identity_of,
    read_record,
    records_in,
)
from oxherd_models.sizes import SIZES, SizeName

BUILT_IN_SPACE = "the built-in space"  # in the record of a sweep that uses it


@dataclass(frozen=True)
class SweepInputs:
    chosen: Settings
    baseline: Job  # its folder is the sweep's
    space: Space
    starts: Starts
    identity: Settings  # what must stay the same for the sweep to continue
    latency: Latency | None  # under a limit. It remembers the timings that chose the sizes

    def job(self, changes: Settings) -> Job:
        settings = self.chosen | changes
        return self.starts.of(settings).job(settings, self.baseline.folder)


def open_sweep_inputs(chosen: Settings, options: SweepOptions) -> SweepInputs:
    asked, space = checked(chosen), read_space(options.space) if options.space else None
    if not asked.name and not asked.latency_ms:  # a sweep in format 2 was named in another way, so its record finds it
        for name, record in records_in(Storage.at(asked.storage).sweeps):
            is_alike = record.is_from_first_release and re.fullmatch(rf"{_stem(asked)}-[0-9a-f]{{8}}", name)
            if is_alike and (space or _stored_space(record)):
                inputs = _open(chosen, options, space, name)
                if not record.differences(inputs.identity, inputs.baseline.dataset.fingerprint):
                    return inputs
    return _open(chosen, options, space, asked.name)


def _open(given: Settings, options: SweepOptions, given_space: Space | None, name: str | None) -> SweepInputs:
    storage = Storage.at(checked(given).storage)
    starts = Starts(given, open_inputs(given, storage.sweep(name) if name else None))
    parents = starts.parents(given, given_space or {})
    name = name or _name(given, options, given_space, starts.first, parents)
    record = read_record(storage.sweep(name))
    # Trials can only be compared on the same images.
    starts.first = replace(starts.first, record=record).scored_on_unseen(parents, ["val", "test"])

    chosen = _with_a_size(given, given_space or {}, starts) if "latency_ms" in given else given
    if part_with(given_space or {}, "image_size") and (tile := starts.of(chosen).config(chosen).tile):
        chosen = chosen | {"tile": tile}  # a given size alone would mean whole images
    chosen = starts.of(chosen).with_batch(chosen, gpus_for, options.gpus_per_trial, workers=1)
    baseline = starts.of(chosen).job(chosen | {"name": name}, storage.sweep(name))
    latency = cache(latency_on_this_machine(baseline)) if baseline.config.latency_ms else None
    space = given_space or (record and _stored_space(record)) or _new_space(given, baseline, starts, latency)

    identity = _identity(baseline.config, _space_text(space), options, starts.parents(chosen, space))
    inputs = SweepInputs(
        chosen,
        baseline,
        space,
        starts,
        identity | ({} if given_space else {BUILT_IN_SPACE: space_yaml(space)}),
        latency,
    )
    if given_space:
        check_space(given_space, inputs.job)
        if latency and not record:
            require_within_latency(given_space, inputs.job, latency)
    return inputs


def _with_a_size(given: Settings, given_space: Space, starts: Starts) -> Settings:
    """The one that `train` takes for the latency, with the model named, so that best.yaml does not choose another."""
    if part_with(given_space, *START_KEYS):
        return given | for_latency(starts.first, given)
    named = given | {"model": starts.first.config(given).model}
    starts.name_the_first(named)
    return named | for_latency(starts.first, named, list(SIZES) if _may_choose_the_model(given) else None)


def _may_choose_the_model(given: Settings) -> bool:
    """Weights from a file or a run fit one size only."""
    return checked(given).weights in ("coco", "none") and "model" not in given


def _new_space(given: Settings, baseline: Job, starts: Starts, latency: Latency | None) -> Space:
    def has_weights(model: SizeName) -> bool:
        try:
            return _may_choose_the_model(given) and bool(starts.of(given | {"model": model}))
        except OxherdError as error:
            warn(f"YOLOX-{model} meets the latency, but is left out of this sweep. {error}")
            return False

    dataset = baseline.dataset
    is_handed = dataset.manifest.has_class_names and bool(handed_names(dataset.classes))
    space = built_in_space(baseline.config, given.keys(), is_handed)
    if latency:
        with spinner("timing other sizes"):
            sizes = sizes_within_latency(baseline, starts.first.config(given).image_size, has_weights, latency)
        space = ({SIZE: sizes} if len(sizes.values) > 1 else {}) | space
    if not space:
        raise OxherdError(
            "You gave every setting that the built-in space searches, and it leaves those as they are. "
            "Leave some out, or name the settings to search with --space FILE."
        )
    return space


def _stored_space(record: RunRecord) -> Space | None:
    """The built-in space as it was when the sweep began. None if the sweep was given a space."""
    if text := record.settings.get(BUILT_IN_SPACE):
        return parse_space(parse_yaml(text.encode(), BUILT_IN_SPACE), BUILT_IN_SPACE)
    first = first_built_in_space(record.settings) if "space" in record.settings else None
    return first if first and _space_text(first) == record.settings["space"] else None


def _name(given: Settings, options: SweepOptions, space: Space | None, first: JobInputs, parents: list[Parent]) -> str:
    """It holds none of the built-in space's ranges, which follow from timings and can change with a release."""
    config = first.config(given)
    storage, not_given = Storage.at(config.storage), set(REVISED_DEFAULTS) - given.keys()

    def name_of(identity: Settings) -> str:
        return f"{_stem(config)}-{_name_hash(identity, first.dataset.fingerprint)}"

    def name_with(space_text: str) -> str:
        asked_for = _identity(config, space_text, options, parents)
        asked_for |= {"batch_size": "auto"} if wants_auto_batch(given) else {}
        # A sweep that began before the recipe set these was named without them.
        before = name_of({key: value for key, value in asked_for.items() if key not in not_given})
        record = read_record(storage.sweep(before))
        return before if record and record.predates_revised_defaults else name_of(asked_for)

    earlier = name_with(_space_text(space or first_built_in_space(as_settings(config))))
    if space or read_record(storage.sweep(earlier)):
        return earlier
    fixed = [key for key in given if key.startswith(("assign.", "loss.", "augment.", "optim."))]
    fixed += ["model"] if config.latency_ms and "model" in given else []
    return name_with(f"{BUILT_IN_SPACE}, without {sorted(set(fixed) - MAY_CHANGE)}")


def _identity(config: Config, space_text: str, options: SweepOptions, parents: list[Parent]) -> Settings:
    return {key: value for key, value in identity_of(config).items() if key != "name"} | {
        "space": space_text,
        "reduction": options.reduction,
        WEIGHTS_HASH: _hash(b"".join(bytes.fromhex(parent.sha256 or "") for parent in parents)),
    }


def _space_text(space: Space) -> str:
    return "; ".join(f"{name} {values}" for name, values in sorted(space.items()))


def _name_hash(identity: Settings, fingerprint: str) -> str:
    """Of what the sweep computes, so that the same command finds it. Without defaults, it outlives a new setting."""
    defaults = as_settings(Config())
    changed = {key: value for key, value in identity.items() if key not in MAY_CHANGE and value != defaults.get(key)}
    return _hash(json.dumps([changed, fingerprint], sort_keys=True).encode())


def _stem(config: Config) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", Path(each_of(config.data or "demo")[0]).stem).strip("-")[:40] or "sweep"


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]

"""Defaults, then the recipe, then the file, then flags."""

from collections.abc import Sequence
from pathlib import Path

from oxherd.config.handedness import handed_names
from oxherd.config.keys import DECIDED_BY, NEVER_EMPTY, Settings, build, fields, flag_for, flatten, read_settings
from oxherd.config.recipes import DEMO, RECIPES, RUN_LENGTHS, companions
from oxherd.config.schema import Config
from oxherd.config.sweep_options import SweepOptions
from oxherd.errors import OxherdError
from oxherd_models.sizes import SIZES


def chosen_settings(file: str | Path | None, flags: Settings) -> Settings:
    """What the user asked for."""
    chosen = _merged(file, flags)
    if ":" in str(chosen.get("workers")):
        chosen["min_workers"], chosen["workers"] = chosen["workers"].split(":", 1)
    for budget, decided in DECIDED_BY.items():
        if budget in chosen and decided in chosen:
            raise OxherdError(f"{flag_for(budget)} chooses {decided}, which is given too. Leave one of them out.")
    if "data" in chosen:
        return chosen
    if "demo" not in str(chosen.get("register", "demo")).lower():
        raise OxherdError(
            "Without --data this is the demo, which is registered only under a name with `demo` in it. Give --data."
        )
    replaced = {DECIDED_BY.get(key) for key in chosen}
    return {key: value for key, value in DEMO.items() if key not in replaced} | chosen


def chosen_for_a_sweep(file: str | Path | None, flags: Settings) -> tuple[SweepOptions, Settings]:
    """The sweep's own options, and its baseline's settings."""
    given, baseline_keys = _merged(file, flags, in_a_sweep=True), dict(fields(Config))
    del baseline_keys["minutes"]  # a sweep has its own, for the whole search
    for_baseline = {key: given.pop(key) for key in baseline_keys if key in given}
    return build(SweepOptions, given, also_known=baseline_keys), chosen_settings(None, for_baseline)


def _merged(file: str | Path | None, flags: Settings, in_a_sweep: bool = False) -> Settings:
    if file == "":
        raise OxherdError("config is empty. Give a YAML file, or leave it out.")
    merged, given = read_settings(file) if file else {}, flatten(flags)
    for pair in DECIDED_BY.items():  # a flag also overrides the setting that it stands in for
        for key, other in (pair, pair[::-1]):
            if key in given and not (in_a_sweep and "minutes" in pair):
                merged.pop(other, None)
    merged |= given
    if "data" in flags:
        merged.setdefault("data", "")
    for key, advice in NEVER_EMPTY.items():
        if merged.get(key) in ("", [""]):
            raise OxherdError(f"{key} is empty. {advice}")
    return merged


def wants_auto_batch(chosen: Settings) -> bool:
    return str(chosen.get("batch_size")).lower() == "auto"


def checked(chosen: Settings) -> Config:
    """The user's own settings, converted and checked. The rest are plain defaults until `resolve` knows the data."""
    config = build(Config, chosen | ({"batch_size": 1} if wants_auto_batch(chosen) else {}))
    recipe = config.recipe
    if recipe == "auto":
        recipe = "scratch" if config.weights == "none" else "finetune"
    implied = {"image_size": SIZES[config.model].image_size} | RUN_LENGTHS[recipe]
    changes = {key: value for key, value in implied.items() if key not in chosen} | {"recipe": recipe}
    if wants_auto_batch(chosen):  # until the hardware is known, the least batch that divides
        changes["batch_size"] = (config.workers or 1) * config.optim.accumulate
    config = config.model_copy(update=changes)
    _check_workers(config)
    return config


def resolve(
    chosen: Settings, train_images: int, class_names: Sequence[str] = (), kept: Settings | None = None
) -> Config:
    """The full config. `class_names` are those that the user gave: none, if the source only numbers its classes.

    `kept` takes the place of the recipe's values, for a run that began under other defaults.
    """
    asked = checked(chosen)
    settings = chosen | asked.model_dump(include={"recipe", "image_size", "epochs", "batch_size"})
    from_recipe = RECIPES[asked.recipe](asked, train_images)
    from_recipe |= companions(build(Config, from_recipe | settings))
    if handed_names(class_names):
        from_recipe["augment.flip_prob"] = 0.0
    config = build(Config, from_recipe | (kept or {}) | settings)
    _check_zooms(config)
    return config


def _check_workers(config: Config) -> None:
    most = config.workers or 1
    if config.min_workers and config.min_workers > (config.workers or 0):
        raise OxherdError(f"The fewest workers, {config.min_workers}, needs a most at or above it: --workers MIN:MAX.")
    if not config.worker_counts():
        workers = f"any of {config.min_workers} to {most}" if config.min_workers else most
        raise OxherdError(
            f"batch_size {config.batch_size} is the batch over all workers, and does not divide among "
            f"{workers} workers x {config.optim.accumulate} passes (optim.accumulate). "
            f"Make it a multiple of {most * config.optim.accumulate}."
        )


def _check_zooms(config: Config) -> None:
    for prefix in ("scale", "mixup_scale"):
        low, high = getattr(config.augment, f"{prefix}_min"), getattr(config.augment, f"{prefix}_max")
        if low > high:
            raise OxherdError(f"augment.{prefix}_min ({low}) is above augment.{prefix}_max ({high}). Set both.")

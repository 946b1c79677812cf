"""Turning `--latency-ms` and `--minutes` into settings."""

from oxherd.cluster import has_own_cluster
from oxherd.config.keys import Settings
from oxherd.config.schema import Config
from oxherd.errors import OxherdError
from oxherd.terminal.console import say, spinner
from oxherd.training.budgets import latency_on_this_machine, likely_length, within_latency
from oxherd.training.capacity import has_enough_cells
from oxherd.training.job_inputs import JobInputs
from oxherd.training.placement import Hardware, Placement, place
from oxherd.training.tile_budget import tile_within_latency, with_tile
from oxherd_models.sizes import SizeName


def for_latency(inputs: JobInputs, chosen: Settings, sizes: list[SizeName] | None = None) -> Settings:
    """`sizes` are the models to choose from. A run or a sweep that is continued has its own already."""
    if "latency_ms" not in chosen:
        return {}
    if inputs.record:
        return {key: inputs.record.settings[key] for key in (["image_size", "model"] if sizes else ["image_size"])}
    job = inputs.job(chosen, folder="")
    config = job.config
    assert config.latency_ms
    with spinner("timing the network"):
        tile, models = config.tile, sizes or [config.model]
        if tile and "tile" not in chosen:
            tile = tile_within_latency(
                config.latency_ms, job, lambda tiled: latency_on_this_machine(tiled)(models[0], config.image_size)
            )
        size, side = within_latency(
            config.latency_ms,
            models if tile == config.tile else models[:1],  # a larger model is only for time that is left over
            config.image_size,
            latency_on_this_machine(with_tile(job, tile)),
        )
    if not has_enough_cells(job.dataset, side, tile):
        raise OxherdError(
            f"An input of {side} px meets the latency, but has fewer cells than an image has boxes. Raise --latency-ms."
        )
    reason = "a larger input is too slow" if side < config.image_size else "a larger input would gain little"
    if tile != config.tile:
        reason = "smaller tiles are too slow" if tile else "tiles are too slow"
    in_tiles = f", on tiles of {tile} px" if tile else ""
    say(f"For {config.latency_ms:g} ms on this machine: YOLOX-{size} at {side} px{in_tiles}, as {reason}.")
    return {"image_size": side, "tile": tile} | ({"model": size} if sizes else {})


def for_minutes(inputs: JobInputs, chosen: Settings) -> Settings:
    if "minutes" not in chosen:
        return {}
    if inputs.record:
        return {key: inputs.record.settings[key] for key in ("epochs", "batch_size") if key not in chosen}
    job = inputs.job(chosen, folder="")
    return likely_length(job, _likely_placement(job.config), may_change_batch="batch_size" not in chosen)


def _likely_placement(config: Config) -> Placement:
    """A cluster may have no node up yet. Most have GPUs."""
    if has_own_cluster():
        return Placement("cpu" if config.device == "cpu" else "cuda", config.workers or 1)
    return place(config, Hardware.of_this_machine())

"""What `--latency-ms` does to a run's default tiles. The limit is for a whole image, with all its tiles."""

from collections.abc import Callable
from dataclasses import replace

from oxherd.data.store.manifest import SIDE_STEP
from oxherd.training.budgets import SHARE_OF_THE_LIMIT
from oxherd.training.input_size import LEAST_GAIN_FROM_TILES, usual_image
from oxherd.training.job import Job

TILE_OVER_WHOLE = 0.7  # the least time for a tile. A whole image takes longer, as it has to be shrunk


def with_tile(job: Job, tile: int) -> Job:
    return replace(job, config=job.config.model_copy(update={"tile": tile}))


def tile_within_latency(limit_ms: float, job: Job, latency: Callable[[Job], float]) -> int:
    """The job's own, or the next larger one that is fast enough, or else 0.

    Fewer tiles see as much as a smaller input would, and pay for less overlap.
    """
    largest = max(usual_image(job.dataset.manifest.splits["train"])) / LEAST_GAIN_FROM_TILES
    allowed, an_input = SHARE_OF_THE_LIMIT * limit_ms, TILE_OVER_WHOLE * latency(with_tile(job, 0))
    for tile in range(job.config.tile, max(int(largest), job.config.tile) + 1, SIDE_STEP):
        tiled = with_tile(job, tile)
        if an_input * tiled.inputs_an_image <= allowed:  # timing many tiles takes long, so most are ruled out here
            if (taken := latency(tiled)) <= allowed:
                return tile
            an_input = taken / tiled.inputs_an_image
    return 0

"""The models and input sizes that a sweep may try under `--latency-ms`."""

from collections.abc import Callable
from contextlib import suppress
from itertools import product

from oxherd.config.built_in_space import LARGER_INPUT, SMALLER_INPUT
from oxherd.config.keys import Settings
from oxherd.config.schema import LARGEST_IMAGE_SIZE
from oxherd.config.space import Range, Space, part_with, settings_at
from oxherd.data.store.manifest import SIDE_STEP
from oxherd.errors import OxherdError
from oxherd.sweep.latencies import size_name
from oxherd.training.budgets import SHARE_OF_THE_LIMIT, SMALLEST_SIDE, Latency, within_latency
from oxherd.training.capacity import has_enough_cells
from oxherd.training.job import Job
from oxherd_models.sizes import SIZES, SizeName

SMALLEST_SHARE = 0.5  # of the baseline's input. A larger model cannot make up for less


def sizes_within_latency(
    baseline: Job, default_side: int, has_weights: Callable[[SizeName], bool], latency: Latency
) -> Range:
    """The baseline's model and the sizes next to it, each at its largest input, and the baseline's at a smaller one."""
    model, side, limit = baseline.config.model, baseline.config.image_size, baseline.config.latency_ms
    assert limit
    names, largest = list(SIZES), min(_whole_steps(LARGER_INPUT * default_side), LARGEST_IMAGE_SIZE)
    found = {(model, side), (model, _whole_steps(SMALLER_INPUT * side))}
    for other in names[max(names.index(model) - 1, 0) : names.index(model) + 2]:
        with suppress(OxherdError):  # it is too slow at any input
            found.add(within_latency(limit, [other], largest, latency))

    def is_worth_a_trial(other: SizeName, other_side: int) -> bool:
        is_large_enough = other_side >= SMALLEST_SHARE * side and has_enough_cells(
            baseline.dataset, other_side, baseline.config.tile
        )
        meets_the_limit = is_large_enough and latency(other, other_side) <= SHARE_OF_THE_LIMIT * limit
        return meets_the_limit and (other == model or has_weights(other))

    kept = [size for size in found if size == (model, side) or is_worth_a_trial(*size)]
    kept.sort(key=lambda size: (names.index(size[0]), size[1]))
    return Range.of_presets({size_name(*size): {"model": size[0], "image_size": size[1]} for size in kept})


def require_within_latency(space: Space, job_for: Callable[[Settings], Job], latency: Latency) -> None:
    """For a space that the user wrote. Its winner must not break the limit."""
    sized = part_with(space, "weights", "model", "image_size")
    slowest = (values.values if values.kind == "choice" else values.values[-1:] for values in sized.values())
    for values in product(*slowest) if sized else ():
        config = job_for(settings_at(sized, dict(zip(sized, values, strict=True)))).config
        assert config.latency_ms
        if (taken := latency(config.model, config.image_size)) > config.latency_ms:
            raise OxherdError(
                f"The search space allows YOLOX-{config.model} at {config.image_size} px, which takes {taken:.1f} ms "
                "on this machine. Take it out of the space, or raise --latency-ms."
            )


def _whole_steps(side: float) -> int:
    return max(SIDE_STEP * int(side / SIDE_STEP), SMALLEST_SIDE)

"""What `--latency-ms` and `--minutes` decide before a run starts. Both rest on timings, so a run stores the result."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from oxherd.config.keys import Settings
from oxherd.config.schema import FEWEST_IMAGES_IN_A_PASS, Config
from oxherd.data.sampling.augment import trimmed_shape
from oxherd.data.store.manifest import SIDE_STEP
from oxherd.errors import OxherdError
from oxherd.evaluation.latency import frames_to_time, time_models
from oxherd.model.exporting import to_unchecked_onnx
from oxherd.model.folder import Model
from oxherd.training.compiling import gpu_step_seconds
from oxherd.training.job import Job
from oxherd.training.network import starting_network
from oxherd.training.placement import Placement
from oxherd.training.process import tuned_process
from oxherd_models.sizes import SizeName

SMALLEST_SIDE = 64
SECONDS_OF_TIMING = 0.5
SHARE_OF_THE_LIMIT = 0.95  # the trained model also has boxes to suppress
ENOUGH_STEPS = 600  # a run with fewer learns more from smaller batches
SHARE_FOR_STEPS = 0.8  # of the minutes. The rest starts, evaluates and publishes
GAIN_FROM_A_THREAD = 0.7

Latency = Callable[[SizeName, int], float]  # of a model size at an input size, in ms


def latency_on_this_machine(job: Job) -> Latency:
    """Of an export like the job's. Weights do not change a network's speed, so random ones do."""
    frames = frames_to_time(job.dataset.split("val"), job.model_info(0, {}))

    def latency(size: SizeName, side: int) -> float:
        sized = replace(job, config=job.config.model_copy(update={"model": size, "image_size": side}))
        model = Model(sized.model_info(0, {}), starting_network(sized.config, job.dataset.classes, None).state_dict())
        return time_models([to_unchecked_onnx(model)], frames, seconds=SECONDS_OF_TIMING)[0].latency_ms

    return latency


def within_latency(
    limit_ms: float, sizes: Sequence[SizeName], best_side: int, latency: Latency
) -> tuple[SizeName, int]:
    """The input comes first, as it gains more. Only time that is left over goes to the larger of the model sizes."""
    allowed, side, too_slow = SHARE_OF_THE_LIMIT * limit_ms, best_side, best_side + SIDE_STEP
    while (taken := latency(sizes[0], side)) > allowed:
        if side == SMALLEST_SIDE:
            raise OxherdError(
                f"YOLOX-{sizes[0]} takes {taken:.1f} ms on this machine even at {side} px. Raise --latency-ms."
            )
        # A little above the guess by pixels, because padding can make a larger side as cheap as a smaller one.
        guess = SIDE_STEP * math.ceil(side * math.sqrt(allowed / taken) / SIDE_STEP)
        too_slow, side = side, max(min(guess, side - SIDE_STEP), SMALLEST_SIDE)
    # If the machine was busy for a moment, a guess has skipped sides that fit.
    while side + SIDE_STEP < too_slow and latency(sizes[0], side + SIDE_STEP) <= allowed:
        side += SIDE_STEP
    chosen = sizes[0]
    for size in sizes[1:] if side == best_side else ():
        if latency(size, side) > allowed:
            break
        chosen = size
    return chosen, side


def likely_length(job: Job, placement: Placement, may_change_batch: bool) -> Settings:
    """A first guess, for the recipe to be fitted to. The run corrects its own length as it goes."""
    config, images = job.config, job.epoch_samples
    assert config.minutes
    if placement.device == "cuda":
        image_seconds = gpu_step_seconds(config, placement.workers) / config.batch_size
    else:
        threads = 1 + GAIN_FROM_A_THREAD * (placement.threads - 1)
        image_seconds = _seconds_on_one_thread(config, job) / threads / placement.workers
    samples = SHARE_FOR_STEPS * 60 * config.minutes / image_seconds
    settings: Settings = {"epochs": max(round(samples / images), 1)}
    if may_change_batch and placement.device == "cpu" and samples / config.batch_size < ENOUGH_STEPS:
        settings["batch_size"] = min(
            FEWEST_IMAGES_IN_A_PASS * placement.workers * config.optim.accumulate, config.batch_size
        )
    return settings


def _seconds_on_one_thread(config: Config, job: Job) -> float:
    """For an image's forward and backward pass."""
    network = starting_network(config, job.dataset.classes, None).to(memory_format=torch.channels_last)
    images = torch.zeros(2, 3, *trimmed_shape(job.dataset.split("train").frame, config.image_size), dtype=torch.uint8)
    with tuned_process(1, torch.device("cpu"), config.precision):
        for _ in range(2):  # the first one warms up
            start = time.perf_counter()
            torch.stack([output.mean() for output in network(images)]).sum().backward()
    return (time.perf_counter() - start) / len(images)

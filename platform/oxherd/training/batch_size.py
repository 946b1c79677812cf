"""`--batch-size auto`: as large as the GPUs hold, while an epoch still has enough steps to learn in."""

import math

import torch
from torch import Tensor

from oxherd.config.keys import Settings
from oxherd.config.schema import FEWEST_IMAGES_IN_A_PASS, Config
from oxherd.training.network import starting_network
from oxherd_models.simota import BOXES_PER_BLOCK

USUAL_BATCH = 16  # which the recipes were tuned at
MOST_IN_A_PASS = 64  # more is no faster
FEWEST_STEPS_IN_AN_EPOCH = 50
SHARE_OF_MEMORY = 0.6  # the rest is for cuDNN's workspaces, gradients in flight and fragmentation
COPIES_OF_THE_WEIGHTS = 6  # themselves, gradients, DDP's buckets, two moments and the average
TENSORS_OF_PAIRS = 6  # [boxes, cells] tensors that SimOTA holds at once


def auto_batch(config: Config, classes: int, images: int, gpu_bytes: int | None, gpus: int) -> Settings:
    """Where the workers are left open, each GPU that the run will take gets enough images for BatchNorm."""
    if config.workers:
        return {"batch_size": fitting_batch(config, classes, images, gpu_bytes)}
    useful_batch = max(USUAL_BATCH, images // FEWEST_STEPS_IN_AN_EPOCH)
    workers = min(gpus, useful_batch // FEWEST_IMAGES_IN_A_PASS)
    batch = fitting_batch(config.model_copy(update={"workers": workers}), classes, images, gpu_bytes)
    times = math.ceil(FEWEST_IMAGES_IN_A_PASS * workers / batch)  # above 1 if a GPU cannot hold that many at once
    return {"batch_size": batch * times, "optim.accumulate": config.optim.accumulate * times}


def fitting_batch(config: Config, classes: int, images: int, gpu_bytes: int | None) -> int:
    """A power of two for each pass of each worker. Without a GPU, a larger batch gains nothing."""
    passes = (config.workers or 1) * config.optim.accumulate
    most = USUAL_BATCH / passes
    if gpu_bytes:
        fixed, an_image = _bytes_needed(config, classes)
        useful = max(most, images / FEWEST_STEPS_IN_AN_EPOCH / passes)
        most = min(useful, MOST_IN_A_PASS, (SHARE_OF_MEMORY * gpu_bytes - fixed) / an_image)
    return passes << max(int(most), 1).bit_length() - 1


def _bytes_needed(config: Config, classes: int) -> tuple[int, int]:
    """For the weights, and for each image: what autograd keeps of a pass at the largest size, traced without data."""
    side, kept = config.image_size + 32 * config.augment.multiscale_up, {}

    def note(tensor: Tensor) -> Tensor:
        kept[id(tensor)] = tensor
        return tensor

    with torch.device("meta"), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        network = starting_network(config, [""] * classes, None)
        cells = network(torch.empty(2, 3, side, side)).objectness.shape[1]
    activations = sum(tensor.numel() for tensor in kept.values() if not isinstance(tensor, torch.nn.Parameter)) // 2
    for_the_loss = 4 * cells * (TENSORS_OF_PAIRS * BOXES_PER_BLOCK + 3 * classes)
    weights = 4 * sum(parameter.numel() for parameter in network.parameters())
    return COPIES_OF_THE_WEIGHTS * weights, activations * (4 if config.precision == "fp32" else 2) + for_the_loss

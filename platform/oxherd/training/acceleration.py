"""What `auto` means for precision and for compiling."""

import torch

from oxherd.config.schema import Config
from oxherd.training.world import World
from oxherd_models.sizes import SIZES

# Estimates, for a recent GPU. Each input size is compiled once.
SECONDS_TO_COMPILE = 90
SHARE_SAVED_BY_COMPILING = 0.25
PIXELS_A_SECOND = 1000 * 640**2  # that YOLOX-s trains on, uncompiled


def compute_dtype(precision: str, world: World) -> torch.dtype:
    """The same on every worker."""
    if precision != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    on_gpu = world.device.type == "cuda"
    has_bf16 = (
        torch.cuda.is_bf16_supported(including_emulation=False) if on_gpu else torch.cpu._is_avx512_bf16_supported()
    )
    if world.sum(torch.tensor(int(has_bf16), device=world.device)) == world.size:
        return torch.bfloat16
    return torch.float16 if on_gpu else torch.float32


def repays_compiling(config: Config, steps_left: int, world: World) -> bool:
    if config.compile != "auto" or world.device.type != "cuda":
        return config.compile == "always"
    work = max(SIZES[config.model].width / SIZES["s"].width, 1) ** 2 * config.image_size**2
    seconds = steps_left * config.batch_size / world.size * work / PIXELS_A_SECOND
    sizes = 1 + config.augment.multiscale_down + config.augment.multiscale_up
    return SHARE_SAVED_BY_COMPILING * seconds > sizes * SECONDS_TO_COMPILE

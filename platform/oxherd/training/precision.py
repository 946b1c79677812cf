"""What `auto` means for precision."""

import torch

from oxherd.training.world import World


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

"""Choosing a device in this process."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from oxherd.errors import OxherdError


def pick_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise OxherdError("device is cuda, but torch finds no GPU here. Check the driver, or pass --device cpu.")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def cudnn_settings(allow_tf32: bool, search: bool) -> Iterator[None]:
    """TF32, which recent GPUs use for float32 by default, keeps 10 bits. A search times the kernels for each shape."""
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.benchmark
    cudnn.conv.fp32_precision, cudnn.benchmark = "tf32" if allow_tf32 else "ieee", search
    try:
        yield
    finally:
        cudnn.conv.fp32_precision, cudnn.benchmark = before


def release_gpu_memory() -> None:
    """torch keeps all that it has ever needed, which other processes on the GPU then lack."""
    if torch.cuda.is_initialized() and not gpu_is_broken():
        gc.collect()
        torch.cuda.empty_cache()


def gpu_is_broken() -> bool:
    """After some errors, such as an assertion in a kernel, every later call in this process fails."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except torch.AcceleratorError:
        return True
    return False


def keep_freed_memory() -> None:
    """glibc keeps free memory up to twice the largest block that it has seen freed, if that was under 32 MiB.

    Without this one, it hands the activations back after every batch, and faulting them in is a sixth of nano's time.
    """
    np.empty(31 * 2**20, np.uint8)

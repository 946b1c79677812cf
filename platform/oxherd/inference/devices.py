"""Choosing a device in this process."""

import torch

from oxherd.errors import OxherdError


def pick_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise OxherdError("device is cuda, but torch finds no GPU here. Check the driver, or pass --device cpu.")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")

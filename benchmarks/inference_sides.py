"""One side of `inference`."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import torch
from PIL import Image

from benchmarks.turns import answer_turns

PEERS = {"peer": (1, False), "peer, folded": (1, True), "peer, folded, batch 4": (4, True)}
SIDES = (*PEERS, "torch", "onnxruntime")
THRESHOLD = 0.3
PHOTOS = 48

Finder = Callable[[list[str]], int]


def peer(weights: str, batch_size: int, folded: bool) -> Finder:
    """Its own prediction class, which leaves turning gradients off and folding to the caller."""
    from yolox.config import YoloxConfig
    from yolox.models import Yolox
    from yolox.utils import fuse_model

    model = Yolox.from_pretrained(weights, YoloxConfig.get_named_config("yolox_nano"))
    if folded:
        model.module = fuse_model(model.module)

    @torch.inference_mode()
    def find(files: list[str]) -> int:
        batches = (files[first : first + batch_size] for first in range(0, len(files), batch_size))
        return sum(len(found["scores"]) for batch in batches for found in model(batch, THRESHOLD))

    return find


def ours(weights: str, backend: str) -> Finder:
    import oxherd

    detector = oxherd.load(weights, backend=backend, device="cpu")
    return lambda files: sum(map(len, detector.predict(files, THRESHOLD)))


def one_round(find: Finder, files: list[str]) -> dict[str, float]:
    start, boxes = time.perf_counter(), find(files)
    return {"seconds": (time.perf_counter() - start) / len(files), "boxes": boxes}


if __name__ == "__main__":
    side, weights, folder = sys.argv[1:]
    cv2.setNumThreads(1)
    find = peer(weights, *PEERS[side]) if side in PEERS else ours(weights, side)
    # The peer cannot take grey photos.
    files = [str(file) for file in sorted(Path(folder).glob("*.jpg")) if Image.open(file).mode == "RGB"][:PHOTOS]
    answer_turns(lambda: one_round(find, files))

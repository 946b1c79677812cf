"""The peer's side of `against_peer`: its own classes, set up as its trainer sets them up for YOLOX-s."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from yolox.config import YoloxConfig
from yolox.models import YoloxHead

from benchmarks.workloads import BATCH, CLASSES, SIDE, LossInputs, measure


def make_loss(inputs: LossInputs) -> Callable[[], object]:
    """Decoding the boxes is left out of the peer's time, though ours includes it."""
    raw, boxes, labels = inputs
    cells = [(x, y, s) for s in (8, 16, 32) for y in range(SIDE // s) for x in range(SIDE // s)]
    x, y, strides = torch.tensor(cells).float().T[:, None]  # each [1, cells]
    centres, sizes = raw[..., :2] + torch.stack([x, y], 2), raw[..., 2:4].exp()
    outputs = torch.cat([centres * strides[..., None], sizes * strides[..., None], raw[..., 4:]], 2).requires_grad_()
    targets = torch.cat([labels[..., None], (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], 2)
    head = YoloxHead(CLASSES)
    return lambda: head.get_losses(None, [x], [y], [strides], targets, outputs, [], torch.float32)[0]


def make_loader(photos: Path, scratch: Path) -> Iterator[object]:
    random.seed(0)
    np.random.seed(0)
    config = YoloxConfig.get_named_config("yolox_s")
    config.data_dir, config.train_ann, config.train_img_dir = str(photos), "instances_val2017.json", "val2017"
    config.data_num_workers = 0
    return iter(config.get_data_loader(batch_size=BATCH, is_distributed=False))


if __name__ == "__main__":
    measure(make_loss, make_loader)

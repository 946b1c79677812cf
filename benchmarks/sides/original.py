"""PyPI's yolox 0.3.0, whose assignment is the paper's, and our default."""

from pathlib import Path

from yolox.models import YOLOXHead

from benchmarks.sides import Setup
from benchmarks.workloads import CLASSES, time_megviis_loss


def loss(setup: Setup, scratch: Path) -> dict[str, float]:
    return time_megviis_loss(YOLOXHead(CLASSES))

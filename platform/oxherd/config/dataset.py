"""Settings for reading a source, and for keeping its shards on a node."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from oxherd.config.group import Group


class DatasetConfig(Group):
    format: Literal["auto", "coco", "voc", "yolo", "cvat"] = "auto"
    """Format of the source; auto recognises it from the layout."""
    exif: Literal["auto", "displayed", "stored"] = "auto"
    """Whether labels refer to a photo as displayed, after its EXIF rotation, or to its stored pixels."""
    val_fraction: float = Field(0.2, gt=0, lt=1)
    """Share of the training images held out when the source has no validation split."""
    split_seed: NonNegativeInt = 0
    """Seed of that split."""
    cache_gb: PositiveFloat = 50.0
    """Disk space on each node for shards fetched from S3, in GB."""

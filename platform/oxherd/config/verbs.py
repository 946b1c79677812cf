"""The settings of the verbs other than train."""

from pydantic import Field

from oxherd.config.dataset import DatasetConfig
from oxherd.config.group import Group, Probability
from oxherd.config.schema import Device, ImageSize, Location, Scorer
from oxherd.config.storage import default_storage


class StorageOptions(Group):
    storage: Location = Field(default_factory=default_storage)
    """Folder for prepared data and the MLflow store. By default $OXHERD_STORAGE, or ./runs."""


class PrepareOptions(DatasetConfig):
    out: Location
    """Folder for the shards and the report; local or s3://."""


class EvaluateOptions(StorageOptions):
    data: Location
    """A dataset as exported, or a prepared folder; local or s3://."""
    split: str = "val"
    """train, val or test."""
    image_size: ImageSize | None = None
    """Side of the square input. By default, the one that the model was trained at."""
    score_threshold: float = Field(default=0.001, ge=0, lt=1)
    """Detections must score above this to be counted."""
    nms_iou: Probability | None = None
    """Overlap above which NMS drops the weaker of two boxes of a class. By default the model's, normally 0.65."""
    scorer: Scorer = "hotcoco"
    """Who computes the COCO metrics. They agree; pycocotools is the slower reference."""
    device: Device = "auto"
    """auto uses a GPU if there is one."""
    dataset: DatasetConfig = DatasetConfig()


class UiOptions(StorageOptions):
    port: int = Field(default=5000, ge=1, le=65535)
    """Port on localhost."""

"""Everything that a worker needs to train."""

from dataclasses import dataclass, field
from pathlib import Path

from oxherd.config.schema import Config
from oxherd.data.dataset import Dataset
from oxherd.inference.model import Model, ModelInfo


@dataclass(frozen=True)
class Job:
    config: Config
    dataset: Dataset
    pretrained: Model | None
    folder: Path  # absolute, because workers have a working directory of their own
    lineage: dict[str, str] = field(default_factory=dict)

    @property
    def best(self) -> Path:
        return self.folder / "best"

    @property
    def last(self) -> Path:
        return self.folder / "last"

    def model_info(self, step: int, metrics: dict[str, float]) -> ModelInfo:
        return ModelInfo(
            size=self.config.model,
            classes=self.dataset.classes,
            category_ids=self.dataset.category_ids,
            image_size=self.config.image_size,
            nms_iou=self.config.evaluate.nms_iou,
            step=step,
            metrics=metrics,
            lineage=self.lineage,
        )

"""Everything that a worker needs to train."""

from dataclasses import dataclass, field

from oxherd.config.schema import Config
from oxherd.data.dataset import Dataset
from oxherd.inference.model import Model, ModelInfo
from oxherd.training.run_record import RECORD_FILE


@dataclass(frozen=True)
class Job:
    config: Config
    dataset: Dataset
    pretrained: Model | None
    folder: str  # on S3, or absolute, because workers have a working directory of their own
    lineage: dict[str, str] = field(default_factory=dict)
    sweep: str | None = None  # the folder of the sweep that this is a trial of

    @property
    def best(self) -> str:
        return f"{self.folder}/best"

    @property
    def last(self) -> str:
        return f"{self.folder}/last"

    @property
    def checkpoints(self) -> str:
        return f"{self.folder}/checkpoints"

    @property
    def record_file(self) -> str:
        """The driver writes it before any worker starts."""
        return f"{self.sweep or self.folder}/{RECORD_FILE}"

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

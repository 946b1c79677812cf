"""Everything that a worker needs to train."""

from dataclasses import dataclass, field

from oxherd.config.schema import Config
from oxherd.data.dataset import Dataset
from oxherd.data.sampling.augment import trimmed_shape
from oxherd.data.sampling.tiling import Tiling, frame_of_tiles
from oxherd.model.folder import Model, ModelInfo
from oxherd.model.trained_on import TrainedOn
from oxherd.training.input_size import usual_image
from oxherd.training.parent import Parent
from oxherd.training.placement import Placement
from oxherd.training.run_record import RECORD_FILE
from oxherd.training.schedule import Schedule
from oxherd_runtime.description import Preprocessing, Shape, Tiles
from oxherd_runtime.images.resizing import AREA
from oxherd_runtime.tiles import windows

BEST, LAST, CHECKPOINTS = "best", "last", "checkpoints"
ENDING_FILE, ENDINGS = "ending.json", "ended"  # a run's own, and the folder of those of a sweep's runs


@dataclass(frozen=True)
class Job:
    config: Config
    dataset: Dataset
    pretrained: Model | None  # the parent's weights, which a run with a checkpoint can do without
    folder: str  # on S3, or absolute, because workers have a working directory of their own
    lineage: dict[str, str] = field(default_factory=dict)
    sweep: str | None = None  # the folder of the sweep that this is a trial of
    parent: Parent | None = None
    trained_on: TrainedOn | None = None  # what its models will have seen
    asked_at: float | None = None  # when the command began, in Unix time, which its minutes count from
    why_this_input: str | None = None  # if its size was fitted to the data
    why_tiles: str | None = None  # if it has them by default
    placement: Placement = field(default_factory=Placement)

    @property
    def best(self) -> str:
        return f"{self.folder}/{BEST}"

    @property
    def last(self) -> str:
        return f"{self.folder}/{LAST}"

    @property
    def checkpoints(self) -> str:
        return f"{self.folder}/{CHECKPOINTS}"

    @property
    def ending_file(self) -> str:
        """A trial's is outside its folder, which is removed."""
        return f"{self.sweep}/{ENDINGS}/{self.config.name}.json" if self.sweep else f"{self.folder}/{ENDING_FILE}"

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.config, self.epoch_samples, self.placement.passes(self.config))

    @property
    def epoch_samples(self) -> int:
        """The training images, or their tiles."""
        train = self.dataset.manifest.splits["train"]
        return train.images * (self.tiling.views_an_image(train) if self.tiling else 1)

    @property
    def tiling(self) -> Tiling | None:
        """Of its training images."""
        return Tiling(self.config.tile, self._shape_for(["train"])) if self.config.tile else None

    @property
    def inputs_an_image(self) -> int:
        """How often its models run the network for an image of the usual size."""
        if not self.config.tile:
            return 1
        width, height = usual_image(self.dataset.manifest.splits["train"])
        return len(windows(height, width, self.config.tile, self.input_shape))

    @property
    def record_file(self) -> str:
        """The driver writes it before any worker starts."""
        return f"{self.sweep or self.folder}/{RECORD_FILE}"

    @property
    def input_shape(self) -> Shape:
        """Of its models: the least that holds each training and validation image as large as a square would."""
        return self._shape_for([name for name in self.dataset.manifest.splits if name != "test"])

    def _shape_for(self, splits: list[str]) -> Shape:
        side, frames = self.config.image_size, [self.dataset.manifest.splits[name].frame for name in splits]
        if not self.config.augment.trim:
            return Shape(side, side)
        if self.config.tile:
            frames = list(map(frame_of_tiles, frames))
        heights, widths = zip(*(trimmed_shape(frame, side) for frame in frames), strict=True)
        return Shape(max(widths), max(heights))

    def model_info(self, step: int, metrics: dict[str, float]) -> ModelInfo:
        tile, train = self.config.tile, self.dataset.manifest.splits["train"]
        return ModelInfo(
            size=self.config.model,
            classes=self.dataset.classes,
            category_ids=self.dataset.category_ids,
            image_size=self.config.image_size,
            input_size=self.input_shape,
            preprocessing=Preprocessing(resize=AREA, deep_range=self.dataset.pixel_range),
            tiles=Tiles(side=tile, usual_image=usual_image(train)) if tile else None,
            nms_iou=self.config.evaluate.nms_iou,
            average_boxes=self.config.evaluate.average_boxes,
            step=step,
            metrics=metrics,
            lineage=self.lineage,
            training_boxes=tuple(train.boxes_by_class),
            trained_on=self.trained_on,
            class_choice=self.config.dataset.class_choice if self.config.dataset.is_made else None,
        )

"""The settings of the commands other than train."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError
from pydantic_core import PydanticCustomError

from oxherd.config.dataset_options import DatasetConfig, ReadingConfig
from oxherd.config.group import (
    SEVERAL_SOURCES,
    Group,
    Location,
    Names,
    PixelRange,
    Probability,
    Several,
    Sources,
    TileSide,
)
from oxherd.config.schema import LARGEST_IMAGE_SIZE, Device, ImageSize, Scorer
from oxherd.storage.folders import default_storage

Threshold = Annotated[float, Field(ge=0, lt=1)]
Backend = Literal["auto", "torch", "onnxruntime", "openvino"]


def _as_width_and_height(value: object) -> object:
    sides = (
        re.split("[xX×]", value) if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
    )
    try:
        return _WIDTH_AND_HEIGHT.validate_python([*sides, *sides] if len(sides) == 1 else sides)
    except ValidationError:
        forms = "give a side or WIDTHxHEIGHT, such as 320 or 320x224, in multiples of 32 up to {largest}"
        raise PydanticCustomError("input_size", forms, {"largest": LARGEST_IMAGE_SIZE}) from None


_WIDTH_AND_HEIGHT = TypeAdapter(tuple[ImageSize, ImageSize])
InputSize = Annotated[tuple[int, int], BeforeValidator(_as_width_and_height)]


class StorageOptions(Group):
    storage: Location = Field(default_factory=default_storage)
    """Folder or s3:// address of the runs and prepared data. By default $OXHERD_STORAGE, or ./runs."""


class PrepareOptions(ReadingConfig):
    out: Location
    """Folder for the shards and the report; local or s3://."""
    overwrite: bool = False
    """Replace a dataset there that was prepared from another source."""


class WritingOptions(StorageOptions):
    overwrite: bool = False
    """Replace the files of an earlier command."""


class DetectionOptions(StorageOptions):
    nms_iou: Probability | None = None
    """Overlap above which NMS drops the weaker of two boxes of a class. By default the model's, normally 0.65."""
    nms_across_classes: bool | None = None
    """NMS also drops a weaker box of another class, so that an object gets one label. By default the model's: false."""
    pixel_range: PixelRange | None = None
    """The values in 16-bit and float images that become black and white. By default the model's."""
    class_names: Names | None = None
    """The names of the model's classes, in its order, for a .pth that has none."""


class ModelOptions(DetectionOptions):
    image_size: InputSize | None = None
    """The input: 320x224 for width by height, or 320 for a square. By default the model's."""


class LoadOptions(ModelOptions):
    device: Device = "auto"
    """auto uses a GPU if there is one."""
    backend: Backend = "auto"
    """auto is torch for weights, onnxruntime for an .onnx file, and openvino, if installed, for an int8 one."""


class EvaluateOptions(LoadOptions, WritingOptions):
    data: Annotated[Sources, SEVERAL_SOURCES]
    """One or more datasets, as exported or prepared; local or s3://."""
    split: str = "val"
    """train, val or test."""
    score_threshold: Threshold = 0.001
    """Detections must score above this to be counted."""
    scorer: Scorer = "hotcoco"
    """Who computes the COCO metrics. They agree; pycocotools is the slower reference."""
    report: Location | None = None
    """The .html file to write the report to, or none. By default, a new file in the storage's reports folder."""
    dataset: DatasetConfig = DatasetConfig()


class CompareOptions(DetectionOptions, WritingOptions):
    data: Annotated[Sources, SEVERAL_SOURCES]
    """One or more datasets, as exported or prepared; local or s3://."""
    split: str = "val"
    """train, val or test."""
    image_size: Annotated[list[InputSize] | None, Several()] = None
    """The input of both, or of A and then of B: 320x224 for width by height, or 320. By default each model's."""
    score_threshold: Threshold = 0.001
    """Detections must score above this to count in the AP. Mistakes are counted at each model's own threshold."""
    device: Device = "auto"
    """auto uses a GPU if there is one. Latency is always timed on the CPU."""
    report: Location | None = None
    """The .html file to write the report to, or none. By default, a new file in the storage's reports folder."""
    dataset: DatasetConfig = DatasetConfig()


class BenchmarkOptions(DetectionOptions, WritingOptions):
    data: Annotated[Sources | None, SEVERAL_SOURCES] = None
    """Also score each row on this dataset, and time its images in place of a generated 720p frame."""
    image_size: Annotated[list[InputSize] | None, Several()] = None
    """The inputs to compare: 320x224 for width by height, or 320 for a square. By default the model's."""
    backend: Annotated[list[Backend] | None, Several()] = None
    """The backends to compare. By default auto: the one that the model's ONNX export would run on."""
    threads: PositiveInt = 1
    """For the network and for resizing."""
    split: str = "val"
    """train, val or test."""
    score_threshold: Threshold = 0.001
    """Detections must score above this to count in the AP. Latency is timed at the model's own threshold."""
    plot: Location | None = None
    """The .png file to draw the results in, or none. By default, a new file in the storage's reports folder."""
    dataset: DatasetConfig = DatasetConfig()


class PredictOptions(LoadOptions, WritingOptions):
    out: Location
    """Folder for detections.jsonl and the rest."""
    score_threshold: Threshold | None = None
    """Keep detections that score above this. By default the model's, which had the best F1 in validation."""
    annotate: bool = False
    """Also write each image or video with its boxes drawn on it."""
    format: Literal["jsonl", "coco"] = "jsonl"
    """coco also writes coco_results.json."""
    annotations: Location | None = None
    """A COCO file whose image and category ids the results take. Implies --format coco."""
    tile: TileSide | None = None
    """Also search overlapping tiles, this many pixels on their longer side; 0 is none. By default the model's."""
    workers: NonNegativeInt | None = None
    """Ray Data workers, or 0 for this process. By default a cluster's GPUs or cores are used from 1,000 images."""


class AuditOptions(LoadOptions, WritingOptions):
    data: Annotated[Sources, SEVERAL_SOURCES]
    """One or more datasets, as exported or prepared; local or s3://."""
    out: Location
    """Folder for findings.csv and findings.html."""
    split: str = "all"
    """train, val, test or all."""
    crops: NonNegativeInt = 200
    """How many of the first findings the page shows."""
    dataset: DatasetConfig = DatasetConfig()


class LabelOptions(LoadOptions, WritingOptions):
    out: Location
    """A new folder for the images and their labels."""
    format: Literal["coco", "yolo", "label-studio"] = "coco"
    """coco is the one for CVAT. --data reads all three."""
    pick: PositiveInt | None = None
    """Write only this many images: those that are most worth labelling."""
    score_threshold: Threshold | None = None
    """Keep boxes that score above this. By default the model's, which had the best F1 in validation."""
    tile: TileSide | None = None
    """Also search overlapping tiles, as in `oxherd predict`. By default the model's."""
    overwrite: bool = False
    """Replace earlier pre-labels in that folder, unless any of them was edited."""


class ExportOptions(ModelOptions, WritingOptions):
    out: Location
    """The file to write."""
    format: Literal["onnx", "pt2", "megvii"] | None = None
    """onnx, pt2 (torch.export) or megvii (.pth). By default it follows the file's suffix."""
    nms: bool = False
    """Build the score threshold and NMS into the ONNX file."""
    score_threshold: Threshold | None = None
    """The exported model's threshold. By default the model's."""
    int8: bool = False
    """Compute in 8-bit integers, which OpenVINO runs faster for tiny and the larger sizes. It needs --data."""
    data: Annotated[Sources | None, SEVERAL_SOURCES] = None
    """For --int8: the dataset whose train split calibrates the file, and whose val split scores it."""
    max_ap_loss: Probability = 0.01
    """An int8 file that loses more AP than this is not written."""
    dataset: DatasetConfig = DatasetConfig()


class PullOptions(WritingOptions):
    out: Location
    """The model folder to write."""


class PromoteOptions(StorageOptions):
    data: Annotated[Sources | None, SEVERAL_SOURCES] = None
    """The dataset that both versions are scored on. By default, the one that the candidate was trained on."""
    split: str = "val"
    """train, val or test."""
    min_gain: Probability = 0.0
    """The candidate must also gain at least this much AP, on a scale from 0 to 1."""
    max_class_drop: Probability | None = None
    """The champion stays if any class loses more AP than this. By default there is no limit."""
    force: bool = False
    """Move the alias without scoring: for a rollback, or for a version that lacks some of the champion's classes."""
    device: Device = "auto"
    """auto uses a GPU if there is one."""
    dataset: DatasetConfig = DatasetConfig()


class UiOptions(StorageOptions):
    port: int = Field(default=5000, ge=1, le=65535)
    """Port on localhost."""

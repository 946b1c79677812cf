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
    """The folder or s3:// address that holds the runs and the prepared data. By default, $OXHERD_STORAGE or ./runs."""


class PrepareOptions(ReadingConfig):
    out: Location
    """The local folder or s3:// address for the prepared dataset and its report."""
    overwrite: bool = False
    """Replace the dataset in --out, even if it was prepared from another source."""


class WritingOptions(StorageOptions):
    overwrite: bool = False
    """Replace output files that already exist."""


class DetectionOptions(StorageOptions):
    nms_iou: Probability | None = None
    """If two boxes of one class have an IoU above this, NMS removes the one with the lower score. By default, the
    model's own value is used, which is usually 0.65."""
    nms_across_classes: bool | None = None
    """Apply NMS between classes too (class-agnostic NMS), so that each object gets one label. By default, the model's
    own setting is used, which is usually false."""
    pixel_range: PixelRange | None = None
    """The pixel values that become black and white in 16-bit and float images. By default, the model's own range is
    used."""
    class_names: Names | None = None
    """The class names, in the model's order, for a .pth checkpoint that has none."""


class ModelOptions(DetectionOptions):
    image_size: InputSize | None = None
    """The input size: 320x224 for width by height, or 320 for a square. By default, the model's own size is used."""


class LoadOptions(ModelOptions):
    device: Device = "auto"
    """auto uses a GPU if there is one."""
    backend: Backend = "auto"
    """The library that runs the network. auto uses onnxruntime for an .onnx file, and torch for other models. For an
    int8 file, it uses openvino if that is installed."""


class EvaluateOptions(LoadOptions, WritingOptions):
    data: Annotated[Sources, SEVERAL_SOURCES]
    """One or more datasets, each in a local folder or at an s3:// address. Each is the export of a labelling tool or
    the output of `oxherd prepare`."""
    split: str = "val"
    """The split to use: train, val or test."""
    score_threshold: Threshold = 0.001
    """Only detections with a score above this are counted."""
    scorer: Scorer = "hotcoco"
    """The library that computes the COCO metrics. Both give the same results. pycocotools is the slower reference."""
    report: Location | None = None
    """The .html file for the report, or none to write no report. By default, it is a new file in STORAGE/reports."""
    dataset: DatasetConfig = DatasetConfig()


class CompareOptions(DetectionOptions, WritingOptions):
    data: Annotated[Sources, SEVERAL_SOURCES]
    """One or more datasets, each in a local folder or at an s3:// address. Each is the export of a labelling tool or
    the output of `oxherd prepare`."""
    split: str = "val"
    """The split to use: train, val or test."""
    image_size: Annotated[list[InputSize] | None, Several()] = None
    """One input size for both models, or one for A and one for B. Write 320x224 for width by height, or 320 for a
    square. By default, each model's own size is used."""
    score_threshold: Threshold = 0.001
    """Only detections with a score above this count in the AP. Mistakes are counted at each model's own threshold."""
    device: Device = "auto"
    """auto uses a GPU if there is one. Latency is always measured on the CPU."""
    report: Location | None = None
    """The .html file for the report, or none to write no report. By default, it is a new file in STORAGE/reports."""
    dataset: DatasetConfig = DatasetConfig()


class BenchmarkOptions(DetectionOptions, WritingOptions):
    data: Annotated[Sources | None, SEVERAL_SOURCES] = None
    """Also measure the AP on this dataset, and measure the latency on its images. Without it, the latency is measured
    on a generated 720p frame."""
    image_size: Annotated[list[InputSize] | None, Several()] = None
    """The input sizes to compare. Write 320x224 for width by height, or 320 for a square. By default, the model's own
    size is used."""
    backend: Annotated[list[Backend] | None, Several()] = None
    """The backends to compare. The default is auto, the backend that the model's ONNX export would run on."""
    threads: PositiveInt = 1
    """The number of CPU threads for the network and for resizing."""
    split: str = "val"
    """The split to use: train, val or test."""
    score_threshold: Threshold = 0.001
    """Only detections with a score above this count in the AP. Latency is measured at the model's own threshold."""
    plot: Location | None = None
    """The .png file for the plot, or none to draw no plot. By default, it is a new file in STORAGE/reports."""
    dataset: DatasetConfig = DatasetConfig()


class PredictOptions(LoadOptions, WritingOptions):
    out: Location
    """The folder for detections.jsonl and the other results."""
    score_threshold: Threshold | None = None
    """Keep the detections with a score above this. By default, the model's own threshold is used, which had the best F1
    in validation."""
    annotate: bool = False
    """Also write each image or video with its boxes drawn on it."""
    format: Literal["jsonl", "coco"] = "jsonl"
    """With coco, the command also writes coco_results.json."""
    annotations: Location | None = None
    """A COCO annotation file. The results use its image ids and category ids. This implies --format coco."""
    tile: TileSide | None = None
    """Also run the model on overlapping tiles with this many pixels on the longer side. 0 turns tiles off. By default,
    the model's own tiles are used."""
    workers: NonNegativeInt | None = None
    """The number of Ray Data workers, or 0 to predict in this process. By default, a job of 1,000 images or more uses
    all GPUs or cores of the cluster in RAY_ADDRESS."""


class AuditOptions(LoadOptions, WritingOptions):
    data: Annotated[Sources, SEVERAL_SOURCES]
    """One or more datasets, each in a local folder or at an s3:// address. Each is the export of a labelling tool or
    the output of `oxherd prepare`."""
    out: Location
    """The folder for findings.csv and findings.html."""
    split: str = "all"
    """The split to check: train, val, test or all."""
    crops: NonNegativeInt = 200
    """The number of findings, from the top of the list, that findings.html shows as pictures."""
    dataset: DatasetConfig = DatasetConfig()


class LabelOptions(LoadOptions, WritingOptions):
    out: Location
    """A new folder for the images and their labels."""
    format: Literal["coco", "yolo", "label-studio"] = "coco"
    """The format of the labels. Use coco for CVAT. --data can read all three formats."""
    pick: PositiveInt | None = None
    """Write only this many images, and choose those that the model is least certain about."""
    score_threshold: Threshold | None = None
    """Keep the boxes with a score above this. By default, the model's own threshold is used, which had the best F1 in
    validation."""
    tile: TileSide | None = None
    """Also run the model on overlapping tiles, as `oxherd predict` does. By default, the model's own tiles are used."""
    overwrite: bool = False
    """Replace the pre-labels that are already in --out, unless any of them was edited."""


class ExportOptions(ModelOptions, WritingOptions):
    out: Location
    """The file to write."""
    format: Literal["onnx", "pt2", "megvii"] | None = None
    """onnx, pt2 (torch.export) or megvii (.pth). By default, the suffix of --out decides."""
    nms: bool = False
    """Include the score threshold and NMS in the ONNX file."""
    score_threshold: Threshold | None = None
    """The score threshold to store in the exported file. By default, the model's own threshold is used."""
    int8: bool = False
    """Quantise the model to 8-bit integers. OpenVINO then runs tiny and the larger sizes faster. This needs --data."""
    data: Annotated[Sources | None, SEVERAL_SOURCES] = None
    """The dataset for --int8. Its train split is used for calibration, and its val split to measure the AP."""
    max_ap_loss: Probability = 0.01
    """The int8 file is not written if its AP is lower than the original's by more than this."""
    dataset: DatasetConfig = DatasetConfig()


class PullOptions(WritingOptions):
    out: Location
    """The model folder to write."""


class PromoteOptions(StorageOptions):
    data: Annotated[Sources | None, SEVERAL_SOURCES] = None
    """The dataset on which both versions are evaluated. By default, it is the one that the candidate was trained on."""
    split: str = "val"
    """The split to use: train, val or test."""
    min_gain: Probability = 0.0
    """The candidate's AP must also be higher by at least this much, on a scale from 0 to 1."""
    max_class_drop: Probability | None = None
    """Do not promote the candidate if the AP of any class falls by more than this. By default, there is no limit."""
    force: bool = False
    """Move the champion alias without comparing the models. Use this for a rollback, or for a version that lacks some
    of the champion's classes."""
    device: Device = "auto"
    """auto uses a GPU if there is one."""
    dataset: DatasetConfig = DatasetConfig()


class UiOptions(StorageOptions):
    port: int = Field(default=5000, ge=1, le=65535)
    """The port on localhost."""

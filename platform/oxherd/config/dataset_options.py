"""Settings for reading a source, and for keeping its shards on a node."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from oxherd.config.class_options import ClassChoice
from oxherd.config.group import Group, Location, PathText, PixelRange
from oxherd.config.keys import flag_for


class ReadingConfig(Group):
    """The settings that decide what `prepare` writes."""

    format: Literal["auto", "coco", "voc", "yolo", "cvat", "labelme", "csv", "label-studio"] = "auto"
    """The format of the dataset. auto recognises it from the files."""
    images: Location | None = None
    """The folder of the images, if they are not stored with their labels."""
    pixel_range: PixelRange | None = None
    """The pixel values that become black and white in 16-bit and float images. By default, they are computed from the
    data."""
    exif: Literal["auto", "displayed", "stored"] = "auto"
    """Whether the labels were drawn on the photo as it is displayed (after its EXIF rotation) or as it is stored."""
    size_mismatch: Literal["auto", "scale", "keep"] = "auto"
    """What to do when an image's size differs from the size in its labels: scale the boxes, or keep them as they
    are."""
    unlabelled: Literal["auto", "background", "skip"] = "auto"
    """What to do with an image that has no label file. auto uses it as a background image, but stops if more than a
    quarter of the images have no label file."""
    yolo_rows: Literal["auto", "polygons", "keypoints"] = "auto"
    """What the extra numbers in long YOLO rows mean. auto decides from the whole dataset, and stops if it cannot."""
    val_fraction: float = Field(default=0.2, gt=0, lt=1)
    """The fraction of the training images that is used for validation, if the dataset has no validation split."""
    split_seed: NonNegativeInt = 0
    """The random seed for choosing those validation images."""

    def reading_key(self) -> str:
        return self.model_dump_json(include=set(ReadingConfig.model_fields))

    def reading_flags(self) -> list[str]:
        """Those that differ from the defaults, as they would be typed."""
        changed = self.model_dump(include=set(ReadingConfig.model_fields), exclude_defaults=True)
        return [f"{flag_for(f'dataset.{key}')}={_as_typed(value)}" for key, value in changed.items()]


class DatasetConfig(ClassChoice, ReadingConfig):
    keep_splits: bool = False
    """Train on the source's whole training split, also on near-identical frames of its validation and test images.
    Use it to compare with figures that were published for those splits."""
    cache_gb: PositiveFloat = 50.0
    """The disk space on each node for shards that are downloaded from S3, in GB."""
    cache_dir: PathText = ""
    """The folder for those shards. By default, it is `oxherd/shards` in the user's cache folder."""

    @property
    def class_choice(self) -> ClassChoice:
        return ClassChoice(classes=self.classes, rename=self.rename)


def _as_typed(value: object) -> str:
    return ":".join(map(str, value)) if isinstance(value, tuple) else str(value)

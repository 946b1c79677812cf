"""Settings for reading a source, and for keeping its shards on a node."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from oxherd.config.class_options import ClassChoice
from oxherd.config.group import Group, Location, PathText, PixelRange
from oxherd.config.keys import flag_for


class ReadingConfig(Group):
    """The settings that decide what `prepare` writes."""

    format: Literal["auto", "coco", "voc", "yolo", "cvat", "labelme", "csv", "label-studio"] = "auto"
    """Format of the source; auto recognises it from the layout."""
    images: Location | None = None
    """The folder of the images, if they lie apart from their labels."""
    pixel_range: PixelRange | None = None
    """The values in 16-bit and float images that become black and white. By default they follow from the data."""
    exif: Literal["auto", "displayed", "stored"] = "auto"
    """Whether labels refer to a photo as displayed, after its EXIF rotation, or to its stored pixels."""
    size_mismatch: Literal["auto", "scale", "keep"] = "auto"
    """Whether boxes are scaled or kept as written when an image is not the size that its labels record."""
    unlabelled: Literal["auto", "background", "skip"] = "auto"
    """What an image with no label file of its own is; auto takes it as background unless over a quarter have none."""
    yolo_rows: Literal["auto", "polygons", "keypoints"] = "auto"
    """What YOLO rows longer than a box hold; auto tells from the whole dataset, and stops if it cannot."""
    val_fraction: float = Field(default=0.2, gt=0, lt=1)
    """Share of the training images held out when the source has no validation split."""
    split_seed: NonNegativeInt = 0
    """Seed of that split."""

    def reading_key(self) -> str:
        return self.model_dump_json(include=set(ReadingConfig.model_fields))

    def reading_flags(self) -> list[str]:
        """Those that differ from the defaults, as they would be typed."""
        changed = self.model_dump(include=set(ReadingConfig.model_fields), exclude_defaults=True)
        return [f"{flag_for(f'dataset.{key}')}={_as_typed(value)}" for key, value in changed.items()]


class DatasetConfig(ClassChoice, ReadingConfig):
    cache_gb: PositiveFloat = 50.0
    """Disk space on each node for shards fetched from S3, in GB."""
    cache_dir: PathText = ""
    """Folder for those shards; by default `oxherd/shards` in the user's cache folder."""

    @property
    def class_choice(self) -> ClassChoice:
        return ClassChoice(classes=self.classes, rename=self.rename)


def _as_typed(value: object) -> str:
    return ":".join(map(str, value)) if isinstance(value, tuple) else str(value)

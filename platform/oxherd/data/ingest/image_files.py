"""The bytes of labelled images: each is a file of its own, or lies inside its LabelMe file."""

import base64
import json
from collections.abc import Iterator, Sequence

from oxherd.data.ingest.annotations import LabelledImage
from oxherd.storage import locations


def read_images(images: Sequence[LabelledImage]) -> Iterator[bytes]:
    """One that is gone or cannot be unpacked reads as empty."""
    for image, content in zip(images, locations.read_each([image.path for image in images]), strict=True):
        yield _image_data(content) if image.is_embedded else content


def _image_data(label_file: bytes) -> bytes:
    try:
        return base64.b64decode(json.loads(label_file)["imageData"].rpartition(",")[2])  # web tools write a data: URL
    except (ValueError, KeyError, TypeError, AttributeError):
        return b""

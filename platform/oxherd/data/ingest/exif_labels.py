"""Labels that record the size of a photo's stored pixels, and yet were drawn on the photo as it is displayed."""

import io
from collections import defaultdict

from PIL import ExifTags, Image

from oxherd.data.ingest.annotations import Annotations, LabelledImage
from oxherd.storage import locations

HEADER_BYTES = 2**18


def find_displayed_labels(annotations: Annotations) -> None:
    """Boxes that fit only one of the two frames show which was used. Those that fit both follow the majority."""
    by_fit: defaultdict[tuple[bool, bool], list[LabelledImage]] = defaultdict(list)
    for image in annotations.images:
        if image.recorded_size and len(image.rows) and not image.as_displayed:
            by_fit[image.fits(image.recorded_size), image.fits(image.recorded_size[::-1])].append(image)
    only_stored, only_displayed = by_fit[True, False], by_fit[False, True]
    displayed = _with_quarter_rotation(only_displayed)
    if displayed and len(displayed) > len(_with_quarter_rotation(only_stored)):
        displayed += by_fit[True, True] + by_fit[False, False]
    for image in displayed:
        image.as_displayed = True


def _with_quarter_rotation(images: list[LabelledImage]) -> list[LabelledImage]:
    """Those with a quarter turn in their EXIF block and the size of their stored pixels on record."""
    rotated = []
    for image, head in zip(images, locations.read_each([image.path for image in images], HEADER_BYTES), strict=True):
        try:
            photo = Image.open(io.BytesIO(head), formats=("JPEG", "PNG", "WEBP", "AVIF"))
            if photo.size == image.recorded_size and photo.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                rotated.append(image)
        except Exception:  # it casts no vote, and a damaged image is reported when it is converted
            continue
    return rotated

"""Detections in COCO's results format, under the ids that the dataset uses."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from oxherd.config.class_options import ClassChoice
from oxherd.data.class_choice import renamed
from oxherd.data.class_names import match_classes
from oxherd.data.ingest.image_index import split_in_path
from oxherd.errors import OxherdError
from oxherd.model.folder import ModelInfo
from oxherd.prediction.media import Media
from oxherd.prediction.predictor import Found
from oxherd.storage import locations


@dataclass(frozen=True)
class CocoIds:
    images: dict[str, int | str]  # by location
    categories: dict[int, int | str]  # by the model's class index

    def results(self, found: Found) -> Iterator[dict[str, Any]]:
        """Without the classes that have no id."""
        columns = found.detections.to_dict()
        indices = found.detections.class_indices.tolist()
        for (x1, y1, x2, y2), score, index in zip(columns["boxes"], columns["scores"], indices, strict=True):
            if index in self.categories:
                ids = {"image_id": self.images[found.location], "category_id": self.categories[index]}
                yield ids | {"bbox": [x1, y1, round(x2 - x1, 3), round(y2 - y1, 3)], "score": score}


def coco_ids(media: Media, info: ModelInfo, annotations: str | None) -> CocoIds:
    if media.videos:
        raise OxherdError(f"COCO results are for images, and {media.videos[0]} is a video. Leave --format out.")
    if not media.images:
        return CocoIds({}, dict(enumerate(info.category_ids)))
    if annotations is None:
        return CocoIds(_ids_from_names(media), dict(enumerate(info.category_ids)))
    try:
        content = json.loads(locations.read(locations.absolute(annotations)))
        images = [(image["file_name"].replace("\\", "/"), image["id"]) for image in content["images"]]
        categories = {category["name"]: category["id"] for category in content["categories"]}
        names, ids = renamed(list(categories), info.class_choice or ClassChoice()), list(categories.values())
        matches = match_classes(info.classes, list(categories)) | match_classes(info.classes, names)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise OxherdError(
            f"{annotations} is not a COCO JSON file with `images` and `categories` ({type(error).__name__}: {error})."
        ) from error
    if not matches:
        raise OxherdError(f"{annotations} has none of the model's classes. Give the labels of these images.")
    return CocoIds(_listed_ids(media, images, annotations), {index: ids[match] for index, match in matches.items()})


def _ids_from_names(media: Media) -> dict[str, int | str]:
    """In COCO itself, 000000000139.jpg is image 139. Where names are not such numbers, they are the ids."""
    stems = [posixpath.splitext(posixpath.basename(image))[0] for image in media.images]
    if all(stem.isdecimal() for stem in stems) and len(set(map(int, stems))) == len(stems):
        return dict(zip(media.images, map(int, stems), strict=True))
    return {image: media.name(image) for image in media.images}


def _listed_ids(media: Media, images: Sequence[tuple[str, int | str]], annotations: str) -> dict[str, int | str]:
    """An image is the entry that shares the longest ending with its path, unless that is in another split."""
    by_ending: dict[str, list[tuple[int | str, str | None]]] = {}
    for name, image_id in images:
        for ending in _endings(name):
            by_ending.setdefault(ending, []).append((image_id, split_in_path(name)))
    ids = {}
    for image in media.images:
        split = split_in_path(image)
        fitting = next((by_ending[ending] for ending in _endings(image) if ending in by_ending), [])
        entries = [image_id for image_id, its_split in fitting if not split or its_split in (split, None)]
        if len(entries) != 1:
            raise OxherdError(f"{annotations} lists {image} {len(entries)} times. Give the images that it describes.")
        ids[image] = entries[0]
    shared, count = Counter(ids.values()).most_common(1)[0]
    if count > 1:
        raise OxherdError(f"{count} files fit image {shared} of {annotations}. Give only the folder that it describes.")
    return ids


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]

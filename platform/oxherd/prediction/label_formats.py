"""Pre-labels as the files that labelling tools import. Each writer gives the contents by path in the folder."""

import json
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np

from oxherd.data.ingest.formats import label_studio
from oxherd_runtime.detections import Detections


class PreLabelled(NamedTuple):
    name: str  # in the folder of images
    width: int
    height: int
    detections: Detections

    def rows(self) -> Iterator[tuple[list[float], int, float]]:
        """The left, top, width and height of each box in pixels, its class and its score."""
        found = self.detections
        corners = found.boxes.astype(float).round(2)
        boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(2).tolist()
        return zip(boxes, found.class_indices.tolist(), found.scores.astype(float).round(4).tolist(), strict=True)


Files = Iterator[tuple[str, str]]


class LabelFormat(NamedTuple):
    images: str  # the folder in which its importers look for them
    write: Callable[[Sequence[PreLabelled], Sequence[str], str], Files]  # takes the classes, and the model's name
    is_shown_by_a_browser: bool = False


def _coco(images: Sequence[PreLabelled], classes: Sequence[str], model: str) -> Files:
    """Ids count from 1, because Datumaro takes category 0 for no class."""
    entries: list[dict[str, Any]] = []
    for number, image in enumerate(images, 1):
        for box, label, score in image.rows():
            ids = {"id": len(entries) + 1, "image_id": number, "category_id": label + 1}
            area = round(box[2] * box[3], 2)
            entries.append(ids | {"bbox": box, "area": area, "iscrowd": 0, "segmentation": [], "score": score})
    content = {
        "info": {"description": f"model-labelled by {model}"},
        "licenses": [],
        "images": [
            {"id": number, "file_name": image.name, "width": image.width, "height": image.height}
            for number, image in enumerate(images, 1)
        ],
        "categories": [{"id": number, "name": name, "supercategory": ""} for number, name in enumerate(classes, 1)],
        "annotations": entries,
    }
    yield "annotations/instances_default.json", json.dumps(content)


def _yolo(images: Sequence[PreLabelled], classes: Sequence[str], model: str) -> Files:
    """Datumaro takes the names from data.yaml, and Label Studio from classes.txt. A JSON string is also a YAML one."""
    for image in images:
        size = np.array([image.width, image.height] * 2)
        lines = (
            "{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(label, *(x + width / 2, y + height / 2, width, height) / size)
            for (x, y, width, height), label, _ in image.rows()
        )
        yield f"labels/{posixpath.splitext(image.name)[0]}.txt", "".join(lines)
    names = "".join(f"  {label}: {json.dumps(name, ensure_ascii=False)}\n" for label, name in enumerate(classes))
    yield "data.yaml", f"# model-labelled by {json.dumps(model)}\ntrain: images\nnames:\n{names}"
    yield "classes.txt", "".join(f"{' '.join(name.splitlines())}\n" for name in classes)


def _label_studio(images: Sequence[PreLabelled], classes: Sequence[str], model: str) -> Files:
    """As predictions, which Label Studio offers to the reviewer and keeps apart from annotations."""
    tasks = []
    for image in images:
        results, size = [], np.array([image.width, image.height] * 2)
        for number, (box, label, score) in enumerate(image.rows()):
            value = dict(
                zip(("x", "y", "width", "height"), (100 * np.array(box) / size).round(4).tolist(), strict=True)
            )
            results.append(
                {"id": f"box{number}", "type": "rectanglelabels", "from_name": "label", "to_name": "image"}
                | {"original_width": image.width, "original_height": image.height, "image_rotation": 0}
                | {"value": value | {"rotation": 0, "rectanglelabels": [classes[label]]}, "score": score}
            )
        mean = round(float(image.detections.scores.mean()), 4) if results else 0.0
        prediction = {"model_version": f"model-labelled by {model}"[:256], "score": mean, "result": results}
        address = f"/data/local-files/?d=images/{quote(image.name)}"
        tasks.append({"data": {"image": address}, "predictions": [prediction]})
    yield "tasks.json", json.dumps(tasks)
    labels = "".join(f"    <Label value={quoteattr(name)}/>\n" for name in classes)
    yield (
        label_studio.CONFIG,
        '<View>\n  <Image name="image" value="$image" zoom="true"/>\n'
        f'  <RectangleLabels name="label" toName="image">\n{labels}  </RectangleLabels>\n</View>\n',
    )


FORMATS = {
    "coco": LabelFormat("images/default", _coco),
    "yolo": LabelFormat("images", _yolo),
    "label-studio": LabelFormat("images", _label_studio, is_shown_by_a_browser=True),
}

"""Small datasets, written as the labelling tools write them."""

import io
import json
from dataclasses import dataclass, field
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from PIL import Image

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.ingest.formats import read_source
from oxherd.data.ingest.preparation import prepare
from oxherd.data.ingest.source import Source
from oxherd_runtime.images.decoding import open_image

CLASSES = ("cat", "dog")


@dataclass
class Photo:
    name: str
    boxes: list = field(default_factory=list)  # (class name, x1, y1, x2, y2)
    size: tuple = (64, 48)
    content: bytes | None = None

    def encoded(self):
        return noise(self.name, self.size) if self.content is None else self.content

    @property
    def stem(self):
        return self.name.rpartition(".")[0]


def encode(image, kind="JPEG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def noise(seed, size=(64, 48)):
    generator = np.random.default_rng(list(str(seed).encode()))
    return encode(generator.integers(0, 256, (size[1], size[0], 3), np.uint8))


def photos(count, prefix="img"):
    """Each has a cat and a dog, at places of its own."""
    return [
        Photo(f"{prefix}{i}.jpg", [("cat", 1 + i % 20, 2, 30, 20 + i % 20), ("dog", 32, 10, 60 - i % 20, 40)])
        for i in range(count)
    ]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def put_images(folder, items):
    for photo in items:
        put(folder / photo.name, photo.encoded())


def coco_document(items, classes=CLASSES):
    return {
        "images": [
            {"id": i, "file_name": p.name, "width": p.size[0], "height": p.size[1]} for i, p in enumerate(items)
        ],
        "annotations": [
            {"image_id": i, "category_id": classes.index(name) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for i, photo in enumerate(items)
            for name, x1, y1, x2, y2 in photo.boxes
        ],
        "categories": [{"id": i + 1, "name": name} for i, name in enumerate(classes)],
    }


def voc_xml(photo):
    objects = "".join(
        f"<object><name>{escape(name)}</name><difficult>0</difficult><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in photo.boxes
    )
    size = f"<size><width>{photo.size[0]}</width><height>{photo.size[1]}</height></size>"
    return f"<annotation>\n<filename>{escape(photo.name)}</filename>{size}\n{objects}</annotation>\n"


def yolo_text(photo, classes=CLASSES):
    w, h = photo.size
    return "".join(
        f"{classes.index(name)} {(x1 + x2) / 2 / w:.7f} {(y1 + y2) / 2 / h:.7f} "
        f"{(x2 - x1) / w:.7f} {(y2 - y1) / h:.7f}\n"
        for name, x1, y1, x2, y2 in photo.boxes
    )


def labelme_shape(label, points, kind="rectangle", **extra):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}} | extra


def labelme_document(photo):
    shapes = [labelme_shape(name, [[x1, y1], [x2, y2]]) for name, x1, y1, x2, y2 in photo.boxes]
    image = {"imagePath": photo.name, "imageData": None, "imageHeight": photo.size[1], "imageWidth": photo.size[0]}
    return {"version": "7.9.1", "flags": {}, "shapes": shapes, **image}


def write_coco(root, splits, classes=CLASSES):
    for split, items in splits.items():
        put_images(root / f"{split}2017", items)
        put(root / "annotations" / f"instances_{split}2017.json", json.dumps(coco_document(items, classes)))
    return root


def write_voc(root, splits, classes=CLASSES):
    for split, items in splits.items():
        put_images(root / "JPEGImages", items)
        put(root / "ImageSets" / "Main" / f"{split}.txt", "".join(f"{photo.stem}\n" for photo in items))
        for photo in items:
            put(root / "Annotations" / f"{photo.stem}.xml", voc_xml(photo))
    return root


def put_yolo(images, labels, items, classes=CLASSES):
    put_images(images, items)
    for photo in items:
        put(labels / f"{photo.stem}.txt", yolo_text(photo, classes))


def write_yolo(root, splits, classes=CLASSES):
    for split, items in splits.items():
        put_yolo(root / "images" / split, root / "labels" / split, items, classes)
    folders = "".join(f"{split}: images/{split}\n" for split in splits)
    put(root / "data.yaml", f"{folders}names: {json.dumps(list(classes), ensure_ascii=False)}\n")
    return root


def write_cvat(root, splits, classes=CLASSES):
    labels = "".join(f"<label><name>{escape(name)}</name></label>" for name in classes)
    text = f"<annotations>\n<meta><project><labels>{labels}</labels></project></meta>\n"
    for split, items in splits.items():
        subset = {"train": "Train", "val": "Validation", "test": "Test"}[split]
        put_images(root / "images" / subset, items)
        for i, photo in enumerate(items):
            width, height = photo.size
            text += f'<image id="{i}" name={quoteattr(photo.name)} subset="{subset}" width="{width}" height="{height}">'
            for name, x1, y1, x2, y2 in photo.boxes:
                text += f'<box label={quoteattr(name)} xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>\n'
            text += "</image>\n"
    put(root / "annotations.xml", text + "</annotations>\n")
    return root


WRITERS = {"coco": write_coco, "voc": write_voc, "yolo": write_yolo, "cvat": write_cvat}
TWO_SPLITS = {"train": photos(6), "val": photos(3, "held")}


def prepared(source, **settings):
    """Into a hidden folder, which no listing of a source includes."""
    return prepare(str(source), str(source.parent / f".{source.name}-prepared"), DatasetConfig(**settings))


def read_labels(source, **settings):
    """The boxes, in the form that `expected` gives, and all that the reader found. No image is decoded."""
    _, annotations = read_source(Source(str(source)), DatasetConfig(**settings))
    classes, found = list(annotations.category_ids), {}
    for image in annotations.images:
        boxes = [(classes[int(row[4])], *row[:4]) for row in image.rows.tolist()]
        found.setdefault(image.split or "train", {})[image.name.rpartition("/")[2]] = boxes
    return found, annotations


def boxes_of(dataset):
    """{split: {image's base name: its boxes}}, in the form that `expected` gives."""
    return {
        split: {
            record.file_name.rpartition("/")[2]: [
                (dataset.classes[label], *(round(value, 2) for value in box))
                for label, box in zip(record.labels, record.boxes.tolist(), strict=True)
            ]
            for record in dataset.split(split)
        }
        for split in dataset.summary()["splits"]
    }


def expected(splits):
    return {split: {photo.name: photo.boxes for photo in items} for split, items in splits.items()}


def all_boxes(dataset):
    return {name: boxes for split in boxes_of(dataset).values() for name, boxes in split.items()}


def problems(dataset):
    return dataset.summary()["problems"]


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def decode_image(content, pixel_range=None):
    return open_image(content).decode(pixel_range)

"""Takes pre-labels through the importers of Datumaro and label-studio-sdk, and back through `prepare`."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

import oxherd
from oxherd.data.dataset import Record
from oxherd.data.ingest.model_labels import read_mark
from oxherd.prediction.label_formats import FORMATS
from oxherd_runtime.detections import Detections

TOLERANCE = 0.02  # pixels. Oxherd and Datumaro each round to a hundredth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("--python", required=True, help="of an environment with datumaro and label-studio-sdk")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        paths = write_awkwardly(sorted(arguments.photos.glob("*.jpg"))[:16], work / "photos")
        found = dict(zip(map(str, paths), oxherd.load(arguments.model).predict(paths), strict=True))
        for name in FORMATS:
            oxherd.label(arguments.model, work / "photos", work / name, format=name)
        subprocess.run([arguments.python, "-I", Path(__file__).with_name("importers_side.py"), work], check=True)

        wanted = {Path(name).stem: found[path] for name, path in read_mark(work / "coco").originals.items()}
        worst = {}
        for export in sorted((work / "exports").iterdir()):
            dataset = oxherd.prepare(export, work / "prepared" / export.name)
            records = {Path(r.file_name).stem: r for split in dataset.manifest.splits for r in dataset.split(split)}
            assert records.keys() == wanted.keys(), f"{export.name} has other images"
            errors = np.concatenate([distances(records[name], dataset.classes, wanted[name]) for name in wanted])
            worst[export.name] = errors.max()
            print(f"{export.name}: {len(records)} images, {len(errors)} boxes, within {errors.max():.3f} px")
    sys.exit(int(max(worst.values()) > TOLERANCE))


def distances(record: Record, classes: Sequence[str], found: Detections) -> np.ndarray:
    """From each of the model's boxes to the nearest one of its class that came back, in whatever order."""
    labels = [classes[label] for label in record.labels]
    assert sorted(labels) == sorted(found.labels), f"{record.file_name} has other labels"
    apart = np.abs(found.boxes[:, None] - record.boxes).max(2)
    return np.min(apart, 1, initial=np.inf, where=np.array(found.labels, str)[:, None] == np.array(labels, str))


def write_awkwardly(photos: list[Path], folder: Path) -> list[Path]:
    """In subfolders with equal names, and in every EXIF orientation. The last is blank, and gets no box."""
    turns = Image.Transpose
    undoing = [None, turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM]
    undoing += [turns.TRANSPOSE, turns.ROTATE_90, turns.TRANSVERSE, turns.ROTATE_270]
    paths = []
    for number, image in enumerate([*map(Image.open, photos), Image.new("RGB", (320, 240), "grey")]):
        paths.append(path := folder / f"día {number % 2}" / f"{number // 2}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        (exif := Image.Exif())[ExifTags.Base.Orientation] = number % 8 + 1
        (image if undoing[number % 8] is None else image.transpose(undoing[number % 8])).save(path, exif=exif)
    return paths


if __name__ == "__main__":
    main()

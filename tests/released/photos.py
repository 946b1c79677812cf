"""Photos that a network learns in seconds, and whose grain makes every way of shrinking them give other pixels."""

import json

import cv2
import numpy as np

SIDE = 320
COLOURS = {"red": (60, 60, 200), "blue": (200, 90, 60)}
GRAIN = 55


def write_coco(folder, counts, seed):
    """`counts` has the number of photos in each split."""
    rng = np.random.default_rng(seed)
    categories = [{"id": number, "name": name} for number, name in enumerate(COLOURS, start=1)]
    (folder / "annotations").mkdir(parents=True)
    for split, count in counts.items():
        (folder / split).mkdir()
        images, annotations = [], []
        for number in range(1, count + 1):
            photo, objects = _draw(rng)
            cv2.imwrite(str(folder / split / f"{number:03}.jpg"), photo)
            images.append({"id": number, "file_name": f"{number:03}.jpg", "width": SIDE, "height": SIDE})
            for category, box in objects:
                annotations.append(
                    {"id": len(annotations) + 1, "image_id": number, "category_id": category, "bbox": box}
                )
        labels = {"images": images, "annotations": annotations, "categories": categories}
        (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(labels))
    return folder


def _draw(rng):
    """A block in the left half and one in the right, on a ground that no other photo has."""
    photo = cv2.resize(rng.uniform(60, 140, (6, 6)), (SIDE, SIDE))[..., None].repeat(3, axis=2)
    objects, half = [], SIDE // 2
    for left in (0, half):
        width, height = rng.integers(SIDE // 4, half - 10, 2).tolist()
        x, y = left + int(rng.integers(half - width)), int(rng.integers(SIDE - height))
        label = int(rng.integers(len(COLOURS)))
        photo[y : y + height, x : x + width] = list(COLOURS.values())[label]
        objects.append((label + 1, [x, y, width, height]))
    photo += rng.uniform(-GRAIN, GRAIN, (SIDE, SIDE, 1))
    return photo.astype(np.uint8), objects

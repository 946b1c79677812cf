"""Pictures that behave as photos do under compression, and sequences of them as cameras make."""

from dataclasses import replace

import cv2
import numpy as np

from tests.data.builders import Photo, encode

SIZE = WIDTH, HEIGHT = 160, 120


def landscape(seed, size=SIZE):
    rng = np.random.default_rng([7, seed])
    hills = cv2.resize(rng.uniform(20, 200, (4, 5, 3)), size, interpolation=cv2.INTER_CUBIC)
    return hills + cv2.resize(rng.normal(0, 12, (size[1] // 4, size[0] // 4, 3)), size)


def shot(name, ground, boxes, shake=(0, 0), exposure=0, noise_seed=0):
    """Bright objects on a ground, through a camera that may have moved by a few pixels."""
    pixels = ground.copy()
    for _, x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] += 70
    pixels = np.roll(pixels, shake[::-1], (0, 1)) + exposure
    pixels += np.random.default_rng(noise_seed).normal(0, 2, pixels.shape[:2])[..., None]
    moved = [(label, *(np.add(corners, shake * 2).tolist())) for label, *corners in boxes]
    return Photo(name, moved, ground.shape[1::-1], encode(pixels.clip(0, 255).astype(np.uint8), quality=92))


def random_boxes(seed, side=30, size=SIZE):
    rng = np.random.default_rng([8, seed])
    corners = rng.integers(6, np.subtract(size, side + 12), (rng.integers(1, 3), 2)).tolist()
    return [(label, x, y, x + side, y + side) for label, (x, y) in zip(("cat", "dog"), corners, strict=False)]


def photo(number):
    return shot(f"{number}.jpg", landscape(number), random_boxes(number))


def clip(number, frames):
    ground, boxes = landscape(number), random_boxes(number)
    return [
        shot(f"{number}_{frame}.jpg", ground, boxes, (frame // 2, frame % 2), frame - frames / 2, noise_seed=frame)
        for frame in range(frames)
    ]


def pan(number, frames, step=3):
    """A camera that moves to the right over a row of objects, by `step` pixels a frame."""
    ground = landscape(number, (WIDTH + step * frames, HEIGHT))
    tops = np.random.default_rng([9, number]).integers(10, HEIGHT - 30, ground.shape[1]).tolist()
    boxes = [("cat", x, tops[x], x + 16, tops[x] + 16) for x in range(8, ground.shape[1], 32)]

    def frame(n):
        in_view = [(label, x1 - n * step, y1, x2 - n * step, y2) for label, x1, y1, x2, y2 in boxes]
        in_view = [box for box in in_view if box[1] >= 0 and box[3] <= WIDTH]
        return shot(f"{number}_{n}.jpg", ground[:, n * step : n * step + WIDTH], in_view, noise_seed=n)

    return list(map(frame, range(frames)))


def fixed_camera(numbers, side, size=SIZE, camera=0):
    ground = landscape(camera, size)
    return [shot(f"{n}.jpg", ground, random_boxes(n, side, size), noise_seed=n) for n in numbers]


def turned(original, name, quarters=0, mirrored=False):
    """Mirrored first, and then turned to the left."""
    pixels = cv2.imdecode(np.frombuffer(original.content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    boxes, width = original.boxes, pixels.shape[1]
    if mirrored:
        pixels, boxes = pixels[:, ::-1], [(label, width - x2, y1, width - x1, y2) for label, x1, y1, x2, y2 in boxes]
    for _ in range(quarters):
        width = pixels.shape[1]
        pixels, boxes = np.rot90(pixels), [(label, y1, width - x2, y2, width - x1) for label, x1, y1, x2, y2 in boxes]
    return Photo(name, boxes, pixels.shape[1::-1], encode(pixels.copy(), quality=90))


def saved_again(original, name, kind="JPEG", scale=1, **options):
    pixels = cv2.imdecode(np.frombuffer(original.content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    boxes = [(label, *(scale * corner for corner in corners)) for label, *corners in original.boxes]
    return replace(original, name=name, boxes=boxes, size=pixels.shape[1::-1], content=encode(pixels, kind, **options))

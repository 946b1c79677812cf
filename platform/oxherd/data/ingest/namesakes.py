"""Whether the names that two Roboflow exports share are those of the same photos, or only equal, as 1.jpg often is."""

import math
import re

import numpy as np

from oxherd.data.images.copies import sharing_a_key
from oxherd.data.ingest.scenes import Frames

MOST_COMPARED = 200  # images of the first source
STANDARD_ERRORS = 3
SURE_RANK, DOUBTFUL_RANK = 0.15, 0.35  # enough however few names there are, and too little however many
FEWEST_STEMS, MOST_NAMES_A_STEM = 3, 5

_COUNTER = re.compile(r"(?<!\d)0*\d{1,5}(?=\D*$)")  # a name's last number, unless it is long, as a time is


def name_the_same_photos(first: Frames, second: Frames) -> bool:
    shared = set(filter(None, first.originals)) & set(second.originals)
    stems = {_COUNTER.sub("", name) for name in shared}
    are_too_varied_for_chance = len(stems) >= max(FEWEST_STEMS, len(shared) / MOST_NAMES_A_STEM)
    return are_too_varied_for_chance or (bool(shared) and _namesakes_look_alike(first, second))


def _namesakes_look_alike(first: Frames, second: Frames) -> bool:
    """One tile or augmented copy proves little. But in the median, it is nearer to its own photo than to most others.

    By chance, half of the other photos would be nearer. Tiles keep a photo's tones, and copies its number of boxes.
    """
    rows, namesakes = sharing_a_key(first.originals, second.originals).T
    step = math.ceil(len(rows) / MOST_COMPARED)
    photo_of = np.unique([name or f"/{row}" for row, name in enumerate(second.originals)], return_inverse=True)[1]
    rows, own_photos = rows[::step], photo_of[namesakes[::step]]
    by_chance = 0.5 - STANDARD_ERRORS * 0.5 / math.sqrt(len(set(own_photos.tolist())))

    def median_rank(looks: np.ndarray, their_looks: np.ndarray) -> float:
        ranks = []
        for look, own in zip(looks[rows], own_photos, strict=True):
            distances = np.full(photo_of.max() + 1, np.inf)  # to the nearest image of each photo
            np.minimum.at(distances, photo_of, np.square(their_looks - look).sum(1))
            ranks.append((np.sum(distances < distances[own]) + np.sum(distances <= distances[own]) - 1) / 2)
        return float(np.median(ranks) / max(photo_of.max(), 1))

    tones = (frames.scenes["signature"].astype(np.float32) for frames in (first, second))
    box_counts = (np.log1p([[len(boxes)] for boxes in frames.boxes]) for frames in (first, second))
    return min(median_rank(*tones), median_rank(*box_counts)) <= np.clip(by_chance, SURE_RANK, DOUBTFUL_RANK)

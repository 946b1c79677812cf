"""Boxes that lie on one another, found without comparing every pair."""

import numpy as np

NEIGHBOURS = 4


def overlapping_pairs(boxes: np.ndarray, images: np.ndarray, min_iou: float) -> tuple[np.ndarray, np.ndarray]:
    """The earlier and the later index of each pair in one image. `boxes` is [boxes, 4] and `images` is [boxes].

    A box is compared only with the few whose corners are nearest to its own.
    """
    from scipy.spatial import KDTree  # slow to import, and a dataset that is already prepared does without it

    usable = np.flatnonzero((np.abs(boxes) < 2**31).all(axis=1))
    if len(usable) < 2:
        return usable[:0], usable[:0]
    # Images lie further apart than any two corners. The last column lets the tree divide boxes that are identical.
    points = np.column_stack([boxes, images * 2.0**33, np.arange(len(boxes)) * 1e-9])[usable]
    nearest = KDTree(points).query(points, k=min(NEIGHBOURS + 1, len(points)), p=np.inf)[1]  # [boxes, neighbours]
    first, second = np.sort([usable.repeat(nearest.shape[1]), usable[nearest.ravel()]], axis=0)
    one, other = boxes[first], boxes[second]
    shared = (np.minimum(one[:, 2:], other[:, 2:]) - np.maximum(one[:, :2], other[:, :2])).clip(0).prod(axis=1)
    union = (one[:, 2:] - one[:, :2]).prod(axis=1) + (other[:, 2:] - other[:, :2]).prod(axis=1) - shared
    found = (first != second) & (images[first] == images[second]) & (shared > 0) & (shared >= min_iou * union)
    return first[found], second[found]

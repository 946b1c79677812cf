"""Finding the copies of a photo, and the frames that are nearly the same."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.identity import BOX_COUNT, COLOUR, HASH, LAYOUT, OBJECT_COLOUR, SKETCH, Identities, is_blank

Pairs = NDArray[np.int64]  # [pairs, 2], of indices

# The largest differences between copies, in the units of an identity. On real photos, strong compression or half the
# size moves the sketch by up to 2, and other photos are 25 or more away.
SKETCH_WITH_SAME_BOXES, SKETCH_WITH_OTHER_BOXES, COLOUR_TOLERANCE, LAYOUT_TOLERANCE = 7, 3, 2, 1
SKETCH_WITH_OTHER_OBJECTS, OBJECT_COLOUR_TOLERANCE = 14, 2
MOST_COPIES = 5  # more images than this with one picture and one layout are frames
NEIGHBOURS = 16  # looked at for each image
LARGEST_EXACT_SEARCH = 4096  # points

_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]{16,}\.\w+$")


def copies_between(first: Identities, second: Identities) -> Pairs:
    """Rows of `first`, each with rows of `second` that show the same photo.

    A fixed camera's frames may differ less than a compressed copy does from its original. So where several pictures
    are alike, their boxes must agree too. Elsewhere a copy is found even if it was labelled again. Where the boxes
    never move, as on parking spaces, what is in them must agree.
    """
    everything = first if first is second else np.concatenate([first, second])
    likely = np.concatenate([_alike(first, second, LAYOUT), _labelled_again(first, second, everything)])
    rows = np.unique(likely[(first[likely[:, 0]] != second[likely[:, 1]]).any(1), 0])
    lookalikes = _alike(first[rows], everything, LAYOUT, SKETCH_WITH_OTHER_OBJECTS)
    is_crowded = np.bincount(lookalikes[:, 0], minlength=len(rows)) > MOST_COPIES
    with_fixed_boxes = rows[is_crowded & (first[rows, BOX_COUNT] > 0)]
    same_objects = _alike(first[with_fixed_boxes], second, OBJECT_COLOUR)
    same_objects[:, 0] = with_fixed_boxes[same_objects[:, 0]]

    same_file = sharing_a_key(file_keys(first), file_keys(second))
    pairs = np.concatenate([same_file, same_objects, likely[~np.isin(likely[:, 0], with_fixed_boxes)]])
    return pairs[~is_blank(first)[pairs[:, 0]]]


def _labelled_again(first: Identities, second: Identities, everything: Identities) -> Pairs:
    """Those whose pictures are very close, whatever their boxes, unless they are a fixed camera's."""
    close = _alike(first, second, COLOUR, SKETCH_WITH_OTHER_BOXES)
    close = close[(first[close[:, 0], LAYOUT] != second[close[:, 1], LAYOUT]).any(1)]
    rows = np.unique(close[:, 0])
    around = _alike(first[rows], everything, COLOUR)
    layouts = np.unique(np.column_stack([rows[around[:, 0]], everything[around[:, 1], LAYOUT]]), axis=0)
    is_fixed_camera = np.bincount(layouts[:, 0], minlength=len(first)) > 2  # the image's own labels, and one other set
    return close[~is_fixed_camera[close[:, 0]]]


def has_copy(images: Identities, among: Identities) -> NDArray[np.bool_]:
    return np.isin(np.arange(len(images)), copies_between(images, among)[:, 0])


def file_keys(identities: Identities) -> list[bytes]:
    """Equal for identical files. The hash alone is too short to tell a million files apart."""
    return [row.tobytes() for row in np.hstack([identities[:, : COLOUR.stop], identities[:, HASH]])]


def original_photo(name: str) -> str | None:
    """Roboflow names each augmented copy `PHOTO.rf.HASH.jpg`."""
    match = _ROBOFLOW_COPY.search(name) if ".rf." in name else None
    return match[1] if match else None


def sharing_a_key(first: Sequence[Hashable], second: Sequence[Hashable]) -> Pairs:
    """Each index into `first`, with one index into `second` that has its key. None is no key."""
    index_of = {key: index for index, key in enumerate(second) if key is not None}
    return np.array([(index, index_of[key]) for index, key in enumerate(first) if key in index_of], int).reshape(-1, 2)


def neighbours(first: np.ndarray, second: np.ndarray) -> Pairs:
    """Each point of `first`, with the nearest of `second` that differ from it by less than 1 in every coordinate.

    Finding the very nearest in a dense cluster, such as a fixed camera's frames, means comparing with all of it. So in
    a large set, a point that has enough neighbours in a thin sample of `second` takes those.
    """
    if not len(first) or not len(second):
        return np.empty((0, 2), int)
    found, pending = np.empty((len(first), NEIGHBOURS), int), np.arange(len(first))
    for stride in _sample_strides(len(second)):
        found[pending] = stride * _nearest(first[pending], second[::stride], len(second) <= LARGEST_EXACT_SEARCH)
        pending = pending[found[pending, -1] >= len(second)]
    rows, ranks = np.nonzero(found < len(second))
    return np.column_stack([rows, found[rows, ranks]])


def _sample_strides(count: int) -> list[int]:
    """From the thinnest sample to the whole set."""
    if count <= LARGEST_EXACT_SEARCH:
        return [1]
    return [*(stride for stride in (4096, 1024, 256, 64, 16) if count // stride >= 4 * NEIGHBOURS), 1]


def _nearest(first: np.ndarray, second: np.ndarray, is_small: bool) -> NDArray[np.int64]:
    """[first, NEIGHBOURS]: indices into `second`, or its length where there are no more."""
    from scipy.spatial import KDTree  # slow to import, and prediction does without it

    # Equal points are looked up once. A tree cannot divide them, so each would be compared with all the others.
    as_bytes = np.ascontiguousarray(first).view(f"V{second[0].nbytes}").ravel()
    _, distinct, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
    tree = KDTree(second, balanced_tree=is_small)  # medians divide a fixed camera's frames badly: most are alike
    return np.asarray(tree.query(first[distinct], NEIGHBOURS, p=np.inf, distance_upper_bound=1)[1][inverse])


def groups_of(count: int, pairs: Pairs) -> NDArray[np.int64]:
    """A number for each of `count` items, shared by those that the pairs join."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1], np.int64)


def _alike(first: Identities, second: Identities, last_part: slice, sketch: int = SKETCH_WITH_SAME_BOXES) -> Pairs:
    """By the parts of an identity up to that one."""
    limits = np.empty(OBJECT_COLOUR.stop)
    limits[SKETCH], limits[COLOUR], limits[LAYOUT] = sketch, COLOUR_TOLERANCE, LAYOUT_TOLERANCE
    limits[BOX_COUNT], limits[OBJECT_COLOUR] = 0, OBJECT_COLOUR_TOLERANCE
    units = limits[: last_part.stop] + 0.5
    return neighbours(first[:, : last_part.stop] / units, second[:, : last_part.stop] / units)

"""Finding the copies of a photo, and the frames that are nearly the same."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from oxherd.data.images.identity import BOX_COUNT, COLOUR, HASH, LAYOUT, OBJECT_COLOUR, SKETCH, Identities, is_blank

Pairs = NDArray[np.int64]  # [pairs, 2], of indices

# The largest differences between copies, in the units of an identity. On real photos, strong compression or half the
# size moves the sketch by up to 2, and shrinking without smoothing by up to 13. Most other photos are over 25 away.
SKETCH_WITH_SAME_BOXES, COLOUR_TOLERANCE, LAYOUT_TOLERANCE = 7, 2, 1
SKETCH_WITH_OTHER_OBJECTS, OBJECT_COLOUR_TOLERANCE = 14, 2
SKETCH_WITH_OTHER_BOXES = {1: 3, 3: 7}  # each with the distance within which no third set of boxes may lie
ROUGH_SKETCH, ROUGH_LAYOUT = 17, 4  # the second allows for boxes in whole pixels of an image that is 40 pixels high
MOST_COPIES = 5  # more images than this with one picture and one layout are frames
NEIGHBOURS = 16  # looked at for each image
LARGEST_EXACT_SEARCH = 4096  # points

_PICTURE, _WITH_BOXES = slice(COLOUR.stop), slice(LAYOUT.stop)
_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]{16,}\.\w+$")


def copies_between(first: Identities, second: Identities) -> Pairs:
    """Rows of `first`, each with rows of `second` that show the same photo.

    A fixed camera's frames may differ less than a compressed copy does from its original. So where several pictures
    are alike, their boxes must agree too. Elsewhere a copy is found even if it was labelled again. Where the boxes
    never move, as on parking spaces, what is in them must agree.
    """
    everything = first if first is second else np.concatenate([first, second])
    labelled_again = [_labelled_again(first, second, everything, *near) for near in SKETCH_WITH_OTHER_BOXES.items()]
    likely = np.concatenate([alike(first, second, _WITH_BOXES), *labelled_again])
    rows = np.unique(likely[(first[likely[:, 0]] != second[likely[:, 1]]).any(1), 0])
    is_crowded = _lookalikes(first[rows], everything, _WITH_BOXES, SKETCH_WITH_OTHER_OBJECTS) > MOST_COPIES
    with_fixed_boxes = rows[is_crowded & (first[rows, BOX_COUNT] > 0)]
    same_objects = alike(first[with_fixed_boxes], second, slice(OBJECT_COLOUR.stop))
    same_objects[:, 0] = with_fixed_boxes[same_objects[:, 0]]

    same_file = sharing_a_key(file_keys(first), file_keys(second))
    likely = likely[~np.isin(likely[:, 0], with_fixed_boxes)]
    pairs = np.concatenate([same_file, same_objects, likely, _roughly_resized(first, second, everything)])
    return pairs[~is_blank(first)[pairs[:, 0]]]


def _labelled_again(first: Identities, second: Identities, everything: Identities, sketch: int, reach: int) -> Pairs:
    """Those whose pictures are very close, whatever their boxes, unless they are a fixed camera's."""
    close = alike(first, second, _PICTURE, sketch)
    close = close[(first[close[:, 0], LAYOUT] != second[close[:, 1], LAYOUT]).any(1)]
    rows = np.unique(close[:, 0])
    around = alike(first[rows], everything, _PICTURE, reach)
    layouts = np.unique(np.column_stack([rows[around[:, 0]], everything[around[:, 1], LAYOUT]]), axis=0)
    is_fixed_camera = np.bincount(layouts[:, 0], minlength=len(first)) > 2  # the image's own labels, and one other set
    return close[~is_fixed_camera[close[:, 0]]]


def _roughly_resized(first: Identities, second: Identities, everything: Identities) -> Pairs:
    """Much more may differ between two images if no third picture is anything like them."""
    pairs = alike(first, second, _WITH_BOXES, ROUGH_SKETCH, ROUGH_LAYOUT)
    pairs = pairs[(first[pairs[:, 0], BOX_COUNT] > 0) & (first[pairs[:, 0]] != second[pairs[:, 1]]).any(1)]
    rows = np.unique(pairs[:, 0])
    is_alone = _lookalikes(first[rows], everything, _PICTURE, ROUGH_SKETCH) <= 2
    return pairs[np.isin(pairs[:, 0], rows[is_alone])]


def _lookalikes(images: Identities, everything: Identities, part: slice, sketch: int) -> NDArray[np.int64]:
    """How many each image has, itself among them."""
    return np.bincount(alike(images, everything, part, sketch)[:, 0], minlength=len(images))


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


def as_rows(first: NDArray[np.int64], second: NDArray[np.int64], pairs: Pairs) -> Pairs:
    """From pairs of indices into `first` and `second`, to pairs of their entries."""
    return np.column_stack([first[pairs[:, 0]], second[pairs[:, 1]]])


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


def alike(
    first: Identities,
    second: Identities,
    part: slice,
    sketch: int = SKETCH_WITH_SAME_BOXES,
    layout: int = LAYOUT_TOLERANCE,
) -> Pairs:
    """By that part of their identities."""
    limits = np.empty(OBJECT_COLOUR.stop)
    limits[SKETCH], limits[COLOUR], limits[LAYOUT] = sketch, COLOUR_TOLERANCE, layout
    limits[BOX_COUNT], limits[OBJECT_COLOUR] = 0, OBJECT_COLOUR_TOLERANCE
    units = limits[part] + 0.5
    return neighbours(first[:, part] / units, second[:, part] / units)

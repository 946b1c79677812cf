"""A class's AP when each image counts some number of times. The matches are made once, and only counted again."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from oxherd.evaluation.matching import IOU_THRESHOLDS, SplitMatches
from oxherd.evaluation.metrics import IGNORED, LEVELS, UNMATCHED

MOST_CELLS = 2**20  # of a table of detections by weightings, which bounds the memory


class WeightedAP:
    def __init__(self, matches: SplitMatches, label: int, images: int) -> None:
        self.true_rows = matches.true_rows[matches.is_target & (matches.true_labels == label)]
        own = np.flatnonzero(matches.is_scored & (matches.labels == label))
        own = own[np.argsort(-matches.scores[own], kind="stable")]
        # Most detections match at no threshold. They only lower the precision of the next one that does.
        places = np.flatnonzero((matches.match[own] != UNMATCHED).any(1))
        self._rows, self._match = matches.rows[own[places]], matches.match[own[places]]
        ends = np.append(0, places + 1)
        self._since_previous = csr_array(
            (np.ones(ends[-1]), matches.rows[own[: ends[-1]]], ends), shape=(len(places), images)
        )

    def under(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """From [images, weightings] to [weightings]. It is NaN where no box of the class is left."""
        step = max(MOST_CELLS // max(len(self.true_rows), len(self._rows)), 1)
        return np.concatenate([self._ap(weights[:, at : at + step]) for at in range(0, weights.shape[1], step)])

    def by_image(self) -> NDArray[np.float64]:
        """What the boxes that were found in each image add to the area under the curve."""
        areas = np.zeros(self._since_previous.shape[1])
        for rows, _, precision in self._curves(np.ones((len(areas), 1))):
            areas += np.bincount(rows, precision[:, 0], len(areas))
        return areas / len(self.true_rows) / len(IOU_THRESHOLDS)

    def _ap(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        true_count, total = weights[self.true_rows].sum(0), np.zeros(weights.shape[1])
        for _, hits, precision in self._curves(weights):
            levels_reached = np.searchsorted(LEVELS, (hits / true_count.clip(1)).T, "right").T
            total += (precision * np.diff(levels_reached, axis=0, prepend=0)).sum(0)
        return np.where(true_count > 0, total / len(LEVELS) / len(IOU_THRESHOLDS), np.nan)

    def _curves(self, weights: NDArray[np.float64]) -> Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]:
        """At each threshold, for each hit: its row, the hits up to it, and the best precision from it on."""
        own_weights, shown = weights[self._rows], (self._since_previous @ weights).cumsum(0)  # [matched, weightings]
        for match in self._match.T:
            at_hits, at_ignored = np.flatnonzero(match >= 0), np.flatnonzero(match == IGNORED)
            hits, counted = own_weights[at_hits].cumsum(0), shown[at_hits]
            if len(at_ignored):
                ignored = np.vstack([np.zeros(weights.shape[1]), own_weights[at_ignored].cumsum(0)])
                counted -= ignored[np.searchsorted(at_ignored, at_hits)]
            yield self._rows[at_hits], hits, np.maximum.accumulate((hits / counted.clip(1))[::-1])[::-1]

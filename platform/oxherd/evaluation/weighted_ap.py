"""A class's AP when each image counts some number of times. The matches are made once, and only counted again."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from oxherd.evaluation.matching import IOU_THRESHOLDS, SplitMatches
from oxherd.evaluation.metrics import IGNORED, LEVELS, UNMATCHED

MOST_CELLS = 2**16  # of a table of weightings by detections, so that it stays in the processor's cache

Counts = NDArray[np.int32]


class WeightedAP:
    def __init__(self, matches: SplitMatches, label: int, groups: NDArray[np.int64]) -> None:
        """`groups` has a number for each image, from 0. Weights are given for groups."""
        self.group_of_box = groups[matches.true_rows[matches.is_target & (matches.true_labels == label)]]
        own = np.flatnonzero(matches.is_scored & (matches.labels == label))
        own = own[np.argsort(-matches.scores[own], kind="stable")]
        # Most detections match at no threshold. They only lower the precision of the next one that does.
        places = np.flatnonzero((matches.match[own] != UNMATCHED).any(1))
        self._groups, self._by_threshold = groups[matches.rows[own[places]]], []
        for match in matches.match[own[places]].T:
            at_hits, at_ignored = np.flatnonzero(match >= 0), np.flatnonzero(match == IGNORED)
            self._by_threshold.append((at_hits, at_ignored, np.searchsorted(at_ignored, at_hits)))
        ends = np.append(0, places + 1)
        self._since_previous = csr_array(
            (np.ones(ends[-1], np.int32), groups[matches.rows[own[: ends[-1]]]], ends),
            shape=(len(places), groups.max() + 1),
        )

    def under(self, weights: Counts) -> NDArray[np.float64]:
        """From [groups, weightings] to [weightings]. It is NaN where no box of the class is left."""
        step = max(MOST_CELLS // max(len(self.group_of_box), len(self._groups)), 1)
        return np.concatenate([self._ap(weights[:, at : at + step]) for at in range(0, weights.shape[1], step)])

    def by_group(self) -> NDArray[np.float64]:
        """What the boxes that were found in each group add to the area under the curve."""
        areas = np.zeros(self._since_previous.shape[1])
        for groups, _, precision in self._curves(np.ones((len(areas), 1), np.int32)):
            areas += np.bincount(groups, precision[0], len(areas))
        return areas / len(self.group_of_box) / len(IOU_THRESHOLDS)

    def _ap(self, weights: Counts) -> NDArray[np.float64]:
        true_count, total = weights[self.group_of_box].sum(0), np.zeros(weights.shape[1])
        # For each weighting and each number of hits, how many of the recall levels that reaches.
        reached = np.searchsorted(LEVELS, np.arange(true_count.max() + 1) / true_count[:, None].clip(1), "right")
        row_starts, levels = np.arange(0, reached.size, reached.shape[1])[:, None], reached.astype(float).ravel()
        for _, hits, precision in self._curves(weights):
            so_far = levels.take(row_starts + hits)
            # Each hit's precision counts for the levels that it is the first to reach.
            total += np.vecdot(precision, so_far) - np.vecdot(precision[:, 1:], so_far[:, :-1])
        return np.where(true_count > 0, total / len(LEVELS) / len(IOU_THRESHOLDS), np.nan)

    def _curves(self, weights: Counts) -> Iterator[tuple[NDArray[Any], Counts, NDArray[np.float64]]]:
        """At each threshold, for each hit: its group, the hits up to it, and the best precision from it on."""
        own_weights = weights[self._groups].T.copy()  # [weightings, detections], like all that follow
        shown = (self._since_previous @ weights).T.cumsum(1, np.int32).copy("C")
        for at_hits, at_ignored, ignored_before in self._by_threshold:
            hits, counted = own_weights.take(at_hits, 1).cumsum(1, np.int32), shown.take(at_hits, 1)
            if len(at_ignored):
                ignored = np.zeros((len(hits), len(at_ignored) + 1), np.int32)
                ignored[:, 1:] = own_weights.take(at_ignored, 1).cumsum(1)
                counted -= ignored.take(ignored_before, 1)
            precision = hits / np.maximum(counted, 1)
            np.fmax.accumulate(precision[:, ::-1], 1, out=precision[:, ::-1])
            yield self._groups[at_hits], hits, precision

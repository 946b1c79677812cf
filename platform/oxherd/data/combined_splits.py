"""Decides which split each image of several sources is in, so that no photo or clip is both trained on and scored."""

import itertools
import posixpath

import numpy as np

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.dataset import Dataset
from oxherd.data.frame_groups import frames_in
from oxherd.data.images.copies import Pairs, as_rows, copies_between, groups_of
from oxherd.data.ingest.frames_between import copies_in_any_orientation
from oxherd.data.ingest.image_index import SPLITS
from oxherd.data.ingest.namesakes import name_the_same_photos
from oxherd.data.ingest.problems import NEEDED_IN_TRAIN, SPLIT_AGAIN, Problems
from oxherd.data.ingest.scenes import Frames
from oxherd.data.shared_clips import LEFT_OUT, TEST, TRAIN, VAL, Mask, Placed, separate_clips
from oxherd.data.store.manifest import DROPPED, SourceInfo


class CombinedSplits:
    """The arrays have an entry for each image of the `parts`, which are a source's index and one of its splits."""

    def __init__(self, datasets: list[Dataset], sources: list[SourceInfo], parts: list[tuple[int, str]]) -> None:
        self._sources = sources
        self._stored = {(source, split): datasets[source].split(split) for source, split in parts}
        self.problems = Problems()
        self.notes: list[str] = []
        frames = [_relabelled(frames_in(datasets[source], split), sources[source].labels) for source, split in parts]
        sizes = [len(part.scenes) for part in frames]
        self.source = np.repeat([source for source, _ in parts], sizes)
        self.stored_in = np.repeat([SPLITS.index(split) for _, split in parts], sizes)
        self.side = self.stored_in.copy()
        self.frames = Frames.joined(frames)
        self._row = np.concatenate(list(map(np.arange, sizes)))
        is_held_out = np.array([source.is_held_out for source in sources])
        self._may_move = is_held_out[self.source] & (self.stored_in != TEST)  # the user did not choose its side
        self._placed_by = self.source.copy()  # the source whose split gave it its side
        self._is_model_labelled = [dataset.manifest.is_model_labelled for dataset in datasets]
        if len(sources) > 1:
            self.frames = self.frames._replace(originals=self._originals_told_apart())
            for source in range(len(sources)):
                self._follow(source)
            for drop in (self._drop_leaks, self._drop_replaced):
                for source, other in itertools.permutations(range(len(sources)), 2):
                    drop(source, other)

    def keep_clips_together(self, within_sources: bool, settings: DatasetConfig) -> None:
        placed = Placed(self.frames, self.side, self._may_move, self._placed_by)
        self.side, leaks, unscorable, was_split_again = separate_clips(placed, within_sources, settings)
        for row in np.flatnonzero(self.side != placed.side).tolist():
            self.problems.add(SPLIT_AGAIN if was_split_again else "clip_moved_to_train", self._name(row))
        self._drop(leaks, "clip_leakage")
        for row in unscorable.tolist():
            self.side[row] = LEFT_OUT
            self.problems.add(NEEDED_IN_TRAIN, self._name(row))
        # With fewer frames around them, two similar ones can count as copies, as they will in a model's record.
        for side in (VAL, TEST) if len(leaks) else ():
            while len(copies := self._copies(self.side == TRAIN, self.side == side, turned_too=True)):
                self._drop(copies, f"train_{SPLITS[side]}_leakage")
        if was_split_again:
            self.notes.append(
                "Most training images are near-identical frames of validation or test images, so the data was split "
                "again. Whole clips, or whole stretches of a long one, are held out. Label other scenes too."
            )

    def _follow(self, source: int) -> None:
        """A photo in a source without splits takes the side that the user, or else an earlier source, gave it.

        If the user gave it two, it takes the scored one, because its training copies will be left out.
        """
        own = (self.source == source) & self._may_move
        leads = ~self._may_move | (self.source < source)
        if self._is_model_labelled[source]:
            leads &= self.side == TRAIN
        others = (other for other in range(len(self._sources)) if other != source)
        pairs = np.concatenate([self._copies(own, leads & (self.source == other)) for other in others])
        pairs = pairs[np.lexsort((-self.side[pairs[:, 1]], self._may_move[pairs[:, 1]]))]
        rows, first = np.unique(pairs[:, 0], return_index=True)
        for values in (self.side, self._may_move, self._placed_by):
            values[rows] = values[pairs[first, 1]]

    def _drop_leaks(self, source: int, other: int) -> None:
        for side in (VAL, TEST):
            leaks = self._copies(self._images(source, TRAIN), self._images(other, side), turned_too=True)
            self._drop(leaks, f"train_{SPLITS[side]}_leakage")

    def _drop_replaced(self, source: int, other: int) -> None:
        is_replaced = self._replaced_by(other, source)
        for side in (TRAIN, VAL, TEST) if is_replaced.any() else ():
            copies = self._copies(self._images(source, side), self._images(other, side))
            self._drop(copies[is_replaced[copies[:, 0]]], "image_in_two_sources")

    def _images(self, source: int, side: int) -> Mask:
        return np.asarray((self.source == source) & (self.side == side))

    def _replaced_by(self, other: int, source: int) -> Mask:
        """The images of `source` that a copy in `other` would replace. If each labels other classes, both are needed.

        A folder of corrections may declare only the classes that it has a box of.
        """
        theirs, own = (set(self._sources[index].labels) - {DROPPED} for index in (other, source))
        rank, own_rank = ((not self._is_model_labelled[index], index) for index in (other, source))
        wins = (theirs > own and rank[0] >= own_rank[0]) or (theirs <= own and rank > own_rank)
        is_replaced = (self.source == source) & wins
        if theirs < own:
            is_replaced[is_replaced] = [
                self.frames.classes[row] - {DROPPED} <= theirs for row in np.flatnonzero(is_replaced)
            ]
        return np.asarray(is_replaced)

    def _originals_told_apart(self) -> list[str | None]:
        """Two sources often use the same names for other photos. Then their names are made to differ."""
        count, originals = len(self._sources), self.frames.originals
        rows = [np.flatnonzero(self.source == source) for source in range(count)]
        agreeing = [
            (one, other)
            for one, other in itertools.combinations(range(count), 2)
            if name_the_same_photos(self.frames.take(rows[one]), self.frames.take(rows[other]))
        ]
        families = groups_of(count, np.array(agreeing, int).reshape(-1, 2))[self.source]
        return [name and f"{family}/{name}" for family, name in zip(families.tolist(), originals, strict=True)]

    def _copies(self, own: Mask, theirs: Mask, turned_too: bool = False) -> Pairs:
        rows, their_rows = np.flatnonzero(own), np.flatnonzero(theirs)
        if not len(rows) or not len(their_rows):
            return np.empty((0, 2), int)
        if turned_too:
            pairs = copies_in_any_orientation(self.frames.take(rows), self.frames.take(their_rows))
        else:
            pairs = copies_between(self.frames.identities[rows], self.frames.identities[their_rows])
        return as_rows(rows, their_rows, pairs)

    def _drop(self, pairs: Pairs, kind: str) -> None:
        for row, other in sorted(dict(pairs.tolist()).items()):
            self.side[row] = LEFT_OUT
            self.problems.add(kind, f"{self._name(row)}, like {self._name(other)}")

    def _name(self, row: int) -> str:
        source = self.source[row]
        record = self._stored[source, SPLITS[self.stored_in[row]]][self._row[row]]
        return posixpath.join(self._sources[source].name, record.file_name)


def _relabelled(frames: Frames, labels: list[int]) -> Frames:
    """With the combination's class numbers. Those that it drops all count as one class."""
    classes = [frozenset(labels[label] for label in own) for own in frames.classes]
    scenes = frames.scenes.copy()
    scenes["label_sum"] = list(map(sum, classes))
    return frames._replace(classes=classes, scenes=scenes)

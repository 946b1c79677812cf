"""Each kind of defect that `prepare` repairs, skips or points out."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from oxherd.data.store.manifest import ProblemInfo

EXAMPLES = 3
SPLIT_AGAIN, NEEDED_IN_TRAIN = "clip_split_again", "clip_needed_in_train"
MEANINGS = {
    "missing_image": "labelled or listed, but the image was not found; skipped",
    "unreadable_image": "not an image, or damaged; skipped",
    "unread_image": "photo of a kind that is not read (convert it to JPEG or PNG); skipped",
    "video": "video, which is not read as training data (export its frames with their labels); skipped",
    "ambiguous_image": "several images have this name and nothing says which is meant; skipped",
    "unreadable_labels": "label file that cannot be parsed; skipped with its image",
    "orphan_labels": "labels that belong to no image; skipped",
    "unlisted_image": "not in any split list or annotation file; skipped",
    "repeated_image": "listed more than once; kept once",
    "image_labelled_twice": "several entries mark the same objects; only the entry with the most boxes is kept",
    "image_entries_joined": "several entries mark different objects; the boxes of all are kept",
    "image_without_labels": "no label file; kept as background (--dataset.unlabelled skip leaves them out)",
    "unlabelled_image_skipped": "no label file; skipped, as --dataset.unlabelled asks",
    "unlabelled_folder": "in a folder where no image has a label file; skipped (give one an empty file to keep them)",
    "size_mismatch_scaled": "the image is not the size that its labels record; boxes scaled to it",
    "size_mismatch_kept": "the image is not the size that its labels record; boxes kept as written",
    "size_mismatch_skipped": "the image is not the shape that its labels record; skipped (see --dataset.size-mismatch)",
    "exif_ignored": "the recorded size fits only the stored pixels, so EXIF rotation is ignored (see --dataset.exif)",
    "malformed_box": "label that is not a box with a class; skipped",
    "unknown_class": "box of a class that the dataset does not list; skipped",
    "degenerate_box": "box with no width or height; skipped",
    "duplicate_box": "same class and corners as another box; kept once",
    "near_duplicate_box": "nearly the same corners as another box of its class; both kept",
    "box_with_two_classes": "the same corners, or nearly, as a box of another class; both kept",
    "reversed_box": "corners in the wrong order; swapped",
    "out_of_frame_box": "box that crosses the image's edge; clipped",
    "box_outside_image": "box wholly outside the image; skipped",
    "shape_to_box": "polygon, mask, ellipse or rotated box; replaced by the upright box around it",
    "shape_without_box": "point, line, skeleton or tag; skipped",
    "repeated_class_name": "one name under several class numbers; merged into one class",
    "similar_class_names": "names that differ only in letter case or word separators; merged into one class",
    "class_missing_from_split": "class with no box in this split",
    "train_val_leakage": "training image that is a copy of a validation image; left out of train",
    "train_test_leakage": "training image that is a copy of a test image; left out of train",
    "clip_leakage": "training image from the same clip or photo as a validation or test image; left out of train",
    "clip_moved_to_train": "held-out image from the same clip or photo as a training image; trained on",
    NEEDED_IN_TRAIN: "validation or test image from a clip that a class needs for training; not scored",
    SPLIT_AGAIN: "frame of a clip that was in several splits; moved with its clip, or left out if it is in test",
    "image_in_two_sources": "photo that another source has too; the labels of the later or fuller source are kept",
    "bands_left_out": "image with further bands, pages or frames; those were left out",
    "transparent_image": "image with a band that is marked as alpha; its transparent parts are shown on white",
    "flat_image": "16-bit or float image that is nearly one grey in the dataset's range (see --dataset.pixel-range)",
}


@dataclass
class Problems:
    counts: Counter[str] = field(default_factory=Counter)
    places: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, kind: str, place: str, count: int = 1) -> None:
        """`place` starts with the file's name."""
        if count:
            self.counts[kind] += count
            self.places[kind].append(place)

    def extend(self, other: "Problems") -> None:
        self.counts.update(other.counts)
        for kind, places in other.places.items():
            self.places[kind] += places

    def summary(self) -> dict[str, ProblemInfo]:
        return {
            kind: ProblemInfo(count=count, meaning=meaning, examples=self.places[kind][:EXAMPLES])
            for kind, meaning in MEANINGS.items()
            if (count := self.counts[kind])
        }

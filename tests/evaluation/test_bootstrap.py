from collections import Counter

import numpy as np
import pytest

from oxherd.evaluation.bootstrap import FEWEST_GROUPS, paired_bootstrap
from oxherd.evaluation.matching import match_split
from oxherd.evaluation.metrics import ScoredImage, score
from oxherd.evaluation.weighted_ap import WeightedAP
from tests.evaluation.simulated_models import detections, labels, simulated_change

BOX = np.array([[0.0, 0, 10, 10]])


def one_box(is_found, label=0):
    no = np.zeros(1, bool)
    found = BOX[:is_found], np.full(is_found, label), np.full(is_found, 0.9)
    return ScoredImage(BOX, np.array([label]), np.array([100.0]), no, no, *found)


def change(a, b, groups=None):
    return paired_bootstrap(match_split(a), match_split(b), np.arange(len(a)) if groups is None else groups)[0]


def crowded(rng, images, boxes):
    """On a coarse grid, so that boxes compete, overlaps fall exactly on thresholds, and scores are equal."""

    def grid(count):
        corners = rng.integers(3, size=(count, 2))
        return np.hstack([corners, corners + rng.integers(3, 6, (count, 2))]).astype(np.float32)

    return [
        ScoredImage(
            *(grid(boxes), rng.integers(2, size=boxes), np.full(boxes, 9.0), *(rng.random((2, boxes)) < 0.1)),
            *(grid(count), rng.integers(2, size=count), np.sort(rng.integers(1, 20, count))[::-1] / 20),
        )
        for count in (0, 250, *rng.integers(20, size=images))
    ]


@pytest.mark.parametrize(
    ("scorer", "images", "boxes"), [("pycocotools", 10, 5), ("hotcoco", 40, 8), ("hotcoco", 1, 120)], ids=str
)
def test_the_ap_that_is_resampled_is_the_scorers(scorer, images, boxes):
    images = crowded(np.random.default_rng(0), images, boxes)
    scores, matches = score(images, "abc", scorer), match_split(images)
    overall, by_class = paired_bootstrap(matches, matches, np.arange(len(images)))
    assert {"abc"[label]: each.AP_b for label, each in by_class.items()} == pytest.approx(scores.per_class, abs=1e-9)
    assert overall.AP_a == pytest.approx(scores.fitness, abs=1e-9) and 0.02 < scores.fitness < 0.9
    assert (overall.gain, overall.interval, overall.verdict) == (0, (0, 0) if len(images) > 5 else (-1, 1), "same")


def test_a_weight_counts_as_that_many_copies_of_the_image(monkeypatch):
    monkeypatch.setattr("oxherd.evaluation.weighted_ap.MOST_CELLS", 1)  # each weighting in a table of its own
    rng = np.random.default_rng(0)
    images, copies = detections(rng, labels(rng, 30, 1, 6), 1), rng.poisson(1, (30, 3))
    expected = [score([images[row] for row in np.repeat(range(30), some)], "a").fitness for some in copies.T]
    assert WeightedAP(match_split(images), 0, np.arange(30)).under(copies.astype(np.int32)) == pytest.approx(
        expected, abs=1e-9
    )


def test_two_equally_good_models_are_the_same_at_least_90_times_in_100():
    verdicts = Counter(simulated_change(seed, images=20, classes=2).verdict for seed in range(100))
    assert verdicts["same"] >= 90


def test_a_better_model_is_found_and_so_is_a_worse_one():
    assert {simulated_change(seed, 60, 2, error_of_b=0.055).verdict for seed in range(3)} == {"better"}
    assert {simulated_change(seed, 60, 2, error_of_b=0.11).verdict for seed in range(3)} == {"worse"}


def test_pairing_finds_a_small_gain_among_images_that_differ_much():
    a = [one_box(row % 2) for row in range(300)]
    b = [one_box(1) for _ in range(24)] + a[24:]
    result = change(a, b)
    unpaired_margin = 1.96 * (2 * 0.25 / 300) ** 0.5
    assert result.verdict == "better" and result.gain < unpaired_margin and result == change(a, b)


def test_winning_every_one_of_a_few_images_is_not_enough():
    verdicts = [change([one_box(0)] * count, [one_box(1)] * count).verdict for count in range(1, FEWEST_GROUPS + 1)]
    assert verdicts == ["same"] * (FEWEST_GROUPS - 1) + ["better"]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_the_few_boxes_of_a_rare_class_do_not_decide(count):
    common = [one_box(1)] * 100
    result = change(common + [one_box(0, label=1)] * count, common + [one_box(1, label=1)] * count)
    assert (result.gain, result.verdict) == (pytest.approx(0.5), "same")


def test_frames_of_one_group_are_one_piece_of_evidence():
    a, b = [one_box(0)] * 20 + [one_box(1)] * 20, [one_box(1)] * 40
    assert change(a, b).verdict == "better"
    assert change(a, b, np.array([99] * 20 + list(range(20)))).verdict == "same"

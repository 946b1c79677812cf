import csv
import io
import re
from html.parser import HTMLParser

import numpy as np
import pytest

from oxherd.data.ingest.preparation import prepare
from oxherd.errors import OxherdError
from oxherd.evaluation.analysis import NOTHING, analyse, read_analysis
from oxherd.evaluation.html_report import report_files
from oxherd.evaluation.metrics import IGNORED, UNMATCHED, ScoredImage, score, score_and_match
from oxherd.evaluation.misses import explain_misses

both_scorers = pytest.mark.parametrize("scorer", ["hotcoco", "pycocotools"])


def square(number):
    return [20 * number, 0, 20 * number + 10 + number, 10]


def scene(truth, found, crowd=(), difficult=()):
    """truth: (place, label). found: (place, label, score), the surest first."""
    true_boxes, boxes = (np.reshape([square(row[0]) for row in rows], (-1, 4)).astype(float) for rows in (truth, found))
    true_labels, labels = (np.array([row[1] for row in rows], int) for rows in (truth, found))
    flags = [np.isin(np.arange(len(truth)), chosen) for chosen in (crowd, difficult)]
    scores = np.array([row[2] for row in found])
    return ScoredImage(true_boxes, true_labels, np.full(len(truth), 100.0), *flags, boxes, labels, scores)


@both_scorers
def test_each_kind_of_mistake_lands_in_its_own_cell_and_the_worst_are_listed(scorer):
    truth = [(0, 0), (1, 0), (2, 1), (3, 1), (4, 0), (6, 0), (7, 0), (8, 0)]
    hit, wrong_class, on_nothing, duplicate, on_a_crowd = (
        (0, 0, 0.9),
        (2, 0, 0.8),
        (5, 1, 0.7),
        (0, 0, 0.65),
        (4, 0, 0.6),
    )
    found = [hit, wrong_class, on_nothing, duplicate, on_a_crowd, (1, 0, 0.5), (6, 0, 0.4), (9, 0, 0.2)]

    analysis = analyse([scene(truth, found, crowd=[4], difficult=[6, 7])], ["a", "b"], scorer)

    assert analysis.threshold == analysis.scores.best_threshold == 0.3
    assert analysis.scores.best_f1 == pytest.approx(2 * 3 / (6 + 5))
    assert set(analysis.confusion) == {(0, 0, 3), (1, 0, 1), (1, NOTHING, 1), (NOTHING, 0, 1), (NOTHING, 1, 1)}
    (miss,), (alarm,) = [miss for miss in analysis.misses if miss.box.corners == square(3)], analysis.false_alarms
    assert (miss.cause, miss.nearest) == ("nothing found", None)
    assert (alarm.box.score, alarm.nearest.label, alarm.iou) == (0.8, 1, 1)


@both_scorers
def test_matches_are_indices_within_each_image(scorer):
    images = [
        scene([(0, 0), (1, 1)], [(1, 1, 0.9), (0, 1, 0.8), (0, 0, 0.7)]),
        scene([(2, 0)], []),
        scene([], [(0, 0, 0.9)]),
        scene([(0, 0), (1, 0), (2, 0)], [(place, 0, 0.5) for place in (0, 0, 1, 1, 2, 2)], crowd=[1], difficult=[2]),
    ]
    _, matches = score_and_match(images, "ab", scorer)
    assert [match.tolist() for match in matches] == [
        [1, UNMATCHED, 0],
        [],
        [UNMATCHED],
        [0, UNMATCHED, IGNORED, IGNORED, IGNORED, UNMATCHED],
    ]
    assert [match.tolist() for match in score_and_match([images[1]], "ab", scorer)[1]] == [[]]


@both_scorers
def test_detections_past_cocos_limit_are_matched_and_change_no_score(scorer):
    images = [scene([(0, 0), (1, 0)], [(0, 0, 0.9), *[(2, 0, 0.8)] * 110, (1, 0, 0.7)])]
    scores, (matches,) = score_and_match(images, "a", scorer)
    assert matches.tolist() == [0, *[UNMATCHED] * 110, 1]
    assert scores == score(images, "a", scorer) and scores.metrics["AR100"] == 0.5


def test_the_threshold_never_parts_equal_scores_and_nothing_found_gives_none():
    tied = [(0, 0, 0.9), (1, 0, 0.5), *((place, 0, 0.5) for place in range(2, 8))]
    scores = analyse([scene([(0, 0), (1, 0)], tied)], ["a"]).scores
    assert (scores.best_threshold, scores.best_f1) == (0.7, pytest.approx(2 / 3))
    assert analyse([scene([(0, 0)], []), scene([], [])], ["a"]).scores.best_threshold is None


@both_scorers
def test_on_dense_real_labels_with_annotation_id_0_every_box_can_be_matched(shared_data, tmp_path, scorer):
    dataset = prepare(str(shared_data / "nanoshapes"), str(tmp_path / "prepared"))
    records = [record for name in dataset.manifest.splits for record in dataset.split(name) if record.image_id < 2]
    images = [
        ScoredImage(r.boxes, r.labels, r.areas, r.crowd, r.difficult, r.boxes, r.labels, np.full(len(r.labels), 0.9))
        for r in records
    ]
    scores = analyse(images, dataset.classes, scorer).scores
    assert (scores.fitness, scores.best_f1) == pytest.approx((1, 1), abs=1e-9)


def test_the_curves_enclose_the_ap50_that_pycocotools_finds():
    rng = np.random.default_rng(0)
    images = []
    for _ in range(30):
        image = scene([(place, rng.integers(3)) for place in range(8)], [], crowd=[0], difficult=[1])
        picks = rng.integers(8, size=20)
        labels = np.where(rng.random(20) < 0.8, image.true_labels[picks], rng.integers(3, size=20))
        boxes = image.true_boxes[picks] + rng.uniform(-3, 3, (20, 4))
        images.append(image._replace(boxes=boxes, labels=labels, scores=np.sort(rng.random(20))[::-1]))
    analysis = analyse(images, "abc", "pycocotools")
    assert np.mean(list(analysis.precision_by_recall.values())) == pytest.approx(
        analysis.scores.metrics["AP50"], abs=1e-4
    )
    assert 0.2 < analysis.scores.metrics["AP50"] < 0.9


@pytest.mark.parametrize(
    ("truth", "found", "cause"),
    [
        ([], [([0, 0, 20, 20], 0, 0.2)], "low score"),
        ([], [([0, 0, 20, 20], 0, 0.01)], "nothing found"),
        ([], [([0, 0, 20, 20], 1, 0.8), ([0, 0, 20, 20], 0, 0.2)], "wrong class"),
        ([], [([0, 0, 20, 8], 0, 0.8), ([0, 0, 20, 20], 0, 0.2)], "bad box"),
        ([], [([0, 0, 20, 20], 0, 0.3), ([0, 0, 20, 8], 0, 0.2)], "low score"),
        ([], [([0, 0, 20, 8], 0, 0.2)], "bad box"),
        ([], [([0, 0, 20, 4], 0, 0.2)], "nothing found"),
        ([], [([0, 0, 20, 8], 1, 0.8)], "nothing found"),
        ([([0, 0, 20, 21], 0)], [([0, 0, 20, 21], 0, 0.8)], "second label"),
        ([([0, 0, 20, 21], 1)], [([0, 0, 20, 21], 1, 0.8), ([0, 0, 20, 20], 0, 0.2)], "second label"),
        (
            [([10, 0, 30, 20], 0)],
            [([10, 0, 30, 20], 0, 0.8), ([11, 0, 30, 20], 0, 0.7)],
            "nothing found",
        ),  # a neighbour
    ],
)
def test_a_miss_gets_the_first_cause_that_fits(truth, found, cause):
    truth = [([0, 0, 20, 20], 0), *truth]
    image = scene([(0, label) for _, label in truth], [(0, *rest) for _, *rest in found])._replace(
        true_boxes=np.array([row[0] for row in truth], float), boxes=np.array([row[0] for row in found], float)
    )
    (match,) = score_and_match([image], "ab")[1]
    assert [(miss.box, miss.cause) for miss in explain_misses(image, match, 0.5)] == [(0, cause)]


def test_the_weakest_class_comes_first_with_its_misses_its_sizes_and_its_own_threshold(shapes):
    """The common class has all the largest misses, and the weak one is found only with low scores."""
    common = [(place, 0) for place in range(10, 40)]
    found = [*((*box, 0.9) for box in common[:20]), *[(50, 0, 0.5)] * 20, (0, 1, 0.2), (2, 1, 0.2), (60, 1, 0.1)]
    image = scene([*common, (0, 1), (2, 1), (4, 1), (6, 1), (8, 1)], found)._replace(input_scale=0.5)

    files = report_files(analyse([image], ["common", "weak"]), shapes.split("val"), "", {})

    weak = list(csv.DictReader(io.StringIO(files[".csv"].decode("utf-8-sig"))))[1]
    assert (weak["misses"], weak["low_score"], weak["nothing_found"], weak["best_threshold"]) == ("5", "2", "3", "0.15")
    assert float(weak["median_side"]) == pytest.approx(0.5 * (14 * 10) ** 0.5, abs=1e-4)
    captions = re.findall(r"<figcaption><b><bdi>(\w+)</bdi>: ([\w ]+)", files[".html"].decode())
    taking_turns = [("weak", cause) for cause in ["nothing found", "low score"] * 2 + ["nothing found"]]
    assert captions == taking_turns + [("common", "nothing found")] * 6


def test_an_analysis_from_before_the_causes_still_gives_a_report(shapes, tmp_path):
    analysis = analyse([scene([(0, 0), (1, 0)], [(0, 0, 0.9)])], ["a"])
    stored = analysis.model_dump_json(exclude={"by_class": True, "misses": {"__all__": {"cause"}}})
    (tmp_path / "analysis.json").write_text(stored)
    text = Page(report_files(read_analysis(tmp_path), shapes.split("val"), "", {})[".html"]).text
    assert "1 of 2 missed." in text and "Why boxes were missed" not in text


def test_an_analysis_in_a_newer_format_is_refused(tmp_path):
    (tmp_path / "analysis.json").write_text('{"format_version": 2}')
    with pytest.raises(OxherdError, match="newer Oxherd"):
        read_analysis(tmp_path)


class Page(HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(content.decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_the_page_and_the_csv_and_the_page_needs_no_other_file(shapes):
    names = ['<script>alert("x")</script>', "=1+1", "三角形 & co"]
    image = scene([(0, 0), (1, 1), (2, 2)], [(5, 1, 0.9), (0, 0, 0.8)])

    files = report_files(analyse([image], names), shapes.split("val"), "<marquee>", {"model": "<blink>"})

    page = Page(files[".html"])
    assert all(text in page.text for text in (*names, "<marquee>", "<blink>", shapes.split("val")[0].file_name))
    assert not {"script", "marquee", "blink", "link"} & set(page.tags)
    assert len(page.addresses) == 3 and all(address.startswith("data:image/jpeg") for address in page.addresses)
    rows = list(csv.DictReader(io.StringIO(files[".csv"].decode("utf-8-sig"))))
    assert [row["name"] for row in rows] == [names[0], "'=1+1", names[2]]
    assert [(row["AP"], row["misses"], row["false_alarms"]) for row in rows[:2]] == [
        ("1.0", "0", "0"),
        ("0.0", "1", "1"),
    ]


def test_the_matrix_of_many_classes_keeps_the_confused_ones_and_pools_the_rest(shapes):
    images = [scene([(0, label)], [(0, 58 if label == 59 else label, 0.5)]) for label in range(60)]
    files = report_files(analyse(images[::-1], [f"c{n}" for n in range(60)]), [shapes.split("val")[0]], "", {})
    matrix = files[".html"].decode().partition('<table class="matrix">')[2].partition("</table>")[0]
    assert matrix.count("<tr>") == 1 + 20 + 2 and "c59" in matrix and "(other classes)" in matrix
    assert sum(map(int, re.findall(r">(\d+)", matrix))) == 60

import csv
import json
import shutil

import numpy as np
import pytest

import oxherd
from oxherd import OxherdError
from oxherd.cli import main
from oxherd.evaluation.label_errors import find_errors
from oxherd.evaluation.metrics import ScoredImage
from oxherd.evaluation.mirror_views import mean_of_views
from oxherd.evaluation.spreadsheets import as_text_cell

CAT, DOG, BIRD = range(3)
BOX, SHIFTED, INSIDE = [100, 100, 200, 200], [150, 100, 250, 200], [110, 110, 130, 130]


def image(labels, found, crowd=False, difficult=False):
    """Labels are (box, class), and detections (box, class, score)."""
    true_boxes, boxes = (np.array([row[0] for row in rows], np.float32).reshape(-1, 4) for rows in (labels, found))
    true_labels, classes = (np.array([row[1] for row in rows], int) for rows in (labels, found))
    flags = np.full(len(labels), crowd), np.full(len(labels), difficult)
    scores = np.array([row[2] for row in found], np.float32)
    return ScoredImage(true_boxes, true_labels, np.ones(len(labels)), *flags, boxes, classes, scores)


RIGHT = [image([(BOX, label)], [(BOX, label, score)]) for label in (CAT, DOG) for score in np.linspace(0.5, 0.9, 60)]


@pytest.mark.parametrize(
    ("odd_one", "expected"),
    [
        (image([], [(BOX, CAT, 0.8), (BOX, DOG, 0.6)]), [("missing", BOX, CAT)]),
        (image([(BOX, CAT)], []), [("spurious", BOX, None)]),
        (image([(BOX, CAT), (BOX, CAT)], [(BOX, CAT, 0.8)]), [("spurious", BOX, None)]),
        (image([(BOX, CAT)], [(BOX, DOG, 0.8)]), [("wrong_class", BOX, DOG)]),
        (image([(BOX, CAT)], [(BOX, CAT, 0.45), (BOX, DOG, 0.4)]), [("wrong_class", BOX, DOG)]),  # half learnt
        (image([(SHIFTED, CAT)], [(BOX, CAT, 0.8)]), [("bad_box", SHIFTED, CAT)]),
        (image([(SHIFTED, CAT)], [(SHIFTED, CAT, 0.85), (BOX, CAT, 0.8)]), [("missing", BOX, CAT)]),
        (image([(BOX, CAT)], [(INSIDE, CAT, 0.8)], crowd=True), []),
        (image([(BOX, CAT)], [(BOX, CAT, 0.8)], difficult=True), []),
        (image([(BOX, BIRD)], [(BOX, CAT, 0.8)]), []),  # a class that the model does not know
    ],
)
def test_an_error_is_one_finding_of_its_kind(odd_one, expected):
    findings = find_errors([*RIGHT, odd_one], {CAT, DOG})
    assert all(finding.image == len(RIGHT) for finding in findings)
    assert [(each.kind, each.box.corners, each.found and each.found.label) for each in findings] == expected


def test_a_detection_that_covers_two_neighbours_blames_neither_label():
    left, right, both = [100, 100, 140, 200], [150, 90, 200, 190], [100, 110, 190, 200]
    alone, with_a_neighbour = (
        max(
            (each.odds for each in find_errors([*RIGHT, image(labels, [(both, CAT, 0.8)])], {CAT}) if each.found),
            default=0,
        )
        for labels in ([(right, CAT)], [(left, CAT), (right, CAT)])
    )
    assert alone > 10 * with_a_neighbour


def test_a_wrong_class_ranks_higher_where_the_size_is_odd_for_the_label():
    sized = [[0, 0, side, side] for side in range(50, 150)]
    usual, tiny = ([image([(box, CAT)], [(box, DOG, 0.8)])] for box in (BOX, INSIDE))
    findings = find_errors(
        [*usual, *tiny, *RIGHT, *(image([(box, CAT)], [(box, CAT, 0.7)]) for box in sized)], {CAT, DOG}
    )
    assert [each.image for each in findings] == [1, 0] and findings[0].odds > 5 * findings[1].odds


def test_the_mirror_image_halves_what_only_one_view_shows_unless_the_class_has_a_side():
    labels, nearly = [(BOX, CAT), (INSIDE, DOG)], [104, 100, 204, 200]
    own = image(labels, [(BOX, CAT, 0.8), (INSIDE, DOG, 0.7), (SHIFTED, CAT, 0.6)])
    (both,) = mean_of_views([own], [image(labels, [(nearly, CAT, 0.8), (SHIFTED, DOG, 0.9)])], 2)
    assert both.labels.tolist() == [CAT, DOG, CAT]
    np.testing.assert_allclose(both.scores, [0.8, 0.7, 0.3], atol=1e-6)
    np.testing.assert_allclose(both.boxes, [[102, 100, 202, 200], INSIDE, SHIFTED], atol=1e-4)


def test_a_class_that_the_model_seldom_finds_is_not_called_spurious():
    assert not find_errors([*RIGHT, *[image([(BOX, BIRD)], [])] * 60], {CAT, DOG, BIRD})


@pytest.mark.parametrize(
    ("text", "cell"),
    [("=1+1", "'=1+1"), (" @a", "' @a"), ("\t-2", "'\t'-2"), ("a;+b", "a;'+b"), ("a-b=c.jpg", "a-b=c.jpg")],
)
def test_no_cell_starts_a_formula(text, cell):
    assert as_text_cell(text) == cell


def test_audit_covers_every_split_and_keeps_names_as_text(shared_data, reference_weights, tmp_path, capsys):
    originals = sorted((shared_data / "coco_val74" / "val2017").iterdir())[1:7]
    found = oxherd.load(reference_weights, image_size=160).predict(originals, score_threshold=0.1)
    data, out, names = tmp_path / "data", tmp_path / "audit", ["=<b>é.jpg", *(f"{n}.jpg" for n in range(5))]
    data.mkdir()
    for split, numbers in (("train", range(1, 6)), ("test", [0])):
        boxes = [
            {"image_id": n, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n in numbers
            for (x1, y1, x2, y2), label in zip(found[n].boxes.tolist(), found[n].class_indices.tolist(), strict=True)
        ]
        content = {
            "images": [{"id": n, "file_name": shutil.copy(originals[n], data / names[n]).name} for n in numbers],
            "annotations": boxes[1:] if split == "test" else boxes,
            "categories": [{"id": n, "name": name} for n, name in enumerate([*found[0].classes, "yeti"])],
        }
        (data / f"{split}.json").write_text(json.dumps(content))
    settings = ["--image-size", "160", "--storage", str(tmp_path / "runs")]
    main(["audit", str(reference_weights), "--data", str(data), "--out", str(out), *settings, "--json"])

    shown = capsys.readouterr()
    result = json.loads(shown.out.splitlines()[-1])
    with (out / "findings.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["image", "kind", "label", "suggested_label", "x1", "y1", "x2", "y2", "score"]
    assert (result["images"], result["findings"]) == (6, len(rows)) and "not checked: 'yeti'" in shown.err
    assert rows[0][:4] == ["'=<b>é.jpg", "missing", "", found[0].labels[0]]
    np.testing.assert_allclose(np.array(rows[0][4:8], float), found[0].boxes[0], atol=0.01)
    page = (out / "findings.html").read_text()
    assert "=&lt;b&gt;é.jpg" in page and "<b>é" not in page and page.count("<img") == len(rows)
    with pytest.raises(OxherdError, match=r"findings\.csv exists"):
        oxherd.audit(reference_weights, data, out)

"""Long YOLO rows are polygons or poses, going by the whole dataset."""

import pytest

from oxherd.errors import OxherdError
from tests.data.builders import all_boxes, photos, prepared, problems, put, write_yolo

POSE = "0 0.5 0.5 0.5 0.5"
POSE_BOX = [("cat", 16, 12, 48, 36)]


def with_rows(tmp_path, rows):
    root = write_yolo(tmp_path / "source", {"val": photos(len(rows))})
    for number, row in enumerate(rows):
        put(root / f"labels/val/img{number}.txt", row)
    return root


@pytest.mark.parametrize(
    "keypoints",
    [
        ["0.4 0.4 2 0.6 0.6 1", "0.4 0.4 1 0 0 0"],
        ["0.4 0.4 1 0.6 0.6 1", "0.3 0.4 1 0.6 0.7 0"],
        ["0.4 0.4 1 0.6 0.6 1 0.5 0.3 1 0.3 0.3 1"],
    ],
    ids=["another-row-shows-it", "flags-in-every-row", "many-flags"],
)
def test_poses_whose_flags_are_all_0_or_1_give_their_boxes(tmp_path, keypoints):
    dataset = prepared(with_rows(tmp_path, [f"{POSE} {points}" for points in keypoints]))
    assert (list(all_boxes(dataset).values()), problems(dataset)) == (
        [POSE_BOX] * len(keypoints),
        {"class_missing_from_split": 1},
    )


@pytest.mark.parametrize(
    ("keypoints", "polygon_box"),
    [("0.375 0.625 0.625 0.375 0.625 0.625", (24, 18, 40, 30)), ("0.5 0.375 1 0.625 0.5 1", (32, 18, 64, 48))],
    ids=["no-flags", "too-few-flags"],
)
def test_rows_that_fit_both_readings_are_refused_until_the_user_decides(tmp_path, keypoints, polygon_box):
    root = with_rows(tmp_path, [f"{POSE} {keypoints}"])
    with pytest.raises(OxherdError, match=r"img0\.txt, line 1, .* polygons or as poses.*--dataset\.yolo-rows"):
        prepared(root)
    assert all_boxes(prepared(root, yolo_rows="keypoints")) == {"img0.jpg": POSE_BOX}
    assert all_boxes(prepared(root, yolo_rows="polygons")) == {"img0.jpg": [("cat", *polygon_box)]}


def test_oriented_boxes_are_polygons_even_where_they_would_fit_a_pose(tmp_path):
    root = with_rows(tmp_path, ["0 0.5 0.375 0.625 0.5 0.5 0.625 0.375 0.5"])
    assert all_boxes(prepared(root)) == {"img0.jpg": [("cat", 24, 18, 40, 30)]}


@pytest.mark.parametrize(
    "row",
    [
        "Pedestrian 0.00 1 0.20 10.0 8.0 30.0 40.0 1.7 0.5 0.9 2.1 1.4 9.3 0.01",
        "DontCare -1 -1 -10 10 8 30 40 -1 -1 -1 -1000 -1000 -1000 -10",
        "traffic_light 0 0 0 10 8 30 40 0 0 0 0 0 0 0 0.93",
    ],
)
def test_kitti_labels_are_refused_by_name(tmp_path, row):
    root = with_rows(tmp_path, [row])
    (root / "data.yaml").unlink()
    with pytest.raises(OxherdError, match=r"img0\.txt holds labels in KITTI's format"):
        prepared(root)

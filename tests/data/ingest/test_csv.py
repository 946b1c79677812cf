"""Tables with one box a row, as exporters write them and spreadsheets save them."""

import os
import re
import stat

import pytest

from oxherd.data.ingest.preparation import ensure_prepared
from oxherd.errors import OxherdError
from tests.data.builders import (
    TWO_SPLITS,
    Photo,
    boxes_of,
    expected,
    noise,
    photos,
    prepared,
    put,
    put_images,
    put_yolo,
    read_labels,
    write_yolo,
)

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
TENSORFLOW, RETINANET = "{name},64,48,{label},{box}\n", "{name},{box},{label}\n"
ITEMS = [Photo("a.jpg", [("cat", 1.5, 2, 30, 20), ("café", 32, 10, 60.25, 40)]), Photo("b.jpg", [("cat", 3, 4, 9, 9)])]


def table(items, row=TENSORFLOW):
    return "".join(
        row.format(name=photo.name, label=label, box=",".join(map(str, box)))
        for photo in items
        for label, *box in photo.boxes
    )


def write(root, tables="{}/_annotations.csv", images="{}", header=HEADER, row=TENSORFLOW):
    for split, items in TWO_SPLITS.items():
        put_images(root / images.format(split), items)
        put(root / tables.format(split), header + table(items, row))
    return root


def with_table(root, content):
    put_images(root, ITEMS)
    return put(root / "boxes.csv", content).parent


LAYOUTS = {
    "roboflow": {},
    "roboflow-retinanet": {"header": "", "row": RETINANET},
    "beside-images": {"tables": "{}_labels.csv", "images": "images"},
    "among-split-folders": {"tables": "images/{}_labels.csv", "images": "images/{}"},
    "in-named-folders": {"tables": "pets_{}/boxes.csv", "images": "images"},
    "other-machine": {"tables": "data/{}.csv", "images": "images", "header": "", "row": "D:\\pets\\" + RETINANET},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_boxes_written(tmp_path, layout):
    put(tmp_path / "source/results.csv", "epoch,loss\n1,0.5\n")
    found, annotations = read_labels(write(tmp_path / "source", **layout))
    assert (found, annotations.problems.counts, annotations.notes) == (expected(TWO_SPLITS), {}, [])


def test_a_table_or_a_folder_of_tables_finds_the_images_beside_it(tmp_path):
    root = write(tmp_path / "source", "data/{}_labels.csv", "images")
    assert read_labels(root / "data")[0] == expected(TWO_SPLITS)
    assert read_labels(root / "data/val_labels.csv")[0] == expected({"val": TWO_SPLITS["val"]})


def european(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";"))


SAVINGS = {
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16-tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "decimal-commas": european,
    "title-and-empty-rows": lambda text: "sep=;\nPets;;;;;\n;;;;;\n" + european(text).replace("\n", ";;\r\r"),
    "quoted": lambda text: re.sub(r"([^,\n]+)", r' "\1"', text),
    "index-column": lambda text: "".join(f"{n},{line}" for n, line in enumerate(text.splitlines(keepends=True))),
}
ORDERS = {
    "tensorflow": HEADER + table(ITEMS),
    "tensorflow-bare": table(ITEMS),
    "retinanet": table(ITEMS, RETINANET),
    "own-names": "Label,X1,Y1,X2,Y2,Note,Image Path\n" + table(ITEMS, "{label},{box},seen,{name}\n"),
}


@pytest.mark.parametrize("text", ORDERS.values(), ids=ORDERS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    for name, save in SAVINGS.items():
        assert read_labels(with_table(tmp_path / "source", save(text)))[0] == expected({"train": ITEMS}), name


@pytest.mark.parametrize(
    ("cells", "box"),
    [
        ("1,5;2;1.030;1.020,5", (1.5, 2, 1030, 1020.5)),
        ("1.5;2;1,030;1,020.5", (1.5, 2, 1030, 1020.5)),
        ("1,500;2,000;103,000;120,125", (1.5, 2, 103, 120.125)),
        ("1;2;1\xa0030;1'020", (1, 2, 1030, 1020)),
    ],
)
def test_the_other_numbers_show_whether_a_mark_is_for_thousands(tmp_path, cells, box):
    found, _ = read_labels(with_table(tmp_path / "source", f"a.jpg;{cells};cat\n"))
    assert found["train"]["a.jpg"] == [("cat", *box)]


def test_retinanets_class_list_gives_order_and_ids_and_its_empty_rows_give_backgrounds(tmp_path):
    root = with_table(tmp_path / "source", "b.jpg,,,,,\na.jpg,1,2,30,20,cat\na.jpg,3,4,9,9,0\na.jpg,3,4,9,9,cow\n")
    put(root / "classes.csv", "dog,0\ncat,1\nbird,5\n")
    found, annotations = read_labels(root)
    assert found["train"] == {"a.jpg": [("cat", 1, 2, 30, 20), ("dog", 3, 4, 9, 9)], "b.jpg": []}
    assert list(annotations.category_ids.items()) == [("dog", 0), ("cat", 1), ("bird", 5)]
    assert annotations.problems.places["unknown_class"] == ["boxes.csv, line 4: cow"]
    put(root / "old/class_mapping.csv", "id,name\n0,cat\n1,dog\n")
    with pytest.raises(OxherdError, match=r"classes.csv and .*class_mapping.csv list different classes"):
        read_labels(root)


def test_columns_give_splits_and_flags_and_a_boxs_own_size_is_not_the_images(tmp_path):
    text = "image,label,x1,y1,x2,y2,width,height,split,difficult\n"
    text += "a.jpg,cat,1,2,9,9,8,7,TRAIN,0\nb.jpg,cat,1,2,9,9,64,48,validation,TRUE\n"
    images = read_labels(with_table(tmp_path / "source", text))[1].images
    assert [(i.split, i.recorded_size, i.rows[0, 6]) for i in images] == [("train", None, 0), ("val", (64, 48), 1)]


def test_bad_rows_are_named_by_their_lines(tmp_path):
    rows = ["a.jpg,64,48,cat,1,2,9", "a.jpg,64,48,cat,1,5,2,9,9", "a.jpg,64,48,,1,2,9,9", ",64,48,cat,1,2,9,9"]
    text = HEADER + table(ITEMS) + "\n" + "\n".join(rows) + "\n" + HEADER + "gone.jpg,64,48,cat,1,2,9,9\n"
    found, annotations = read_labels(with_table(tmp_path / "source", text))
    assert found == expected({"train": ITEMS})
    assert annotations.problems.places == {
        "malformed_box": [f"boxes.csv, line {line}" for line in (6, 7, 8)],
        "orphan_labels": ["boxes.csv, line 9"],
    }
    assert annotations.lost["train"].places == {"missing_image": ["gone.jpg (in boxes.csv)"]}


def test_a_bad_row_does_not_hide_the_order_of_a_table_with_no_header(tmp_path):
    text = "a.jpg,#DIV/0!,2,9,9,cat\n" + table(ITEMS, RETINANET) + ",36.5,16,99.25,69,\n"
    found, annotations = read_labels(with_table(tmp_path / "source", text))
    assert (found, annotations.problems.counts) == (
        expected({"train": ITEMS}),
        {"malformed_box": 1, "orphan_labels": 1},
    )


def test_an_image_with_no_row_is_background_only_if_the_user_says_so(tmp_path):
    root = write(tmp_path / "source")
    put(root / "val/empty.jpg", noise("empty"))
    assert read_labels(root)[1].problems.places == {"unlisted_image": ["val/empty.jpg"]}
    assert read_labels(root, unlabelled="background")[0]["val"]["empty.jpg"] == []


REFUSALS = {
    "two-orders": ("a.jpg,0,5,6,20,30\n", "both as filename,xmin,ymin,xmax,ymax,class and as filename,class,xmin"),
    "sizes-for-corners": ("a.jpg,30,20,5,5,cat\n", "such as a.jpg,30,20,5,5,cat, are neither"),
    "centre-or-corner": ("image,x,y,w,h,label\na.jpg,5,6,20,30,cat\n", "centre or its top left corner"),
    "no-class": ("image,xmin,ymin,xmax,ymax\na.jpg,5,6,20,30\n", "no column for the class"),
    "four-corners": ("image,x1,y1,x2,y2,x3,y3,x4,y4,label\n", "more than two corners"),
    "thousands": (HEADER + 'a.jpg,"1,920",48,cat,1,2,9,9\n', "1,920, which may be 1920 or a number with three"),
    "open-quote": (HEADER + 'a.jpg,64,48,"cat,1,2,9,9\n' + table(ITEMS), "not valid CSV from line 2"),
    "windows-1252": (table(ITEMS).encode("cp1252"), "not UTF-8 text"),
    "predictions": ("image,label,x1,y1,x2,y2,score\na.jpg,cat,1,2,9,9,0.5\n", "column of scores"),
}


@pytest.mark.parametrize(("content", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_table_that_cannot_be_read_with_certainty_is_refused(tmp_path, content, message):
    with pytest.raises(OxherdError, match=f"boxes.csv .*{message}"):
        read_labels(with_table(tmp_path / "source", content))


def test_a_table_that_is_not_read_stops_only_if_it_is_a_split(tmp_path):
    root = write(tmp_path / "source")
    put(root / "val/findings.csv", REFUSALS["predictions"][0])
    found, annotations = read_labels(root)
    assert found == expected(TWO_SPLITS)
    assert "val/findings.csv has a column of scores" in annotations.notes[0]
    put(root / "val/_annotations.csv", REFUSALS["centre-or-corner"][0])
    with pytest.raises(OxherdError, match=r"val/_annotations.csv has the columns image, x, y"):
        read_labels(root)


def test_an_edited_table_is_prepared_again(tmp_path):
    root = write(tmp_path / "source")
    assert boxes_of(ensure_prepared(str(root), str(tmp_path / "cache"))) == expected(TWO_SPLITS)
    put(root / "val/_annotations.csv", HEADER + table(TWO_SPLITS["val"][:1]))
    assert len(ensure_prepared(str(root), str(tmp_path / "cache")).split("val")) == 1


def test_stray_tables_do_not_change_a_dataset_in_another_format(tmp_path):
    root = tmp_path / "source"
    for name in ("beaker", "test_tube"):
        put_yolo(root / name, root / name, photos(3, name))
    alone = prepared(root).fingerprint
    put(root / "train/results.csv", "epoch,loss\n1,0.5\n")  # beside a split called train, test_tube would be one
    put(root / "boxes.csv", "beaker0.jpg,1,2,9,9,cow\n")
    os.mknod(root / "unopenable.csv", stat.S_IFSOCK | 0o600)  # root could open a file with no permissions
    assert prepared(root).fingerprint == alone


def test_a_folder_of_yolo_labels_with_a_table_and_a_plot_is_still_yolo(tmp_path):
    root = write_yolo(tmp_path / "source", TWO_SPLITS)
    put(root / "labels/plot.png", noise("plot"))
    put(root / "labels/boxes.csv", "img0.jpg,1,2,9,9,cow\n")
    assert list(read_labels(root / "labels")[1].category_ids) == ["cat", "dog"]


def test_a_yaml_file_with_no_yolo_labels_does_not_hide_the_tables(tmp_path):
    root = write(tmp_path / "source")
    put(root / "data.yaml", "names: [cat, dog]\n")
    assert read_labels(root)[0] == expected(TWO_SPLITS)
    put(root / "data.yaml", "names: [cat, dog]\ntrain: train\n")
    with pytest.raises(OxherdError, match=r"no label file.*csv \(train/_annotations.csv\).*--format"):
        read_labels(root)

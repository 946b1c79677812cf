"""Every input gets a copy of its own, and only Oxherd's own copies are ever removed."""

import json
import os

import pytest
from PIL import Image

import oxherd
from oxherd import OxherdError
from tests.prediction.videos import write_video


@pytest.fixture
def annotate(reference_weights, tmp_path):
    def run(given="in"):
        out = tmp_path / "out"
        return oxherd.predict(reference_weights, tmp_path / given, out, annotate=True, overwrite=True, image_size=64)

    return run


def draw(folder, *names):
    """Each has a width of its own, from 8 up."""
    for width, name in enumerate(names, 8):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (width, 8)).save(folder / name)


def copies(tmp_path):
    folder = tmp_path / "out/annotated"
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_names_that_would_collide_or_be_too_long_each_get_a_copy(annotate, tmp_path):
    names = ["a.png", "a.png.jpg", "B.jpg", "b.jpg", "c.png", "C.png.jpg/d.jpg", "\xe9.jpg", "e\u0301.jpg"]
    names += ["x" * 240 + ".jpg", "я" * 125 + "1.png", "я" * 125 + "2.png"]
    draw(tmp_path / "in", *names)
    for name in ("v.mkv", "v.mkv.mp4", "v" * 251 + ".mkv"):
        write_video(tmp_path / "in" / name)

    assert not annotate().failed

    record = [json.loads(line) for line in (tmp_path / "out/annotated.jsonl").read_text().splitlines()]
    copy_of = {os.path.relpath(entry["image"], tmp_path / "in"): entry["copy"] for entry in record}
    for width, name in enumerate(names, 8):
        assert Image.open(tmp_path / "out/annotated" / copy_of[name]).width == width
    assert all(copy_of[name] == name for name in ("a.png.jpg", "C.png.jpg/d.jpg", "v.mkv.mp4", names[8]))
    assert len({name.lower().replace("e\u0301", "\xe9") for name in copies(tmp_path)}) == len(names) + 3 + 1


def test_overwriting_removes_the_earlier_copies_and_nothing_else(annotate, tmp_path):
    folder = tmp_path / "out/annotated"
    draw(tmp_path / "first", "a.jpg", "edited.jpg", "deep/er/b.jpg")
    write_video(tmp_path / "first/c.mp4")
    annotate("first")
    draw(folder, "mine.jpg", "edited.jpg")
    (folder / "sub").write_text("a file of mine")
    mine = {name: (folder / name).read_bytes() for name in ("mine.jpg", "edited.jpg", "sub")}
    draw(tmp_path / "in", "new.jpg", "mine.jpg", "sub/d.jpg")

    annotate()

    assert {name: (folder / name).read_bytes() for name in mine} == mine
    made = [name for name in copies(tmp_path) if name not in mine]
    assert [name[:4] for name in made] == ["mine", "new.", "sub-", "sub-"]


def test_the_users_photos_among_the_copies_are_inputs(annotate, tmp_path):
    draw(tmp_path / "out", "a.jpg", "annotated/a.jpg")
    assert [annotate("out").images for _ in range(2)] == [2, 2]
    assert Image.open(tmp_path / "out/annotated/a.jpg").width == 9


def test_a_job_that_reads_nothing_keeps_the_earlier_copies(annotate, tmp_path):
    draw(tmp_path / "in", "a.jpg")
    annotate()
    (tmp_path / "bad.mp4").write_text("no video")
    with pytest.raises(OxherdError, match="No file could be read"):
        annotate("bad.mp4")
    assert copies(tmp_path) == ["a.jpg"]


def test_a_record_cannot_remove_files_outside_the_folder(annotate, tmp_path):
    draw(tmp_path / "in", "a.jpg")
    annotate()
    record, kept = tmp_path / "out/annotated.jsonl", tmp_path / "out/a.jpg"
    (tmp_path / "out/annotated/a.jpg").rename(kept)
    record.write_text(record.read_text().replace('"a.jpg"', '"../a.jpg"'))
    annotate()
    assert kept.exists()


def test_the_copies_of_a_release_that_kept_no_record_are_removed_too(annotate, tmp_path):
    draw(tmp_path / "first", "a.png", "older.jpg")
    annotate("first")
    (tmp_path / "out/annotated.jsonl").unlink()
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    del summary["left_out"]
    (tmp_path / "out/summary.json").write_text(json.dumps(summary))
    os.utime(tmp_path / "out/annotated/older.jpg", (0, 0))  # so it is not from that job
    draw(tmp_path / "in", "b.jpg")
    annotate()
    assert copies(tmp_path) == ["b.jpg", "older.jpg"]

import numpy as np

from oxherd_runtime import drawing


def test_captions_are_written_where_matplotlib_is_not_installed(monkeypatch):
    monkeypatch.setattr(drawing, "find_spec", lambda name: None)
    monkeypatch.setattr(drawing, "_font", drawing._font.__wrapped__)
    picture = np.full((40, 80, 3), 255, np.uint8)
    drawing.write_above(picture, "cat", 0, 20, (255, 255, 255))
    assert picture.min() < 128

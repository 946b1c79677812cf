"""Every kind of image gives the same pixels in training and in prediction, with its boxes on their objects."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from oxherd.errors import OxherdError
from tests.data.builders import WRITERS, Photo, decode_image, encode, noise, prepared, problems, write_coco, write_voc

BOX = (8, 16, 32, 24)
RGB = np.full((48, 64, 3), 255, np.uint8)
RGB[16:24, 8:32] = (200, 40, 0)
BGR = np.ascontiguousarray(RGB[..., ::-1])
GREY = np.ascontiguousarray(RGB[..., 1])
GREY_BGR = np.dstack([GREY] * 3)
OPAQUE = np.where(GREY == 40, 255, 0).astype(np.uint8)
ON_NOTHING = np.dstack([RGB * (OPAQUE[..., None] > 0), OPAQUE])

IMAGES = {
    "plain.png": (encode(RGB, "PNG"), BGR),
    "plain.webp": (encode(RGB, "WEBP", lossless=True), BGR),
    "plain.bmp": (encode(RGB, "BMP"), BGR),
    "plain.tif": (encode(RGB, "TIFF"), BGR),
    "png_named.jpg": (encode(RGB, "PNG"), BGR),
    "palette.png": (encode(Image.fromarray(RGB).quantize(), "PNG"), BGR),
    "grey.jpg": (encode(GREY, quality=100), GREY_BGR),
    "cmyk.jpg": (encode(Image.fromarray(RGB).convert("CMYK"), quality=100), BGR),
    "no_end_marker.jpg": (encode(GREY, quality=100)[:-2], GREY_BGR),
    "alpha.png": (encode(ON_NOTHING, "PNG"), BGR),
    "alpha.webp": (encode(ON_NOTHING, "WEBP", lossless=True), BGR),
    "grey_alpha.png": (encode(np.dstack([GREY, OPAQUE]), "PNG"), GREY_BGR),
    "grey16.png": (encode(GREY.astype(np.uint16) * 257, "PNG"), GREY_BGR),
    "grey12.tif": (encode(GREY.astype(np.uint16) * 16, "TIFF"), GREY_BGR),
    "float.tif": (encode(GREY.astype(np.float32) / 255, "TIFF"), GREY_BGR),
    "colour16.png": (cv2.imencode(".png", BGR.astype(np.uint16) * 257)[1].tobytes(), BGR),
    "colour12.tif": (cv2.imencode(".tif", BGR.astype(np.uint16) * 16)[1].tobytes(), BGR),
}
# How a camera stores the upright picture under each EXIF orientation.
STORED = {
    1: None,
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def turned(orientation, kind="JPEG"):
    exif, image = Image.Exif(), Image.fromarray(GREY)
    exif[0x0112] = orientation
    return encode(image if orientation == 1 else image.transpose(STORED[orientation]), kind, exif=exif, quality=100)


def only_record(tmp_path, photo, write=write_coco, **settings):
    return prepared(write(tmp_path / "source", {"val": [photo]}), **settings).split("val")[0]


def dark_box(pixels):
    ys, xs = np.nonzero(pixels[..., 1] < 128)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


@pytest.mark.parametrize("name", IMAGES)
def test_training_and_prediction_see_the_image_as_displayed(tmp_path, name):
    content, pixels = IMAGES[name]
    record = only_record(tmp_path, Photo(name, [("cat", *BOX)], content=content))
    np.testing.assert_array_equal(record.decode(), decode_image(content))
    np.testing.assert_allclose(record.decode(), pixels, atol=1 if name.endswith(".jpg") else 0)


@pytest.mark.parametrize(
    ("kind", "level", "hot", "shown"),
    [(np.float32, 0.6, 1.01, 153), (np.float32, 0.6, 5000, 153), (np.uint16, 800, 65535, 200)],
)
def test_hot_pixels_do_not_darken_a_deep_image(kind, level, hot, shown):
    values = np.full((48, 64), level, kind)
    values[0, 0] = values[20, 30] = hot
    np.testing.assert_array_equal(decode_image(encode(values, "TIFF"))[..., 0], np.where(values > level, 255, shown))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_labels_follow_the_displayed_image(tmp_path, orientation, kind):
    content = turned(orientation, "PNG" if kind == "TIFF" else kind)
    if kind == "TIFF":
        stored = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        content = encode(stored, "TIFF", tiffinfo={0x0112: orientation})
    record = only_record(tmp_path, Photo(f"a.{kind}", [("cat", *BOX)], content=content))
    assert dark_box(record.decode()) == dark_box(decode_image(content)) == record.boxes[0].tolist() == list(BOX)


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_rotated_phone_photo_has_its_box_on_the_object_in_every_format(tmp_path, write):
    record = only_record(tmp_path, Photo("a.jpg", [("cat", *BOX)], content=turned(6)), write)
    assert (record.width, record.height) == (64, 48)
    assert record.boxes[0].round(3).tolist() == dark_box(record.decode())


def test_a_recorded_size_that_fits_only_the_stored_pixels_decides(tmp_path):
    photo = Photo("a.jpg", [("cat", 16, 32, 24, 56)], (48, 64), turned(6))
    dataset = prepared(write_voc(tmp_path / "source", {"val": [photo]}))
    assert dark_box(dataset.split("val")[0].decode()) == [16, 32, 24, 56]
    assert problems(dataset) == {"exif_ignored": 1}


def test_the_exif_setting_overrides(tmp_path):
    upside_down = Photo("a.jpg", [("cat", 32, 24, 56, 32)], content=turned(3))
    assert dark_box(only_record(tmp_path / "stored", upside_down, exif="stored").decode()) == [32, 24, 56, 32]
    header_size = Photo("a.jpg", [("cat", *BOX)], (48, 64), turned(6))
    record = only_record(tmp_path / "displayed", header_size, exif="displayed")
    assert dark_box(record.decode()) == record.boxes[0].tolist() == list(BOX)


@pytest.mark.parametrize("reduction", [1, 2, 4, 8])
def test_a_jpeg_is_stored_untouched_and_decodes_smaller_on_request(tmp_path, reduction):
    photo = Photo("a.jpg", [("cat", *BOX)], (67, 45))
    record = only_record(tmp_path, photo)
    assert record.content.tobytes() == photo.encoded()
    assert record.decode(reduction).shape == (-(-45 // reduction), -(-67 // reduction), 3)


@pytest.mark.parametrize(
    "content", [b"", b"<html>", noise("a")[:-200], encode(RGB, "PNG")[:60], encode(RGB, "BMP")[:99]]
)
def test_a_damaged_image_is_an_error(content):
    with pytest.raises(OxherdError, match=r"damaged|not a readable"):
        decode_image(content)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [17_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header_alone(tmp_path, side):
    small = encode(RGB, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    content = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    with pytest.raises(OxherdError, match=r"big\.png: .* more than 268,435,456 pixels"):
        only_record(tmp_path, Photo("big.png", [("cat", *BOX)], content=content))
